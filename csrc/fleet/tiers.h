// The memory below a rank's GPUs. What is computed is written through to every tier, at no cost in time.
#pragma once

#include <cmath>
#include <utility>

#include "fleet/kv_pool.h"

namespace sim {

inline Nanos after(Nanos time, double seconds) {
    if (!(double(time) + seconds * 1e9 < 4e18)) throw std::overflow_error("the fleet would run for over a century");
    return time + std::max<Nanos>(std::llround(seconds * 1e9), 1);
}

// A tier as one rank sees it. The pool may be shared, and the link is the rank's own.
struct KvTier {
    KvPool* pool;
    double bytes_per_s;
    Nanos link_free_at = 0;

    // Returns when the load ends. Loads go one at a time.
    Nanos load(Bytes bytes, Nanos now) {
        return link_free_at = after(std::max(link_free_at, now), double(bytes) / bytes_per_s);
    }
};

}  // namespace sim
