// The oldest page goes, leaf or not.
#pragma once

#include "fleet/eviction/policy.h"

namespace sim {

struct Fifo : Policy {
    explicit Fifo(const Paths&) {}
    Ranked rank(const Use& use) const override { return {use.rank.value_or(use.clock), use.to}; }
    bool evicts_head_first() const override { return true; }
};

}  // namespace sim
