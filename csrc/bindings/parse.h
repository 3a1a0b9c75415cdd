// What reading a log does too often for Python.
#pragma once

#include "bindings/support.h"
#include "parse/hash_lines.h"
#include "parse/json_extent.h"
#include "parse/token_estimate.h"

namespace sim::bindings {

// Keeps the low 64 bits of each, so that signed and 128-bit hashes serve too.
std::vector<uint64_t> as_ids(const py::list& hashes) {
    std::vector<uint64_t> ids;
    ids.reserve(hashes.size());
    for (py::handle hash : hashes) ids.push_back(PyLong_AsUnsignedLongLongMask(hash.ptr()));
    if (PyErr_Occurred()) throw py::error_already_set();
    return ids;
}

std::pair<size_t, size_t> parse_lines(HashLines& self, std::string_view text, size_t start, int64_t line,
                                      uint64_t max_tokens) {
    require(start <= text.size(), "not an offset of this text");
    const size_t held = self.lines.size(), stop = self.parse(text, start, line, max_tokens);
    return {stop, self.lines.size() - held};
}

void append_line(HashLines& self, double timestamp, Tokens input_length, Tokens output_length, const py::list& hashes,
                 int64_t line) {
    const auto ids = as_ids(hashes);
    self.ids.insert(self.ids.end(), ids.begin(), ids.end());
    self.lines.push_back({timestamp, input_length, output_length, int64_t(ids.size()), line});
}

void bind_parse(py::module_& m) {
    PYBIND11_NUMPY_DTYPE(HashLine, timestamp, input_length, output_length, depth, line);
    py::class_<HashLines>(m, "HashLines")
        .def(py::init())
        .def("parse", parse_lines)
        .def("append", append_line)
        .def("lines", [](const HashLines& self) { return Array<HashLine>(self.lines.size(), self.lines.data()); })
        .def("ids", [](const HashLines& self) { return Array<uint64_t>(self.ids.size(), self.ids.data()); })
        .def("clear",
             [](HashLines& self) {
                 self.lines.clear();
                 self.ids.clear();
             })
        .def("__len__", [](const HashLines& self) { return self.lines.size() + self.ids.size(); });

    m.def("as_ids", [](const py::list& hashes) { return owning(as_ids(hashes)); });
    m.def("estimate_tokens", estimate_tokens);
    m.def("json_extent", [](std::string_view text, size_t start) {
        const Extent extent = json_extent(text, start);
        return std::pair{extent.end, extent.depth};
    });
}

}  // namespace sim::bindings
