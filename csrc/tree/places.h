// The places in a prompt where an application can put a marker. Each is a depth, or 0 where there is none.
#pragma once

#include "tree/prefix_tree.h"

namespace sim {

inline bool ends_markable_block(const PrefixTree& tree, Node tip, int32_t depth) {
    if (tree.block_tokens(tip)) return true;
    const auto& block = tree.content(tree.ancestor(tip, depth));
    if (!(block.flags & kMarkable)) return false;
    if (depth == tip.depth) return true;
    // The chunks of one text share a sketch, and only the last of them ends it.
    const auto& next = tree.content(tree.ancestor(tip, depth + 1));
    return !(next.flags & kJoined && next.sketch && next.sketch == block.sketch);
}

// The n-th block that can be marked, counting from the end if n is negative.
inline int32_t nth_block(const PrefixTree& tree, Node tip, int32_t n) {
    const int32_t step = n > 0 ? 1 : -1;
    for (int32_t depth = n > 0 ? 1 : tip.depth; depth >= 1 && depth <= tip.depth; depth += step) {
        if (ends_markable_block(tree, tip, depth)) n -= step;
        if (n == 0) return depth;
    }
    return 0;
}

// The end of the blocks that open the prompt and belong to `tier` or one before it.
inline int32_t end_of_tier(const PrefixTree& tree, Node tip, int32_t tier) {
    int32_t found = 0;
    for (int32_t depth = 1; depth <= tip.depth && !tree.block_tokens(tip); ++depth) {
        const auto& block = tree.content(tree.ancestor(tip, depth));
        if (block.tier > tier) break;
        if (block.flags & kMarkable) found = depth;
    }
    return found;
}

// The last block before the latest reply, which is where an earlier request of the conversation ended.
inline int32_t before_reply(const PrefixTree& tree, Node tip) {
    bool passed_reply = false;
    for (Node at = tip; at.depth && !tree.block_tokens(tip); at = tree.parent(at)) {
        const auto flags = tree.content(at).flags;
        if (flags & kReply) passed_reply = true;
        else if (passed_reply && flags & kMarkable) return at.depth;
    }
    return 0;
}

}  // namespace sim
