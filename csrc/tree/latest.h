// The latest request whose prompt passes through a node.
#pragma once

#include "tree/prefix_tree.h"

namespace sim {

class Latest {
public:
    explicit Latest(const PrefixTree& tree) : stacks_(tree.size()) {}

    void add(int32_t request, const std::vector<Run>& path) {
        for (const Run& run : path) {
            auto& stack = stacks_[run.strand];
            while (!stack.empty() && stack.back().first <= run.to) stack.pop_back();
            stack.push_back({run.to, request});
        }
    }

    // -1 if there is none.
    int32_t through(Node node) const {
        const auto& stack = stacks_[node.strand];
        const auto after =
            std::partition_point(stack.begin(), stack.end(), [&](auto s) { return s.first >= node.depth; });
        return after == stack.begin() ? -1 : after[-1].second;
    }

    // The deepest node of a path that some request has passed through, or else its root.
    Node reached(const std::vector<Run>& path) const {
        Node at{path[0].strand, 0};
        for (const Run& run : path) {
            if (stacks_[run.strand].empty()) break;
            at = {run.strand, std::min(stacks_[run.strand][0].first, run.to)};
            if (at.depth < run.to) break;
        }
        return at;
    }

private:
    std::vector<std::vector<std::pair<int32_t, int32_t>>> stacks_;  // per strand: depth and request, deepest first
};

}  // namespace sim
