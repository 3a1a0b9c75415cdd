// A provider's cache.
#pragma once

#include "hosted/hosted_cache.h"
#include "bindings/support.h"

namespace sim::bindings {

// A HostedCache with the arrays that it points into.
struct BoundCache {
    Array<Request> requests;
    Array<Marker> markers;
    Array<Outcome> outcomes;
    HostedCache cache;
    std::vector<bool> admitted;

    BoundCache(const PrefixTree& tree, const Array<Rules>& rules, Array<Request> requests_, Array<Marker> markers_,
               const Array<Change>& changes, Tokens capacity)
        : requests(std::move(requests_)),
          markers(std::move(markers_)),
          outcomes(requests.size()),
          cache(tree, copied(rules), requests.data(), markers.data(), copied(changes), outcomes.mutable_data(),
                capacity),
          admitted(requests.size()) {
        std::fill_n(outcomes.mutable_data(), outcomes.size(), Outcome{});
        for (const Change* c = changes.data(); c != changes.data() + changes.size(); ++c)
            require(c->predecessor >= 0 && c->predecessor < requests.size() && c->cause < kCauseCount, "not a change");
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

void bind_hosted(py::module_& m) {
    PYBIND11_NUMPY_DTYPE(Rules, minimum, step, short_ttl, long_ttl, lookback, minimum_per_block);
    PYBIND11_NUMPY_DTYPE(Marker, depth, is_long);
    PYBIND11_NUMPY_DTYPE(Request, tip, prompt_tokens, warm_tokens, sure_tokens, gain_from, survival, first_marker,
                         marker_count, rules, by_prefix, refused);
    PYBIND11_NUMPY_DTYPE(Outcome, read, written_short, written_long, lost, lost_short, lost_long, cause);
    m.attr("RULES") = py::dtype::of<Rules>();
    m.attr("MARKER") = py::dtype::of<Marker>();
    m.attr("REQUEST") = py::dtype::of<Request>();
    m.attr("CAUSES") = py::tuple(py::cast(std::vector<const char*>(kCauseNames, kCauseNames + kCauseCount)));

    py::class_<BoundCache>(m, "HostedCache")
        .def(py::init<const PrefixTree&, const Array<Rules>&, Array<Request>, Array<Marker>, const Array<Change>&,
                      Tokens>(),
             py::keep_alive<1, 2>())
        .def("admit",
             [](BoundCache& self, size_t index, Micros now) {
                 require(index < self.admitted.size() && !self.admitted[index], "not a request that is still to come");
                 self.admitted[index] = true;
                 return self.cache.admit(index, now);
             })
        .def("racing",
             [](BoundCache& self, size_t index, Micros now) {
                 require(index < self.admitted.size(), "no such request");
                 return self.cache.racing(index, now);
             })
        .def("publish",
             [](BoundCache& self, size_t index) {
                 require(index < self.admitted.size() && self.admitted[index], "that request has not arrived");
                 if (!self.requests.data()[index].refused) self.cache.publish(index);
             })
        .def_readonly("outcomes", &BoundCache::outcomes);
}

}  // namespace sim::bindings
