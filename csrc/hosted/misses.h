// Names the cause of each miss. It watches a provider's answers, and has no say in them.
#pragma once

#include <array>

#include "hosted/evidence.h"
#include "hosted/prefix_cache.h"
#include "tree/changes.h"

namespace sim {

// What one call read and wrote, and the largest of its losses.
struct Outcome {
    int32_t read, written_short, written_long;
    int32_t lost, lost_short, lost_long;  // what the cause cost, and how much of that went into each write
    uint8_t cause;

    Tokens cached() const { return Tokens{read} + written_short + written_long; }

    // Of tokens [from, to), those that it paid to write. The log can show other writes than its markers ask for.
    Written paid_for(const Prompt& prompt, Tokens from, Tokens to) const {
        const Tokens tokens = std::max<Tokens>(std::min(to, cached()) - from, 0);
        const Tokens asked_long = prompt.written(from, from + tokens).long_tokens;
        const Tokens long_tokens = std::min<Tokens>(std::max(asked_long, tokens - written_short), written_long);
        return {tokens - long_tokens, long_tokens};
    }

    void set_loss(Cause new_cause, Tokens tokens, Written written) {
        cause = new_cause;
        lost = int32_t(tokens);
        lost_short = int32_t(written.short_tokens);
        lost_long = int32_t(written.long_tokens);
    }
};

class MissFinder {
public:
    MissFinder(const PrefixTree& tree, bool provider_evicts)
        : provider_evicts_(provider_evicts), unevicted_(tree, kUnlimited) {}

    // Takes every call in the order that it was answered. The log can show that it read more or less than was `found`.
    Outcome outcome(const Prompt& prompt, const Lookup& found, const Counters& counters, Micros now) {
        losses_.clear();
        if (prompt.by_prefix) find_prefix_losses(prompt, found, now);
        else find_marker_losses(prompt, found);
        if (counters.read > found.read) forgive_losses(counters.read);
        lose(kUnexplained, counters.read, counters.allowed_read);
        for (const Run& run : prompt.path) sent_[run.strand] = std::max(sent_[run.strand], run.to);

        Outcome outcome{};
        outcome.read = int32_t(counters.read);
        outcome.written_short = int32_t(counters.written.short_tokens);
        outcome.written_long = int32_t(counters.written.long_tokens);
        name_largest_loss(prompt, outcome);
        return outcome;
    }

    void note_preloaded(const Prompt& prompt, Node node, bool is_long, Micros now) {
        if (prompt.by_prefix && provider_evicts_) unevicted_.touch(node, now + prompt.rules.ttl_us(is_long));
    }

private:
    // Tokens [from, to) were sent before and not read.
    struct Loss {
        Cause cause;
        Tokens from, to;
    };

    void lose(Cause cause, Tokens from, Tokens to) {
        if (to > from) losses_.push_back({cause, from, to});
    }

    // What it did read was not lost. Sizes can be estimates, so neither was a small rest.
    void forgive_losses(Tokens read) {
        const auto was_read = [&](const Loss& loss) { return 4 * (loss.to - read) < loss.to - loss.from; };
        losses_.erase(std::remove_if(losses_.begin(), losses_.end(), was_read), losses_.end());
        for (Loss& loss : losses_) loss.from = std::max(loss.from, read);
    }

    void find_marker_losses(const Prompt& prompt, const Lookup& found) {
        // Each entry that could not be read accounts for the tokens past the one before it.
        Tokens cached = found.read;
        for (auto entry = found.unreadable.rbegin(); entry != found.unreadable.rend(); ++entry) {
            lose(Cause(entry->cause), cached, entry->end);
            cached = entry->end;
        }

        // Beyond the deepest entry, what was sent before was never cached.
        Node shared = prompt.at(prompt.covered_by(sent_));
        while (shared.depth && !prompt.tree.markable(shared)) shared = prompt.tree.parent(shared);
        Tokens too_short = cached;
        for (const auto& point : prompt.ignored)
            if (point.node.depth <= shared.depth) too_short = std::max(too_short, point.end);
        lose(kBelowMinimum, cached, too_short);
        // Under the minimum, a marker would not have helped.
        if (prompt.end(shared) >= prompt.rules.minimum_tokens) lose(kNoMarker, too_short, prompt.end(shared));
    }

    void find_prefix_losses(const Prompt& prompt, const Lookup& found, Micros now) {
        const int32_t sent_depth = prompt.covered_by(sent_);
        const Tokens sent = prompt.end(prompt.at(sent_depth));
        if (prompt.counted.empty() || sent < prompt.rules.minimum_tokens) lose(kBelowMinimum, 0, sent);

        const Tokens live = prefix_hit(prompt, found.live_depth);
        Tokens unexpired = live;
        if (provider_evicts_) {
            unexpired = prefix_hit(prompt, unevicted_.live_depth(prompt.path, now));
            hold_marked(unevicted_, prompt, now);
        }
        lose(kRace, found.read, live);
        lose(kEvicted, live, unexpired);
        lose(kExpired, unexpired, prefix_hit(prompt, sent_depth));
    }

    void name_largest_loss(const Prompt& prompt, Outcome& outcome) const {
        if (losses_.empty()) {
            // It is said on first sight too, when nothing has been lost yet.
            const Tokens last_counted = prompt.counted.empty() ? -1 : prompt.counted.back().end;
            const bool is_too_short = !prompt.ignored.empty() && prompt.ignored.back().end > last_counted;
            if (is_too_short && (last_counted >= 0 || !outcome.cached())) outcome.cause = kBelowMinimum;
            return;
        }
        std::array<Tokens, kCauseCount> lost{};
        for (const Loss& loss : losses_) lost[loss.cause] += loss.to - loss.from;
        const auto cause = Cause(std::max_element(lost.begin(), lost.end()) - lost.begin());
        Written written;
        for (const Loss& loss : losses_) {
            if (loss.cause != cause) continue;
            const Written part = outcome.paid_for(prompt, loss.from, loss.to);
            written.short_tokens += part.short_tokens;
            written.long_tokens += part.long_tokens;
        }
        outcome.set_loss(cause, lost[cause], written);
    }

    const bool provider_evicts_;
    KvStore unevicted_;        // the same traffic with no eviction, to tell `evicted` from `expired`
    PerStrand<int32_t> sent_;  // the depth that requests have reached
    std::vector<Loss> losses_;
};

// Makes a change the cause of a miss if it lost more than any other did. It loses what the predecessor had cached
// past the place where the two differ, as far as this request caches too.
//
// This follows the replay, since the predecessor can be in another cache, which may be replayed elsewhere.
inline void blame_change(const Change& change, const Prompt& prompt, const Outcome& predecessor, Outcome& outcome) {
    if (prompt.counted.empty()) return;
    const Tokens from = std::max<Tokens>(change.from_token, outcome.read);
    const Tokens to = std::min({change.until_token, predecessor.cached(), prompt.counted.back().end});
    if (to - from <= outcome.lost) return;
    outcome.set_loss(Cause(change.cause), to - from, outcome.paid_for(prompt, from, to));
}

}  // namespace sim
