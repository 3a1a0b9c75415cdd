// What a log's own counters add to the rules. sim/hosted/evidence.py works out these columns.
#pragma once

#include "hosted/prompt.h"

namespace sim {

struct Evidence {
    Column<int32_t> warm_tokens;       // were cached before the log began
    Column<int32_t> confirmed_tokens;  // a read counts in full up to here,
    Column<int32_t> gained_from;       // not at all from there up to here,
    double survival;                   // and by this share beyond

    Tokens counted_read(int32_t request, Tokens read) const {
        const Tokens gained = std::max<Tokens>(read - gained_from[request], 0);
        return std::min<Tokens>(read, confirmed_tokens[request]) + std::llround(double(gained) * survival);
    }
};

// The cacheable prefix whose size is nearest to `tokens`. The prompt must have a counted marker.
inline Node nearest_prefix(const Prompt& prompt, Tokens tokens) {
    const auto distance = [&](Node node) { return std::abs(prompt.end(node) - tokens); };
    Node best = prompt.counted.back().node;
    for (Node node = best; node.depth; node = prompt.tree.parent(node))
        if (prompt.tree.markable(node) && distance(node) < distance(best)) best = node;
    return best;
}

}  // namespace sim
