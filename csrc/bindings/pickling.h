// A tree as bytes, to go between processes of one build.
#pragma once

#include "bindings/support.h"

namespace sim::bindings {

struct TreeWriter {
    std::string bytes;

    template <class... Fields>
    void operator()(Fields&... fields) {
        (write(fields), ...);
    }
    template <class T>
    void write(const T& value) {
        bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
    }
    template <class T>
    void write(const std::vector<T>& values) {
        write(values.size());
        if (!values.empty()) bytes.append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
    }
};

struct TreeReader {
    std::string_view bytes;

    template <class... Fields>
    void operator()(Fields&... fields) {
        (read(fields), ...);
    }
    template <class T>
    void read(T& value) {
        take(&value, sizeof value);
    }
    template <class T>
    void read(std::vector<T>& values) {
        size_t count;
        read(count);
        values.resize(count);
        take(values.data(), count * sizeof(T));
    }
    void take(void* to, size_t size) {
        require(size <= bytes.size(), "not a pickled tree");
        if (size) std::memcpy(to, bytes.data(), size);
        bytes.remove_prefix(size);
    }
};

py::bytes pickled(PrefixTree& tree) {
    TreeWriter writer;
    tree.transfer(writer);
    return writer.bytes;
}

PrefixTree unpickled(const py::bytes& bytes) {
    TreeReader reader{bytes};
    PrefixTree tree;
    tree.transfer(reader);
    return tree;
}

}  // namespace sim::bindings
