// What a log's own counters add to the rules. sim/hosted/carrying.py works out these columns.
//
// Where the rules give what they gave for the request as it was logged, the log's counters stand. Only what a what-if
// gains or loses against that comes from the rules.
#pragma once

#include "hosted/prompt.h"

namespace sim {

// What a call is billed for.
struct Counters {
    Tokens read;
    Written written;
    Tokens allowed_read;  // what it could have read, but for a miss that the rules do not predict
};

struct Evidence {
    Column<int32_t> warm_tokens;                     // were cached before the log began
    Column<int32_t> expected_read, expected_cached;  // by the rules, as it was logged
    Column<int32_t> logged_read, logged_cached;
    Column<int32_t> logged_long;  // of its writes, or kUnknown
    Column<int32_t> long_depth;   // of its last long-lived marker as it was logged, or 0
    Column<float> gain_share;     // how much of a larger read than was expected would really happen
    Column<bool> fell_short;      // it read less than expected, by more than an error in the sizes
    Column<bool> drops_markers, drops_long_ttl;  // on the way to the provider

    Counters counted(int32_t request, const Prompt& prompt, Tokens read_by_rules) const {
        if (drops_markers[request]) return {0, {}, read_by_rules};
        const Tokens cached_by_rules = prompt.counted.empty() ? 0 : prompt.counted.back().end;
        Tokens cached = anchored(cached_by_rules, expected_cached[request], logged_cached[request], 1, false);
        cached = std::min(cached, prompt.tokens);

        // A hit that the rules did not predict may be owed to a long TTL that the what-if has taken away.
        const int32_t long_now = last_long_depth(prompt);
        Tokens logged = logged_read[request];
        if (long_depth[request] && !long_now) logged = std::min<Tokens>(logged, expected_read[request]);
        const auto read_at = [&](double share, bool stays_short) {
            return std::min(anchored(read_by_rules, expected_read[request], logged, share, stays_short), cached);
        };
        const Tokens read = read_at(gain_share[request], fell_short[request]);

        Tokens long_tokens = prompt.written(read, cached).long_tokens;
        if (!prompt.counted.empty() && prompt.counted.back().is_long) long_tokens = cached - read;
        const bool is_as_logged = read == logged_read[request] && cached == logged_cached[request];
        if (is_as_logged && long_now == long_depth[request] && logged_long[request] != kUnknown)
            long_tokens = std::min<Tokens>(logged_long[request], cached - read);
        return {read, {cached - read - long_tokens, long_tokens}, fell_short[request] ? read_by_rules : read_at(1, false)};
    }

private:
    // An edit moves estimated sizes by a few tokens, which is no reason to trust the estimate over the log.
    static constexpr double kSameSize = 0.01;

    static Tokens anchored(Tokens by_rules, Tokens expected, Tokens logged, double share, bool stays_short) {
        const Tokens change = by_rules - expected;
        if (change == 0) return logged;
        if (!stays_short && logged && std::abs(change) <= kSameSize * double(expected))
            return std::max<Tokens>(logged + std::llround(double(change) * (change > 0 ? share : 1)), 0);
        if (change < 0) return std::min(by_rules, logged);
        return logged + std::llround(share * double(stays_short ? change : std::max<Tokens>(by_rules - logged, 0)));
    }

    static int32_t last_long_depth(const Prompt& prompt) {
        int32_t depth = 0;
        for (const auto* points : {&prompt.counted, &prompt.ignored})
            for (const auto& point : *points)
                if (point.is_long) depth = std::max(depth, point.node.depth);
        return depth;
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
