#pragma once

#include "fleet/eviction/policy.h"

namespace sim {

struct Lru : Policy {
    explicit Lru(const Paths&) {}
    Ranked rank(const Use& use) const override { return {use.clock, use.to}; }
};

}  // namespace sim
