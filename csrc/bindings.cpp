// The module `sim._core`. sim/_core.pyi documents it. Everything that Python passes in is checked here,
// so that the other files can trust their arguments.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <cstring>

#include "hash_lines.h"
#include "hosted_cache.h"
#include "json_extent.h"
#include "step_model.h"
#include "token_estimate.h"
#include "turns.h"

namespace py = pybind11;
using namespace sim;
using namespace pybind11::literals;

namespace {

template <class T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;

void require(bool holds, const char* message) {
    if (!holds) throw py::value_error(message);
}

// Python holds a node as one integer with the same bytes.
int64_t pack(Node node) {
    int64_t packed;
    std::memcpy(&packed, &node, sizeof packed);
    return packed;
}

Node unpack(const PrefixTree& tree, int64_t packed) {
    Node node;
    std::memcpy(&node, &packed, sizeof node);
    require(tree.contains(node), "not a node of this tree");
    return node;
}

int64_t insert_blocks(PrefixTree& tree, int64_t parent, std::string_view packed, Micros time) {
    const Node at = unpack(tree, parent);
    require(!tree.block_tokens(at), "this root holds hashes");
    require(packed.size() % sizeof(Block) == 0, "not a whole number of blocks");
    std::vector<Block> blocks(packed.size() / sizeof(Block));
    if (!blocks.empty()) std::memcpy(blocks.data(), packed.data(), packed.size());
    return pack(tree.insert_blocks(at, blocks.data(), blocks.size(), time));
}

// Keeps the low 64 bits of each, so that signed and 128-bit hashes serve too.
std::vector<uint64_t> as_ids(const py::list& hashes) {
    std::vector<uint64_t> ids;
    ids.reserve(hashes.size());
    for (py::handle hash : hashes) ids.push_back(PyLong_AsUnsignedLongLongMask(hash.ptr()));
    if (PyErr_Occurred()) throw py::error_already_set();
    return ids;
}

Node hash_parent(const PrefixTree& tree, int64_t parent) {
    const Node at = unpack(tree, parent);
    require(tree.block_tokens(at), "this root holds content blocks");
    return at;
}

int64_t insert_hashes(PrefixTree& tree, int64_t parent, const py::list& hashes) {
    const auto ids = as_ids(hashes);
    return pack(tree.insert_hashes(hash_parent(tree, parent), ids.data(), ids.size()));
}

Array<int64_t> move_into(HashLines& batch, PrefixTree& tree, int64_t root) {
    const Node at = hash_parent(tree, root);
    Array<int64_t> tips(batch.lines.size());
    const uint64_t* ids = batch.ids.data();
    for (size_t i = 0; i < batch.lines.size(); ids += batch.lines[i++].depth)
        tips.mutable_data()[i] = pack(tree.insert_hashes(at, ids, batch.lines[i].depth));
    batch.lines.clear();
    batch.ids.clear();
    return tips;
}

Array<Tokens> fix_sizes(PrefixTree& tree, const Array<int64_t>& tips, const Array<Tokens>& totals) {
    require(tips.size() == totals.size(), "one total per tip");
    Array<Tokens> ends(tips.size());
    for (py::ssize_t i = 0; i < tips.size(); ++i)
        ends.mutable_data()[i] = tree.fix_sizes(unpack(tree, tips.data()[i]), totals.data()[i]);
    return ends;
}

Array<int32_t> find_turns(const PrefixTree& tree, const Array<int64_t>& tips, const Array<Tokens>& prompt_tokens,
                          const Array<int32_t>& sessions) {
    require(tips.size() == prompt_tokens.size() && tips.size() == sessions.size(), "columns differ in length");
    TurnFinder finder(tree);
    Array<int32_t> earlier(tips.size());
    for (int32_t i = 0; i < tips.size(); ++i) {
        require(prompt_tokens.data()[i] >= 0, "negative size");
        earlier.mutable_data()[i] =
            finder.add(i, unpack(tree, tips.data()[i]), prompt_tokens.data()[i], sessions.data()[i]);
    }
    return earlier;
}

Array<Block> blocks(const PrefixTree& tree, int64_t tip) {
    Node at = unpack(tree, tip);
    Array<Block> out(at.depth);
    for (; at.depth; at = tree.parent(at)) {
        const auto content = tree.block_tokens(at) ? PrefixTree::Content{} : tree.content(at);
        const auto tokens = static_cast<double>(tree.end(at) - tree.end(tree.parent(at)));
        out.mutable_data()[at.depth - 1] = {tree.id(at), tokens, content.tier, content.kind, content.flags};
    }
    return out;
}

Array<int64_t> nodes(const PrefixTree& tree, int64_t tip) {
    Node at = unpack(tree, tip);
    Array<int64_t> out(at.depth);
    for (; at.depth; at = tree.parent(at)) out.mutable_data()[at.depth - 1] = pack(at);
    return out;
}

template <class T>
std::vector<T> copied(const Array<T>& array) {
    return {array.data(), array.data() + array.size()};
}

StepModel make_step_model(const Array<AttentionKernel>& kernel, const Array<AttentionLayers>& layers,
                          const Array<double>& by_tokens, const Array<double>& by_sequences) {
    require(kernel.size() == 1 && by_tokens.size() > 1 && by_sequences.size() > 1, "one kernel, and two tables");
    return {*kernel.data(), copied(layers), copied(by_tokens), copied(by_sequences)};
}

double uniform_step_s(const StepModel* model, double cached, double tokens, double sequences) {
    require(cached >= 0 && tokens >= 0 && sequences >= 1 && sequences <= 1e6, "not a batch");
    if (tokens <= 1) return model->seconds({{}, sequences, sequences * (cached + 1)});
    return model->seconds({std::vector<Chunk>(size_t(sequences), {cached, tokens})});
}

// A HostedCache with the arrays that it points into.
struct BoundCache {
    Array<Request> requests;
    Array<Marker> markers;
    Array<Outcome> outcomes;
    HostedCache cache;
    size_t admitted = 0;

    BoundCache(const PrefixTree& tree, const Array<Rules>& rules, Array<Request> requests_, Array<Marker> markers_,
               Tokens capacity)
        : requests(std::move(requests_)), markers(std::move(markers_)), outcomes(requests.size()),
          cache(tree, copied(rules), requests.data(), markers.data(),
                outcomes.mutable_data(), capacity) {
        require(capacity >= 0, "negative capacity");
        for (py::ssize_t i = 0; i < rules.size(); ++i) require(rules.data()[i].step > 0, "step must be positive");
        for (py::ssize_t i = 0; i < requests.size(); ++i) {
            const Request& r = requests.data()[i];
            require(tree.contains(r.tip), "not a node of this tree");
            require(r.by_prefix || !tree.block_tokens(r.tip), "hashes are matched by prefix");
            require(r.survival >= 0 && r.survival <= 1 && r.sure_tokens >= 0 && r.gain_from >= r.sure_tokens,
                    "not a share of a read");
            require(r.rules >= 0 && r.rules < rules.size(), "no such rules");
            require(r.first_marker >= 0 && r.marker_count >= 0 && r.first_marker + r.marker_count <= markers.size(),
                    "no such markers");
            int32_t depth = r.by_prefix ? -1 : 0;
            for (int32_t m = 0; m < r.marker_count; ++m) {
                const int32_t next = markers.data()[r.first_marker + m].depth;
                require(next > depth && next <= r.tip.depth, "markers must ascend within the prompt");
                depth = next;
            }
        }
    }
};

}  // namespace

PYBIND11_MODULE(_core, m) {
    PYBIND11_NUMPY_DTYPE(Node, strand, depth);
    PYBIND11_NUMPY_DTYPE(Block, id, tokens, tier, kind, flags);
    PYBIND11_NUMPY_DTYPE(HashLine, timestamp, input_length, output_length, depth, line);
    PYBIND11_NUMPY_DTYPE(Rules, minimum, step, short_ttl, long_ttl, lookback, minimum_per_block);
    PYBIND11_NUMPY_DTYPE(Marker, depth, is_long);
    PYBIND11_NUMPY_DTYPE(Request, tip, prompt_tokens, warm_tokens, sure_tokens, gain_from, survival, first_marker,
                         marker_count, rules, by_prefix, refused);
    PYBIND11_NUMPY_DTYPE(Outcome, read, written_short, written_long, lost, lost_short, lost_long, cause);
    PYBIND11_NUMPY_DTYPE(AttentionKernel, launch_s, flops_per_s, tile_tokens, slots, setup_keys, masked_share,
                         prefix_slowdown, refetches, decode_launch_s, decode_head_s, bytes_per_s);
    PYBIND11_NUMPY_DTYPE(AttentionLayers, count, heads, window, flops_per_pair, decode_flops_per_pair, flops_per_key,
                         bytes_per_key);
    m.attr("ATTENTION_KERNEL") = py::dtype::of<AttentionKernel>();
    m.attr("ATTENTION_LAYERS") = py::dtype::of<AttentionLayers>();
    m.attr("NODE") = py::dtype::of<Node>();
    m.attr("BLOCK") = py::dtype::of<Block>();
    m.attr("RULES") = py::dtype::of<Rules>();
    m.attr("MARKER") = py::dtype::of<Marker>();
    m.attr("REQUEST") = py::dtype::of<Request>();
    m.attr("CAUSES") = py::make_tuple("none", "rejected", "below_minimum", "no_marker", "race", "expired", "evicted",
                                      "lookback", "longer_ttl", "unexplained");

    py::class_<PrefixTree>(m, "PrefixTree")
        .def(py::init())
        .def("add_root", [](PrefixTree& tree, int32_t block_tokens, bool joins_tool_runs) {
            require(block_tokens >= 0, "negative block size");
            return pack(tree.add_root(block_tokens, joins_tool_runs));
        }, "block_tokens"_a, "joins_tool_runs"_a)
        .def("insert_blocks", insert_blocks)
        .def("insert_hashes", insert_hashes)
        .def("fix_sizes", fix_sizes)
        .def("find_turns", find_turns)
        .def("blocks", blocks)
        .def("nodes", nodes)
        .def("block_tokens", [](const PrefixTree& tree, int64_t at) { return tree.block_tokens(unpack(tree, at)); })
        .def_property_readonly("restated", &PrefixTree::restated)
        .def("__len__", &PrefixTree::size);

    py::class_<HashLines>(m, "HashLines")
        .def(py::init())
        .def("parse", [](HashLines& self, std::string_view text, size_t start, int64_t line, uint64_t max_tokens) {
            const size_t held = self.lines.size(), stop = self.parse(text, start, line, max_tokens);
            return std::pair{stop, self.lines.size() - held};
        })
        .def("append", [](HashLines& self, double timestamp, Tokens input, Tokens output, const py::list& hashes,
                          int64_t line) {
            const auto ids = as_ids(hashes);
            self.ids.insert(self.ids.end(), ids.begin(), ids.end());
            self.lines.push_back({timestamp, input, output, int64_t(ids.size()), line});
        })
        .def("lines", [](const HashLines& self) { return Array<HashLine>(self.lines.size(), self.lines.data()); })
        .def("move_into", move_into)
        .def("__len__", [](const HashLines& self) { return self.lines.size() + self.ids.size(); });

    py::class_<BoundCache>(m, "HostedCache")
        .def(py::init<const PrefixTree&, const Array<Rules>&, Array<Request>, Array<Marker>, Tokens>(),
             py::keep_alive<1, 2>())
        .def("admit", [](BoundCache& self, Micros now) {
            require(self.admitted < size_t(self.requests.size()), "no request is left");
            return self.cache.admit(self.admitted++, now);
        })
        .def("publish", [](BoundCache& self, size_t index) {
            require(index < self.admitted, "that request has not arrived");
            if (!self.requests.data()[index].refused) self.cache.publish(index);
        })
        .def_readonly("outcomes", &BoundCache::outcomes);

    py::class_<StepModel>(m, "StepModel")
        .def(py::init(&make_step_model))
        .def("seconds", py::vectorize(uniform_step_s));

    m.def("estimate_tokens", estimate_tokens);
    m.def("json_extent", [](std::string_view text, size_t start) {
        const Extent extent = json_extent(text, start);
        return std::pair{extent.end, extent.depth};
    });
}
