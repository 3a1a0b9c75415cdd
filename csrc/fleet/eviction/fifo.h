// The oldest page goes, leaf or not.
#pragma once

#include "fleet/eviction/policy.h"

namespace sim {

struct Fifo : EvictionPolicy {
    explicit Fifo(const Paths&) {}
    RankedPages rank(const PageAccess& access) const override {
        return {access.rank.value_or(access.clock), access.to};
    }
    bool evicts_head_first() const override { return true; }
};

}  // namespace sim
