// Which replica each block was first sent to, as the nodes of SGLang's gateway remember.
#pragma once

#include "routing/prompt_blocks.h"
#include "tree/per_strand.h"

namespace sim {

class BlockOwners {
public:
    static constexpr int32_t kNobody = -1;

    explicit BlockOwners(const PromptBlocks& prompts) : prompts_(prompts) {}

    const PromptBlocks& prompts() const { return prompts_; }

    // The owner of the block that ends at `depth`.
    int32_t owner(int32_t request, int32_t depth) const {
        for (const Run& run : prompts_.of(request)) {
            if (depth <= run.from || depth > run.to) continue;
            const std::vector<Claim>& claims = by_strand_[run.strand];
            const auto ends_before = [&](const Claim& claim) { return claim.to < depth; };
            const auto found = std::partition_point(claims.begin(), claims.end(), ends_before);
            if (found != claims.end()) return found->replica;
        }
        return kNobody;
    }

    // Gives a replica the blocks of a prompt beyond `depth`. No replica has those, nor any that follow them.
    void claim(int32_t request, int32_t depth, int32_t replica) {
        for (const Run& run : prompts_.of(request)) {
            if (run.to <= depth) continue;
            std::vector<Claim>& claims = by_strand_[run.strand];
            while (!claims.empty() && claims.back().from >= depth) claims.pop_back();
            if (!claims.empty()) claims.back().to = std::min(claims.back().to, depth);
            claims.push_back({std::max(run.from, depth), run.to, replica});
        }
    }

private:
    struct Claim {
        int32_t from, to, replica;
    };

    const PromptBlocks& prompts_;
    PerStrand<std::vector<Claim>> by_strand_;  // head first
};

}  // namespace sim
