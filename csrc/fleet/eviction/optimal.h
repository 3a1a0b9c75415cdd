// Belady's clairvoyant bound: the page that is needed farthest ahead goes, even one that has just come in.
// A page is never needed before its parent, so with tails going first that page is a leaf.
#pragma once

#include "fleet/eviction/policy.h"

namespace sim {

class Optimal : public Policy {
public:
    explicit Optimal(const Paths& paths) : ends_(paths.requests + 1) {
        LastTouch next(paths);
        for (int32_t request = paths.requests - 1; request >= 0; --request) {
            for (const Run& run : paths.of(request))
                next.touch(run, request, [&](int32_t, int32_t to, int32_t later) { spans_.push_back({-later, to}); });
            spans_.push_back({-kNever, INT32_MAX});
            ends_[request] = spans_.size();
        }
    }

    Ranked rank(const Use& use) const override {
        const auto before = [&](const Ranked& span) { return span.to <= use.from; };
        const Ranked* all = spans_.data();
        const Ranked& span = *std::partition_point(all + ends_[use.request + 1], all + ends_[use.request], before);
        return {span.rank, std::min(span.to, use.to)};
    }

private:
    std::vector<Ranked> spans_;  // of each request's path, from the last request to the first
    std::vector<size_t> ends_;
};

}  // namespace sim
