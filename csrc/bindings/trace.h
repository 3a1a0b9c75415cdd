// Reading a trace, and its prefix tree.
#pragma once

#include "parse/hash_lines.h"
#include "parse/json_extent.h"
#include "parse/token_estimate.h"
#include "tree/turns.h"
#include "bindings/support.h"

namespace sim::bindings {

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
        out.mutable_data()[at.depth - 1] = {tree.id(at),  tokens,       content.sketch,
                                            content.tier, content.kind, content.flags};
    }
    return out;
}

Array<int64_t> nodes(const PrefixTree& tree, int64_t tip) {
    Node at = unpack(tree, tip);
    Array<int64_t> out(at.depth);
    for (; at.depth; at = tree.parent(at)) out.mutable_data()[at.depth - 1] = pack(at);
    return out;
}

// For pickling, between processes of one build.
struct Writer {
    std::string bytes;
    template <class T>
    void operator()(T& value) {
        bytes.append(reinterpret_cast<char*>(&value), sizeof value);
    }
    template <class T>
    void operator()(std::vector<T>& values) {
        size_t count = values.size();
        (*this)(count);
        if (count) bytes.append(reinterpret_cast<char*>(values.data()), count * sizeof(T));
    }
};

struct Reader {
    std::string_view bytes;
    void take(void* to, size_t size) {
        require(size <= bytes.size(), "not a pickled tree");
        if (size) std::memcpy(to, bytes.data(), size);
        bytes.remove_prefix(size);
    }
    template <class T>
    void operator()(T& value) {
        take(&value, sizeof value);
    }
    template <class T>
    void operator()(std::vector<T>& values) {
        size_t count;
        (*this)(count);
        values.resize(count);
        take(values.data(), count * sizeof(T));
    }
};

py::bytes pickled(PrefixTree& tree) {
    Writer writer;
    tree.transfer(writer);
    return writer.bytes;
}

PrefixTree unpickled(const py::bytes& bytes) {
    Reader reader{bytes};
    PrefixTree tree;
    tree.transfer(reader);
    return tree;
}

void bind_trace(py::module_& m) {
    PYBIND11_NUMPY_DTYPE(Node, strand, depth);
    PYBIND11_NUMPY_DTYPE(Block, id, tokens, sketch, tier, kind, flags);
    PYBIND11_NUMPY_DTYPE(HashLine, timestamp, input_length, output_length, depth, line);
    m.attr("NODE") = py::dtype::of<Node>();
    m.attr("BLOCK") = py::dtype::of<Block>();

    py::class_<PrefixTree>(m, "PrefixTree")
        .def(py::init())
        .def(
            "add_root",
            [](PrefixTree& tree, int32_t block_tokens, bool joins_tool_runs) {
                require(block_tokens >= 0, "negative block size");
                return pack(tree.add_root(block_tokens, joins_tool_runs));
            },
            "block_tokens"_a, "joins_tool_runs"_a)
        .def("insert_blocks", insert_blocks)
        .def("insert_hashes", insert_hashes)
        .def("fix_sizes", fix_sizes)
        .def("find_turns", find_turns)
        .def("blocks", blocks)
        .def("nodes", nodes)
        .def("block_tokens",
             py::vectorize([](const PrefixTree* tree, int64_t at) { return tree->block_tokens(unpack(*tree, at)); }))
        .def_property_readonly("restated", &PrefixTree::restated)
        .def("__len__", &PrefixTree::size)
        .def(py::pickle(&pickled, &unpickled));

    py::class_<HashLines>(m, "HashLines")
        .def(py::init())
        .def("parse",
             [](HashLines& self, std::string_view text, size_t start, int64_t line, uint64_t max_tokens) {
                 require(start <= text.size(), "not an offset of this text");
                 const size_t held = self.lines.size(), stop = self.parse(text, start, line, max_tokens);
                 return std::pair{stop, self.lines.size() - held};
             })
        .def("append",
             [](HashLines& self, double timestamp, Tokens input, Tokens output, const py::list& hashes, int64_t line) {
                 const auto ids = as_ids(hashes);
                 self.ids.insert(self.ids.end(), ids.begin(), ids.end());
                 self.lines.push_back({timestamp, input, output, int64_t(ids.size()), line});
             })
        .def("lines", [](const HashLines& self) { return Array<HashLine>(self.lines.size(), self.lines.data()); })
        .def("move_into", move_into)
        .def("__len__", [](const HashLines& self) { return self.lines.size() + self.ids.size(); });

    m.def("estimate_tokens", estimate_tokens);
    m.def("json_extent", [](std::string_view text, size_t start) {
        const Extent extent = json_extent(text, start);
        return std::pair{extent.end, extent.depth};
    });
}

}  // namespace sim::bindings
