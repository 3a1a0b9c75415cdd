// The page that was used longest ago goes.
#pragma once

#include "fleet/eviction/policy.h"

namespace sim {

struct Lru : EvictionPolicy {
    explicit Lru(const Paths&) {}
    RankedPages rank(const PageAccess& access) const override { return {access.clock, access.to}; }
};

}  // namespace sim
