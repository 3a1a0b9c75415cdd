// An eviction policy ranks pages as they are used, and the pool evicts the lowest rank.
#pragma once

#include <optional>

#include "tree/paths.h"

namespace sim {

struct PageAccess {
    int32_t request, from, to;    // pages (from, to] of its path
    int64_t clock;                // counts accesses
    std::optional<int64_t> rank;  // that the pages have now; none if they are new to the pool
};

struct RankedPages {
    int64_t rank;
    int32_t to;  // it holds for the pages up to here, and the pool asks again for the rest
};

// One policy serves all the pools of a fleet, so what it knows of a page must be in the rank.
struct EvictionPolicy {
    virtual ~EvictionPolicy() = default;
    virtual RankedPages rank(const PageAccess& access) const = 0;
    virtual bool evicts_head_first() const { return false; }  // among pages of one rank

    // The rank of the tail of a radix tree's node, once another prompt has left the node before it.
    virtual int64_t rank_when_split(int64_t rank, int64_t /* clock */) const { return rank; }
};

}  // namespace sim
