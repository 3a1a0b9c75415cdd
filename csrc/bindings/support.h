// What the other bindings share.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cstring>

#include "tree/prefix_tree.h"

namespace sim::bindings {

namespace py = pybind11;
using namespace pybind11::literals;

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

template <class T>
std::vector<T> copied(const Array<T>& array) {
    return {array.data(), array.data() + array.size()};
}

// An array that takes over a vector's memory.
template <class T>
Array<T> owning(std::vector<T> values) {
    auto* kept = new std::vector<T>(std::move(values));
    const py::capsule owner(kept, [](void* vector) { delete static_cast<std::vector<T>*>(vector); });
    return Array<T>(kept->size(), kept->data(), owner);
}

}  // namespace sim::bindings
