// A new engine is one file and its entry here.
#pragma once

#include <memory>

#include "fleet/schedulers/sglang.h"
#include "fleet/schedulers/vllm.h"

namespace sim {

struct SchedulerKind {
    const char* name;
    bool is_radix_tree;
    std::unique_ptr<Scheduler> (*make)(PoolContext&, std::vector<KvTier>);
};

template <class Kind>
constexpr SchedulerKind scheduler_kind(const char* name) {
    return {name, Kind::kIsRadixTree,
            [](PoolContext& context, std::vector<KvTier> tiers) -> std::unique_ptr<Scheduler> {
                return std::make_unique<Kind>(context, std::move(tiers));
            }};
}

constexpr SchedulerKind kSchedulers[] = {
    scheduler_kind<VllmScheduler>("vllm"),
    scheduler_kind<SglangScheduler>("sglang"),
};

inline const SchedulerKind& scheduler_of(const EngineConfig& config) {
    for (const SchedulerKind& kind : kSchedulers)
        if (config.scheduler == kind.name) return kind;
    throw std::invalid_argument("no such scheduler");
}

// The most tokens that a request with a rank to itself can have KV for.
inline Tokens max_sequence_tokens(const EngineConfig& config) {
    const auto fits = [&, is_radix_tree = scheduler_of(config).is_radix_tree](Tokens tokens) {
        double main = 0, separate = 0;  // which cannot overflow
        for (const KvGroup& group : config.groups)
            (config.separate_bytes && group.kind != GroupKind::kFull ? separate : main) +=
                double(KvCache::most_pages(config, group, tokens, is_radix_tree)) * double(group.page_bytes);
        return main <= double(config.capacity_bytes) && separate <= double(config.separate_bytes);
    };
    Tokens most = 0;
    for (Tokens step = 1 << 30; step; step /= 2)
        if (fits(most + step)) most += step;
    return most;
}

}  // namespace sim
