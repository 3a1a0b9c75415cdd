// Causal attention of new tokens over a cached prefix, on the CPU: what is common to every instruction set.
#pragma once

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <system_error>
#include <thread>
#include <vector>

namespace attention {

constexpr int kMaxDim = 128;
constexpr int kBlockKeys = 64;
constexpr int kBandRows = 192;  // a whole number of tiles on every path
constexpr float kHidden = -3e38f;

// The heads that share a KV head are interleaved as its rows: row = token * group + head in the group.
struct Problem {
    const float *q, *k, *v;
    float* out;
    int kv_heads, group, queries, keys, dim;

    int last_key(int row) const { return keys - queries + row / group; }
    size_t offset(int kv_head, int row) const {
        return ((size_t(kv_head) * group + row % group) * queries + row / group) * dim;
    }
};

// Only code between these two may use the instructions named, so the module loads on any processor.
#define PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define BEGIN_TARGET(features) PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define END_TARGET PRAGMA(clang attribute pop)
#else
#define BEGIN_TARGET(features) PRAGMA(GCC push_options) PRAGMA(GCC target(features))
#define END_TARGET PRAGMA(GCC pop_options)
#endif

namespace portable {
// Tests compile this path with AVX-512's tile shape too, to check that on processors without it.
#ifndef PORTABLE_TILE
#define PORTABLE_TILE kLanes = 4, kVectors = 2, kBroadcasts = 4
#endif
constexpr int PORTABLE_TILE;
#include "tiles.h"
}  // namespace portable

#ifdef __x86_64__
BEGIN_TARGET("avx2,fma")
namespace avx2 {
constexpr int kLanes = 8, kVectors = 3, kBroadcasts = 4;
#include "tiles.h"
}  // namespace avx2
END_TARGET

BEGIN_TARGET("avx512f,fma")
namespace avx512 {
constexpr int kLanes = 16, kVectors = 3, kBroadcasts = 8;
#include "tiles.h"
}  // namespace avx512
END_TARGET
#endif

struct Path {
    const char* name;
    void (*attend)(const Problem&, int kv_head, int from, int to);
};

// The paths that this processor can run, fastest first.
inline std::vector<Path> paths() {
    std::vector<Path> found;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("fma")) found.push_back({"avx512", avx512::attend});
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) found.push_back({"avx2", avx2::attend});
#endif
    found.push_back({"portable", portable::attend});
    return found;
}

inline void run(const Problem& p, const Path& path, int threads) {
    const int rows = p.queries * p.group;
    int band = kBandRows;
    const auto bands = [&] { return (rows + band - 1) / band; };
    while (band > 48 && int64_t{p.kv_heads} * bands() < 2 * threads) band /= 2;
    const int64_t tasks = int64_t{p.kv_heads} * bands();

    std::atomic<int64_t> next{0};
    const auto work = [&] {
        // A head's last rows see the most keys, so they go first and the threads finish together.
        for (int64_t task = next++; task < tasks; task = next++) {
            const int from = (bands() - 1 - int(task % bands())) * band;
            path.attend(p, int(task / bands()), from, std::min(rows, from + band));
        }
    };
    // Starting a thread costs about as much as a few thousand pairs of a query and a key.
    const double worthwhile = double(p.kv_heads) * std::max(rows, 8) * p.keys / 16384;
    std::vector<std::thread> workers;
    try {
        while (double(workers.size() + 1) < std::min({double(threads), double(tasks), worthwhile}))
            workers.emplace_back(work);
    } catch (const std::system_error&) {  // those that did start share the work
    }
    work();
    for (std::thread& worker : workers) worker.join();
}

}  // namespace attention
