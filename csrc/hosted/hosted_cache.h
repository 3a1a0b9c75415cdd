// A provider's prompt cache. docs/cache-rules.md states the rules that this file applies.
//
// It has no clock of its own: the replay calls `admit` when a request arrives and `publish` when its
// entries become readable. Expiry is a comparison made at lookup, so it needs no event.
#pragma once

#include <array>
#include <map>

#include "tree/changes.h"
#include "hosted/kv_store.h"

namespace sim {

struct Rules {
    Tokens minimum;
    Tokens step;  // a prefix hit is rounded down to a multiple of this
    Micros short_ttl, long_ttl;
    int32_t lookback;
    bool minimum_per_block;
};

struct Marker {
    int32_t depth;
    bool is_long;
};

struct Request {
    Node tip;
    Tokens prompt_tokens;
    Tokens warm_tokens;  // cached before the log began
    // A read is believed up to `sure_tokens`, not from there to `gain_from`, and beyond by the share `survival`.
    Tokens sure_tokens, gain_from;
    double survival;
    int64_t first_marker;
    int32_t marker_count;
    int32_t rules;
    bool by_prefix;  // any live prefix hits; the markers only say what is written, and for how long
    bool refused;
};

struct Outcome {
    Tokens read, written_short, written_long;
    Tokens lost, lost_short, lost_long;  // what the cause cost, and how much of that went into each write
    uint8_t cause;
};

class HostedCache {
public:
    HostedCache(const PrefixTree& tree, std::vector<Rules> rules, const Request* requests, const Marker* markers,
                std::vector<Change> changes, Outcome* outcomes, Tokens capacity)
        : tree_(tree),
          rules_(std::move(rules)),
          requests_(requests),
          markers_(markers),
          changes_(std::move(changes)),
          outcomes_(outcomes),
          store_(tree, capacity),
          unlimited_(tree, kUnlimited),
          sent_(tree.size()),
          writers_(tree.size(), -1),
          readable_(tree.size()) {}

    // Serves a request, records its outcome, and returns the tokens that it read.
    Tokens admit(size_t index, Micros now) {
        load(index);
        Outcome& outcome = outcomes_[index] = {};
        if (request_->refused) {
            outcome.cause = kRejected;
            outcome.lost = request_->prompt_tokens;
            return 0;
        }
        losses_.clear();
        if (request_->warm_tokens && !counted_.empty()) warm(now);
        outcome.read = believed(request_->by_prefix ? serve_prefix(now) : serve_markers(now));
        lose_to_change(index, outcome.read);
        bill(outcome);
        for (const Run& run : path_) sent_[run.strand] = std::max(sent_[run.strand], run.to);
        store_.make_room(now, [&](Run run) { forget(run); });
        return outcome.read;
    }

    // The request whose write this one would race for at least the minimum, or -1.
    int32_t racing(size_t index, Micros now) {
        load(index);
        if (request_->refused || counted_.empty()) return -1;
        if (request_->by_prefix) {
            const int32_t live = store_.live_depth(path_, now), readable = std::min(covered(readable_), live);
            if (usable(live) - usable(readable) < std::max<Tokens>(rules().minimum, 1)) return -1;
            return writers_.at(at(readable + 1).strand);
        }
        losses_.clear();
        const Tokens read = end(find_hit(now).second);
        return raced_.second >= 0 && raced_.first - read >= rules().minimum ? raced_.second : -1;
    }

    // Makes what a request wrote readable.
    void publish(size_t index) {
        load(index);
        if (counted_.empty()) return;
        if (request_->by_prefix) return publish_prefix(counted_.back().node.depth);
        for (const Mark& mark : counted_) entries_.at(key(mark.node)).readable = true;
    }

private:
    struct Entry {
        Micros expires;
        bool is_long, readable, evicted;
        int32_t writer = -1;
    };
    struct Mark {
        Node node;
        Tokens end;
        bool is_long;
    };
    // Tokens [from, to) were sent before and not read.
    struct Loss {
        Cause cause;
        Tokens from, to;
    };

    static int64_t key(Node at) { return int64_t{at.strand} << 32 | at.depth; }
    Node at(int32_t depth) const { return tree_.ancestor(request_->tip, depth); }
    Micros ttl(bool is_long) const { return is_long ? rules().long_ttl : rules().short_ttl; }
    const Rules& rules() const { return rules_[request_->rules]; }

    // A prefix keeps the size that it was first seen with, which can exceed a later request's total.
    Tokens end(Node node) const { return std::min(tree_.end(node), request_->prompt_tokens); }

    // Selects a request, and sorts its markers into those that reach the minimum and those that do not.
    void load(size_t index) {
        request_ = &requests_[index];
        index_ = int32_t(index), raced_ = {0, -1};
        tree_.path(request_->tip, path_);
        counted_.clear();
        ignored_.clear();
        for (int32_t i = 0; i < request_->marker_count; ++i) {
            const Marker& marker = markers_[request_->first_marker + i];
            const Node node = at(marker.depth);
            // Some hash traces leave out a prompt's last, short block.
            const bool whole = tree_.block_tokens(node) && node.depth == request_->tip.depth;
            const Mark mark{node, whole ? request_->prompt_tokens : end(node), marker.is_long};
            const Tokens from = rules().minimum_per_block && !counted_.empty() ? counted_.back().end : 0;
            (mark.end - from >= rules().minimum ? counted_ : ignored_).push_back(mark);
        }
    }

    // How deep the request's path is covered, given a depth for each strand.
    int32_t covered(const std::vector<int32_t>& depths) const {
        int32_t depth = 0;
        for (const Run& run : path_) {
            depth = std::clamp(depths[run.strand], run.from, run.to);
            if (depth < run.to) break;
        }
        return depth;
    }

    void lose(Cause cause, Tokens from, Tokens to) {
        if (to > from) losses_.push_back({cause, from, to});
    }

    // What the log knows

    // Caches the prefix whose size is nearest to `warm_tokens`.
    void warm(Micros now) {
        const auto distance = [&](Node node) { return std::abs(end(node) - request_->warm_tokens); };
        Node best = counted_.back().node;
        for (Node node = best; node.depth; node = tree_.parent(node))
            if (markable(node) && distance(node) < distance(best)) best = node;
        const bool is_long = marker_from(best.depth)->is_long;
        if (!request_->by_prefix) return renew(entries_[key(best)] = {now, is_long, true, false}, best, now);
        hold(best, now + ttl(is_long));
        publish_prefix(best.depth);
    }

    Tokens believed(Tokens read) {
        const Tokens gained = std::max<Tokens>(read - request_->gain_from, 0);
        const Tokens kept = std::min(read, request_->sure_tokens) + std::llround(double(gained) * request_->survival);
        lose(kUnexplained, kept, read);
        return kept;
    }

    // What its predecessor had cached past the place where the two differ, as far as this request caches too.
    void lose_to_change(size_t index, Tokens read) {
        const auto before = [&](const Change& change) { return size_t(change.request) < index; };
        const auto change = std::partition_point(changes_.begin(), changes_.end(), before);
        if (change == changes_.end() || size_t(change->request) != index || counted_.empty()) return;
        const Outcome& theirs = outcomes_[change->predecessor];
        const Tokens cached = theirs.read + theirs.written_short + theirs.written_long;
        lose(Cause(change->cause), std::max(change->from, read),
             std::min({change->until, cached, counted_.back().end}));
    }

    // Markers

    bool markable(Node node) const { return tree_.block_tokens(node) || tree_.content(node).flags & kMarkable; }

    std::vector<Mark>::const_iterator marker_from(int32_t depth) const {
        return std::find_if(counted_.begin(), counted_.end(), [&](const Mark& m) { return m.node.depth >= depth; });
    }

    // Why this request cannot read an entry on its path, or kNone if it can.
    Cause obstacle(const Entry& entry, Node node, Micros now) const {
        auto next = marker_from(node.depth);
        if (next == counted_.end()) return unmarked(node.depth);
        if (entry.expires <= now) return kExpired;
        if (entry.evicted) return kEvicted;
        if (tree_.position(next->node) - tree_.position(node) >= rules().lookback) return kLookback;
        if (!entry.readable) return kRace;
        for (; !entry.is_long && next != counted_.end(); ++next)
            if (next->is_long && next->node.depth > node.depth) return kLongerTtl;
        return kNone;
    }

    Cause unmarked(int32_t depth) const {
        return !ignored_.empty() && ignored_.back().node.depth >= depth ? kBelowMinimum : kNoMarker;
    }

    // Walks the path's entries from the tail, noting what each unusable one costs. Returns the hit, if any.
    std::pair<Entry*, Node> find_hit(Micros now) {
        for (auto run = path_.rbegin(); run != path_.rend(); ++run) {
            auto it = entries_.upper_bound(key({run->strand, run->to}));
            while (it != entries_.begin() && (--it)->first > key({run->strand, run->from})) {
                const Node node{run->strand, static_cast<int32_t>(it->first & 0xffffffff)};
                if (!losses_.empty()) losses_.back().from = end(node);
                const Cause cause = obstacle(it->second, node, now);
                if (cause == kNone) return {&it->second, node};
                if (cause == kRace && raced_.second < 0) raced_ = {end(node), it->second.writer};
                losses_.push_back({cause, 0, end(node)});
            }
        }
        return {nullptr, at(0)};
    }

    // Notes what was sent before beyond `from`, the end of the deepest entry, and so was never cached.
    void lose_unwritten(Tokens from) {
        Node shared = at(covered(sent_));
        while (shared.depth && !markable(shared)) shared = tree_.parent(shared);
        Tokens too_short = from;
        for (const Mark& mark : ignored_)
            if (mark.node.depth <= shared.depth) too_short = std::max(too_short, mark.end);
        lose(kBelowMinimum, from, too_short);
        // Under the minimum, a marker would not have helped.
        if (end(shared) >= rules().minimum) lose(kNoMarker, too_short, end(shared));
    }

    Tokens serve_markers(Micros now) {
        auto [hit, node] = find_hit(now);
        lose_unwritten(losses_.empty() ? end(node) : losses_.front().to);
        if (hit) renew(*hit, node, now);
        for (auto mark = counted_.rbegin(); mark != counted_.rend(); ++mark) {
            Entry& entry = entries_.try_emplace(key(mark->node), Entry{now, false, false, false}).first->second;
            if (entry.expires <= now || entry.evicted) entry = {now, mark->is_long, false, false, index_};
            else if (mark->node.depth > node.depth) entry.is_long |= mark->is_long;  // it paid for that TTL
            renew(entry, mark->node, now);
        }
        return end(node);
    }

    void renew(Entry& entry, Node node, Micros now) {
        entry.expires = now + ttl(entry.is_long);
        if (store_.limited()) store_.touch(node, entry.expires);
    }

    void forget(Run run) {
        auto last = entries_.upper_bound(key({run.strand, run.to}));
        for (auto it = entries_.upper_bound(key({run.strand, run.from})); it != last; ++it) it->second.evicted = true;
    }

    // Longest prefix

    Tokens serve_prefix(Micros now) {
        const int32_t sent = covered(sent_);
        if (counted_.empty() || end(at(sent)) < rules().minimum) lose(kBelowMinimum, 0, end(at(sent)));
        if (counted_.empty()) return 0;

        const int32_t live = store_.live_depth(path_, now);
        const int32_t unexpired = store_.limited() ? unlimited_.live_depth(path_, now) : live;
        // Where the path stops being live, whatever is deeper on that strand or after it has gone too.
        for (const Run& run : path_) {
            if (live >= run.to) continue;
            readable_[run.strand] = std::min(readable_[run.strand], std::max(live, run.from));
            writers_[run.strand] = index_;
        }

        const Tokens read = usable(covered(readable_));
        lose(kRace, read, usable(live));
        lose(kEvicted, usable(live), usable(unexpired));
        lose(kExpired, usable(unexpired), usable(sent));
        for (auto mark = counted_.rbegin(); mark != counted_.rend(); ++mark) hold(mark->node, now + ttl(mark->is_long));
        return read;
    }

    Tokens usable(int32_t depth) const {
        const Tokens tokens = end(at(std::min(depth, counted_.back().node.depth)));
        const Tokens stepped = tokens - tokens % rules().step;
        return stepped >= rules().minimum ? stepped : 0;
    }

    void hold(Node node, Micros expires) {
        store_.touch(node, expires);
        if (store_.limited()) unlimited_.touch(node, expires);
    }

    void publish_prefix(int32_t depth) {
        for (const Run& run : path_) readable_[run.strand] = std::max(readable_[run.strand], std::min(run.to, depth));
    }

    // Counters

    // Tokens of [from, to) that are written, at the short TTL and at the long one.
    std::array<Tokens, 2> written(Tokens from, Tokens to) const {
        std::array<Tokens, 2> tokens{};
        for (const Mark& mark : counted_) {
            const Tokens stop = std::min(mark.end, to);
            if (stop > from) tokens[mark.is_long] += stop - from, from = stop;
        }
        return tokens;
    }

    void bill(Outcome& outcome) const {
        const auto all = written(outcome.read, request_->prompt_tokens);
        outcome.written_short = all[0], outcome.written_long = all[1];

        std::array<Tokens, kCauseCount> lost{};
        for (const Loss& loss : losses_) lost[loss.cause] += loss.to - loss.from;
        outcome.cause = static_cast<uint8_t>(std::max_element(lost.begin(), lost.end()) - lost.begin());
        outcome.lost = lost[outcome.cause];
        if (!outcome.lost && !ignored_.empty() && (counted_.empty() || ignored_.back().end > counted_.back().end))
            outcome.cause = kBelowMinimum;
        for (const Loss& loss : losses_) {
            if (loss.cause != outcome.cause) continue;
            const auto part = written(loss.from, loss.to);
            outcome.lost_short += part[0], outcome.lost_long += part[1];
        }
    }

    const PrefixTree& tree_;
    const std::vector<Rules> rules_;
    const Request* requests_;
    const Marker* markers_;
    const std::vector<Change> changes_;  // in order of request
    Outcome* outcomes_;

    KvStore store_;
    KvStore unlimited_;                 // the same traffic with no eviction, to tell `evicted` from `expired`
    std::map<int64_t, Entry> entries_;  // kept after they lapse, to say why a request missed
    std::vector<int32_t> sent_;         // per strand, the depth that requests have reached
    std::vector<int32_t> writers_;      // per strand, the last request to write past what was live
    std::vector<int32_t> readable_;     // per strand, the depth that is past its first token

    // The request in hand.
    const Request* request_ = nullptr;
    int32_t index_ = 0;
    std::pair<Tokens, int32_t> raced_;  // the end and the writer of the deepest entry that is still being written
    std::vector<Run> path_;
    std::vector<Mark> counted_, ignored_;
    std::vector<Loss> losses_;
};

}  // namespace sim
