// A trace's requests as C++ reads them: the columns of `Requests` in sim/trace/trace.py, in place.
#pragma once

#include <cstddef>
#include <cstring>

#include "tree/prefix_tree.h"

namespace sim {

constexpr int32_t kUnknown = -1;

// A stride of 0 is a column that has one value throughout, and so takes no memory.
template <class T>
struct Column {
    const char* data = nullptr;
    std::ptrdiff_t stride = 0;

    T operator[](int32_t row) const {
        T value;
        std::memcpy(&value, data + row * stride, sizeof value);
        return value;
    }
};

// One request's markers, in prompt order.
struct Markers {
    const Marker* first = nullptr;
    int32_t count = 0;

    const Marker* begin() const { return first; }
    const Marker* end() const { return first + count; }
    int32_t last_depth() const { return count ? first[count - 1].depth : 0; }
};

struct Requests {
    int32_t count = 0;
    Column<Micros> time_us;
    Column<Node> tip;
    Column<int32_t> prompt_tokens, first_marker, marker_count, model, session, route, scope;
    Column<uint8_t> refusal;
    Column<bool> by_prefix, inferred;
    const Marker* all_markers = nullptr;

    Markers markers(int32_t request) const { return {all_markers + first_marker[request], marker_count[request]}; }
};

}  // namespace sim
