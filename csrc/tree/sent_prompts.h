// The prompts sent so far, to ask which request was the latest to pass through a node.
//
// A prompt covers each of its strands from the start, so it hides every earlier one that ended sooner there.
// What is left for a strand is a stack, with the deepest and oldest at the bottom.
#pragma once

#include "tree/per_strand.h"
#include "tree/prefix_tree.h"

namespace sim {

class SentPrompts {
public:
    void add(int32_t request, const std::vector<Run>& path) {
        for (const Run& run : path) {
            auto& stack = stacks_[run.strand];
            while (!stack.empty() && stack.back().depth <= run.to) stack.pop_back();
            stack.push_back({run.to, request});
        }
    }

    // -1 if there is none.
    int32_t latest_through(Node node) const {
        const auto& stack = stacks_[node.strand];
        const auto reaches = [&](const Visit& visit) { return visit.depth >= node.depth; };
        const auto after = std::partition_point(stack.begin(), stack.end(), reaches);
        return after == stack.begin() ? -1 : after[-1].request;
    }

    // The deepest node of a path that some request has passed through, or else its start.
    Node longest_shared(const std::vector<Run>& path) const {
        Node at{path[0].strand, 0};
        for (const Run& run : path) {
            if (stacks_[run.strand].empty()) break;
            at = {run.strand, std::min(stacks_[run.strand][0].depth, run.to)};
            if (at.depth < run.to) break;
        }
        return at;
    }

private:
    struct Visit {
        int32_t depth, request;
    };
    PerStrand<std::vector<Visit>> stacks_;
};

}  // namespace sim
