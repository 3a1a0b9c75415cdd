// A vector that never moves its elements. Growing a std::vector of a million strands would touch twice their
// memory, and std::deque's chunks are too small to index quickly.
#pragma once

#include <vector>

namespace sim {

template <class T>
class Chunked {
public:
    size_t size() const { return size_; }
    T& operator[](size_t index) { return chunks_[index / kChunk][index % kChunk]; }
    const T& operator[](size_t index) const { return chunks_[index / kChunk][index % kChunk]; }

    void push_back(T value) {
        if (size_++ % kChunk == 0) chunks_.emplace_back().reserve(kChunk);
        chunks_.back().push_back(std::move(value));
    }

private:
    static constexpr size_t kChunk = 1024;
    std::vector<std::vector<T>> chunks_;
    size_t size_ = 0;
};

}  // namespace sim
