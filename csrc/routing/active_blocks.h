// The blocks of some prompts on each replica, where those that they share count once.
//
// A prompt covers a strand from its start, so a replica has a strand up to the deepest of its prompts there.
#pragma once

#include <set>
#include <tuple>
#include <utility>

#include "routing/prompt_blocks.h"

namespace sim {

class ActiveBlocks {
public:
    ActiveBlocks(const PromptBlocks& prompts, int32_t replicas)
        : prompts_(prompts), replica_of_(prompts.requests(), kNowhere), sizes_(replicas) {}

    const PromptBlocks& prompts() const { return prompts_; }
    int32_t replicas() const { return int32_t(sizes_.size()); }
    bool contains(int32_t request) const { return replica_of_[request] != kNowhere; }
    const std::vector<int64_t>& sizes() const { return sizes_; }

    // How many of a prompt's blocks each replica has.
    std::vector<int32_t> matches(int32_t request) const {
        std::vector<int32_t> depths(sizes_.size());
        for (const Run& run : prompts_.of(request)) {
            auto deepest = ends_.lower_bound({run.strand, 0, kAnyDepth});
            while (deepest != ends_.end() && deepest->strand == run.strand) {
                depths[deepest->replica] = std::min(deepest->depth, run.to);
                deepest = ends_.lower_bound({run.strand, deepest->replica + 1, kAnyDepth});
            }
        }
        return depths;
    }

    void add(int32_t request, int32_t replica) {
        replica_of_[request] = replica;
        for (const Run& run : prompts_.of(request)) {
            sizes_[replica] += beyond_others(run, replica);
            ends_.insert({run.strand, replica, run.to});
        }
    }

    void remove(int32_t request) {
        const int32_t replica = std::exchange(replica_of_[request], kNowhere);
        for (const Run& run : prompts_.of(request)) {
            ends_.erase(ends_.find({run.strand, replica, run.to}));
            sizes_[replica] -= beyond_others(run, replica);
        }
    }

private:
    static constexpr int32_t kNowhere = -1, kAnyDepth = INT32_MAX;

    // Where a prompt leaves a strand. On each replica the deepest comes first.
    struct End {
        int32_t strand, replica, depth;
        bool operator<(const End& other) const {
            return std::tie(strand, replica, other.depth) < std::tie(other.strand, other.replica, depth);
        }
    };

    // How many of a run's blocks a replica does not have.
    int32_t beyond_others(const Run& run, int32_t replica) const {
        const auto deepest = ends_.lower_bound({run.strand, replica, kAnyDepth});
        const bool has_strand = deepest != ends_.end() && deepest->strand == run.strand && deepest->replica == replica;
        return std::max(run.to - (has_strand ? deepest->depth : run.from), 0);
    }

    const PromptBlocks& prompts_;
    std::vector<int32_t> replica_of_;  // each request
    std::vector<int64_t> sizes_;
    std::multiset<End> ends_;
};

}  // namespace sim
