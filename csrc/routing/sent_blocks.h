// A router's guess at each replica's cache: the blocks that it sent there most recently.
//
// A list of blocks would cost a prompt's length at every request. This holds spans instead: adjacent blocks of one
// strand that were last sent together. A prompt covers a strand from its start, so it only ever takes the heads
// off older spans, and none is split.
#pragma once

#include <list>

#include "routing/prompt_blocks.h"
#include "tree/per_strand.h"

namespace sim {

class SentBlocks {
public:
    // Of the blocks that were sent together, either the first or the last are forgotten first.
    SentBlocks(const PromptBlocks& prompts, int32_t replicas, bool forgets_heads_first)
        : prompts_(prompts), oldest_first_(replicas), sizes_(replicas), forgets_heads_first_(forgets_heads_first) {}

    const PromptBlocks& prompts() const { return prompts_; }
    int32_t replicas() const { return int32_t(sizes_.size()); }

    // How many of a prompt's blocks each replica has, up to the first that none has.
    std::vector<int32_t> matches(int32_t request) const {
        std::vector<int32_t> counts(sizes_.size());
        for (const Run& run : prompts_.of(request)) {
            const std::vector<Place>& spans = by_strand_[run.strand];
            const int32_t reach = std::min(reach_of(spans, run.from), run.to);
            for (const Place& span : spans) counts[span->replica] += std::max(std::min(span->to, reach) - span->from, 0);
            if (reach < run.to) break;
        }
        return counts;
    }

    void add(int32_t request, int32_t replica) {
        std::vector<Run> runs = prompts_.of(request);
        if (!forgets_heads_first_) std::reverse(runs.begin(), runs.end());
        for (const Run& run : runs) {
            std::vector<Place>& spans = by_strand_[run.strand];
            for (size_t i = spans.size(); i-- > 0;) {  // backwards, since a span that is used up leaves the list
                const Place older = spans[i];
                if (older->replica == replica && older->from < run.to)
                    shrink(older, std::min(run.to, older->to), older->to);
            }
            std::list<Span>& order = oldest_first_[replica];
            spans.push_back(order.insert(order.end(), {run.strand, replica, run.from, run.to}));
            sizes_[replica] += run.to - run.from;
        }
    }

    // Forgets a replica's oldest blocks until it has no more than `capacity`.
    void trim(int32_t replica, int64_t capacity) {
        while (sizes_[replica] > capacity) {
            const Place oldest = oldest_first_[replica].begin();
            const auto excess = int32_t(std::min<int64_t>(sizes_[replica] - capacity, oldest->to - oldest->from));
            if (forgets_heads_first_) {
                shrink(oldest, oldest->from + excess, oldest->to);
            } else {
                shrink(oldest, oldest->from, oldest->to - excess);
            }
        }
    }

private:
    struct Span {
        int32_t strand, replica, from, to;
    };
    using Place = std::list<Span>::iterator;

    // How deep some spans cover a strand without a gap.
    static int32_t reach_of(const std::vector<Place>& spans, int32_t start) {
        std::vector<std::pair<int32_t, int32_t>> extents;
        extents.reserve(spans.size());
        for (const Place& span : spans) extents.emplace_back(span->from, span->to);
        std::sort(extents.begin(), extents.end());
        int32_t reach = start;
        for (const auto& [from, to] : extents)
            if (from <= reach) reach = std::max(reach, to);
        return reach;
    }

    void shrink(Place span, int32_t from, int32_t to) {
        sizes_[span->replica] -= (span->to - span->from) - (to - from);
        span->from = from, span->to = to;
        if (from < to) return;
        std::vector<Place>& spans = by_strand_[span->strand];
        spans.erase(std::find_if(spans.begin(), spans.end(), [&](Place other) { return &*other == &*span; }));
        oldest_first_[span->replica].erase(span);
    }

    const PromptBlocks& prompts_;
    std::vector<std::list<Span>> oldest_first_;  // of each replica
    std::vector<int64_t> sizes_;
    PerStrand<std::vector<Place>> by_strand_;
    bool forgets_heads_first_;
};

}  // namespace sim
