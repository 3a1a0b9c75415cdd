// Belady's clairvoyant bound: the page that is needed farthest ahead goes, even one that has just come in.
// A page is never needed before its parent, so with tails going first that page is a leaf.
#pragma once

#include "fleet/eviction/policy.h"

namespace sim {

class Optimal : public EvictionPolicy {
public:
    // Walks the trace backwards, so that the last touch of a page is its next use.
    explicit Optimal(const Paths& paths) : ends_(paths.requests + 1) {
        LastTouch next_use(paths);
        const auto add_span = [&](int32_t, int32_t to, int32_t next_request) { spans_.push_back({-next_request, to}); };
        for (int32_t request = paths.requests - 1; request >= 0; --request) {
            for (const Run& run : paths.of(request)) next_use.touch(run, request, add_span);
            spans_.push_back({-kNever, INT32_MAX});  // the rest of its path is never used again
            ends_[request] = spans_.size();
        }
    }

    RankedPages rank(const PageAccess& access) const override {
        const auto first = spans_.begin() + ends_[access.request + 1];
        const auto last = spans_.begin() + ends_[access.request];
        const auto ends_before_access = [&](const RankedPages& span) { return span.to <= access.from; };
        const RankedPages& span = *std::partition_point(first, last, ends_before_access);
        return {span.rank, std::min(span.to, access.to)};
    }

private:
    std::vector<RankedPages> spans_;  // of each request's path, from the last request to the first
    std::vector<size_t> ends_;        // of each request's spans
};

}  // namespace sim
