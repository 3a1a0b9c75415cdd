// What the other bindings share.
#pragma once

#include <pybind11/native_enum.h>
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cstring>

#include "tree/requests.h"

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

// The columns of a Python table, by name and in place. The table must outlive them.
class Table {
public:
    explicit Table(py::object table) : table_(std::move(table)), rows_(int32_t(py::len(table_))) {}

    int32_t rows() const { return rows_; }

    // `Stored` is NumPy's type for the same bytes.
    template <class T, class Stored = T>
    Column<T> column(const char* name) const {
        return column_of<T, Stored>(table_.attr(name));
    }

    template <class T, class Stored = T>
    Column<T> column_of(const py::object& values) const {
        require(py::isinstance<py::array_t<Stored>>(values), "a column has the wrong type");
        const auto array = py::reinterpret_borrow<py::array>(values);
        require(array.ndim() == 1 && array.size() == rows_, "columns differ in length");
        return {static_cast<const char*>(array.data()), array.strides(0)};
    }

private:
    py::object table_;
    int32_t rows_;
};

void check_markers(Markers markers, Node tip, bool by_prefix) {
    int32_t depth = by_prefix ? -1 : 0;  // an empty prompt of hashes has a marker too
    for (const Marker& marker : markers) {
        require(marker.depth > depth && marker.depth <= tip.depth, "markers must ascend within the prompt");
        depth = marker.depth;
    }
}

// A `Requests` of sim/trace/trace.py, checked against its tree and its markers.
Requests checked_requests(const PrefixTree& tree, const py::object& columns, const py::array_t<Marker>& markers) {
    require(markers.flags() & py::array::c_style, "markers must be contiguous");
    const Table table(columns);
    Requests requests;
    requests.count = table.rows();
    requests.time_us = table.column<Micros>("time_us");
    requests.tip = table.column<Node, int64_t>("tip");
    requests.prompt_tokens = table.column<int32_t>("prompt_tokens");
    requests.first_marker = table.column<int32_t>("first_marker");
    requests.marker_count = table.column<int32_t>("marker_count");
    requests.model = table.column<int32_t>("model");
    requests.session = table.column<int32_t>("session");
    requests.route = table.column<int32_t>("route");
    requests.scope = table.column<int32_t>("scope");
    requests.refusal = table.column<uint8_t>("refusal");
    requests.by_prefix = table.column<bool>("by_prefix");
    requests.inferred = table.column<bool>("inferred");
    requests.all_markers = markers.data();
    for (int32_t i = 0; i < requests.count; ++i) {
        const int64_t first = requests.first_marker[i], count = requests.marker_count[i];
        require(tree.contains(requests.tip[i]), "not a node of this tree");
        require(requests.prompt_tokens[i] >= 0 && requests.session[i] >= kUnknown, "not a request");
        require(requests.by_prefix[i] || !tree.block_tokens(requests.tip[i]), "hashes are matched by prefix");
        require(first >= 0 && count >= 0 && first + count <= markers.size(), "no such markers");
        check_markers(requests.markers(i), requests.tip[i], requests.by_prefix[i]);
    }
    return requests;
}

}  // namespace sim::bindings
