// A new policy is one file and its entry here.
#pragma once

#include <memory>

#include "fleet/eviction/fifo.h"
#include "fleet/eviction/lru.h"
#include "fleet/eviction/optimal.h"

namespace sim {

template <class Kind>
std::unique_ptr<EvictionPolicy> make_policy(const Paths& paths) {
    return std::make_unique<Kind>(paths);
}

constexpr std::pair<const char*, std::unique_ptr<EvictionPolicy> (*)(const Paths&)> kPolicies[] = {
    {"lru", make_policy<Lru>},
    {"fifo", make_policy<Fifo>},
    {"optimal", make_policy<Optimal>},
};

}  // namespace sim
