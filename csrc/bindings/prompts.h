// Questions about the prompts of a trace.
#pragma once

#include "tree/changes.h"
#include "tree/places.h"
#include "bindings/support.h"

namespace sim::bindings {

Array<Change> find_changes(const PrefixTree& tree, const Array<Sent>& sent) {
    for (py::ssize_t i = 0; i < sent.size(); ++i) {
        const Sent& s = sent.data()[i];
        require(tree.contains(s.tip) && s.marked >= 0 && s.marked <= s.tip.depth && s.turn_of < i, "not a request");
    }
    ChangeFinder finder(tree, sent.data(), sent.size());
    std::vector<Change> changes;
    for (int32_t i = 0; i < sent.size(); ++i)
        if (const auto change = finder.add(i)) changes.push_back(*change);
    return owning(std::move(changes));
}

Array<int32_t> next_through(const PrefixTree& tree, const Array<int64_t>& tips, const Array<int64_t>& nodes) {
    require(tips.size() == nodes.size(), "a node per tip");
    Latest next(tree);
    std::vector<Run> path;
    std::vector<int32_t> found(tips.size());
    for (auto i = int32_t(tips.size()); i--;) {
        found[i] = next.through(unpack(tree, nodes.data()[i]));
        tree.path(unpack(tree, tips.data()[i]), path);
        next.add(i, path);
    }
    return owning(std::move(found));
}

template <int32_t (*kPlace)(const PrefixTree&, Node, int32_t)>
int32_t place(const PrefixTree* tree, int64_t tip, int32_t argument) {
    return kPlace(*tree, unpack(*tree, tip), argument);
}

void bind_prompts(py::module_& m) {
    PYBIND11_NUMPY_DTYPE(Sent, tip, time, marked, session, route, scope, turn_of, inferred);
    PYBIND11_NUMPY_DTYPE(Change, request, predecessor, depth, predecessor_depth, from, until, cause, new_question);
    m.attr("SENT") = py::dtype::of<Sent>();
    m.attr("CHANGE") = py::dtype::of<Change>();
    m.def("sketch", sketch);

    py::reinterpret_borrow<py::class_<PrefixTree>>(m.attr("PrefixTree"))
        .def("find_changes", find_changes)
        .def("next_through", next_through)
        .def("nth_block", py::vectorize(place<nth_block>))
        .def("end_of_tier", py::vectorize(place<end_of_tier>))
        .def("before_reply", py::vectorize(place<before_reply>))
        .def("end", py::vectorize([](const PrefixTree* tree, int64_t at) { return tree->end(unpack(*tree, at)); }))
        .def("ancestor", py::vectorize([](const PrefixTree* tree, int64_t tip, int32_t depth) {
                 const Node at = unpack(*tree, tip);
                 require(depth >= 0 && depth <= at.depth, "not a depth of this prompt");
                 return pack(tree->ancestor(at, depth));
             }));
}

}  // namespace sim::bindings
