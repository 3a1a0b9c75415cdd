// Which places of a prompt a provider tries, when it looks for an entry.
#pragma once

#include "hosted/prompt.h"
#include "tree/places.h"

namespace sim {

// Whether a block ends a user message or a run of tool results. `next` is the block after it.
inline bool ends_users_message(const PrefixTree::Content& block, const PrefixTree::Content& next) {
    if (block.tier != kMessages || block.flags & kReply || block.kind == kParameters) return false;
    return !(next.flags & kContinues) && !(block.kind == kToolResult && next.kind == kToolResult);
}

// Whether the last marker sees a place before it, going by the ends of messages.
inline bool is_recent_message_end(const Prompt& prompt, Node node) {
    const PrefixTree& tree = prompt.tree;
    if (tree.content(node).tier == kSystem) return node.depth == end_of_tier(tree, prompt.tip, kSystem);
    int32_t ends_passed = 1;
    for (Node next = prompt.counted.back().node; ends_passed < prompt.rules.lookback;) {
        const Node at = tree.parent(next);
        const bool is_end = ends_users_message(tree.content(at), tree.content(next));
        if (at.depth == node.depth) return is_end;
        ends_passed += is_end;
        next = at;
    }
    return false;
}

// `marker` is the first counted one at the node or after it.
inline bool is_looked_up(const Prompt& prompt, Node node, Node marker) {
    if (node.depth == marker.depth || std::binary_search(prompt.looking.begin(), prompt.looking.end(), node.depth))
        return true;
    if (prompt.rules.boundaries == kBlocks)
        return prompt.tree.position(marker) - prompt.tree.position(node) < prompt.rules.lookback;
    return prompt.rules.boundaries == kMessageEnds && is_recent_message_end(prompt, node);
}

}  // namespace sim
