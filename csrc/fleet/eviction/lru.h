// The page that was used longest ago goes.
#pragma once

#include "fleet/eviction/policy.h"

namespace sim {

struct Lru : EvictionPolicy {
    explicit Lru(const Paths&) {}
    RankedPages rank(const PageAccess& access) const override { return {access.clock, access.to}; }
    int64_t rank_when_split(int64_t, int64_t clock) const override { return clock; }  // as SGLang has it
};

}  // namespace sim
