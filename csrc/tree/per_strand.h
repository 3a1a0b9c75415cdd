// A value for each strand of a tree that may still grow. Memory is taken a chunk at a time, on the first write.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <vector>

namespace sim {

template <class T>
class PerStrand {
public:
    T& operator[](int32_t strand) {
        const size_t chunk = size_t(strand) / kChunk;
        if (chunk >= chunks_.size()) chunks_.resize(chunk + 1);
        if (!chunks_[chunk]) chunks_[chunk] = std::make_unique<Chunk>();
        return (*chunks_[chunk])[size_t(strand) % kChunk];
    }

    const T& operator[](int32_t strand) const {
        static const T kUnwritten{};
        const size_t chunk = size_t(strand) / kChunk;
        return chunk < chunks_.size() && chunks_[chunk] ? (*chunks_[chunk])[size_t(strand) % kChunk] : kUnwritten;
    }

private:
    static constexpr size_t kChunk = 256;
    using Chunk = std::array<T, kChunk>;
    std::vector<std::unique_ptr<Chunk>> chunks_;
};

}  // namespace sim
