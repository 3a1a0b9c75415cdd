// Finds drift: where a request differs from its predecessor inside the part that the predecessor had marked.
//
// With a session, the predecessor is its previous request. Where there is none, the blocks that are new at
// their place vote for the recent requests that have them, or their like, somewhere else.
#pragma once

#include <map>
#include <optional>
#include <unordered_map>
#include <utility>

#include "tree/causes.h"
#include "tree/latest.h"
#include "tree/sketch.h"

namespace sim {

struct Sent {
    Node tip;
    Micros time;
    int32_t marked;  // the depth of its last marker
    int32_t session, route, scope, turn_of;
    bool inferred;
};

struct Change {
    int32_t request, predecessor;
    int32_t depth, predecessor_depth;  // of the first block that differs, in each
    Tokens from, until;                // the tokens that it can have cost
    uint8_t cause;
    bool new_question;  // only the last message differs
};

class ChangeFinder {
public:
    ChangeFinder(const PrefixTree& tree, const Sent* sent, size_t count)
        : tree_(tree), sent_(sent), continued_(count), latest_(tree) {}

    // Takes requests in order of arrival.
    std::optional<Change> add(int32_t request) {
        const Sent& now = sent_[request];
        if (!now.marked || (now.session < 0 && !comparable(now))) return {};
        // Extending the tip of a thread is growth, even if other threads of the session came in between.
        const bool grows = now.turn_of >= 0 && !continued_[now.turn_of];
        if (now.turn_of >= 0) continued_[now.turn_of] = true;
        const auto [last, is_first] = last_.try_emplace({now.session, now.route, now.scope}, request);
        const int32_t previous = is_first ? -1 : std::exchange(last->second, request);

        std::optional<Change> found;
        if (now.session >= 0 && previous >= 0 && !grows) found = compare(request, previous);
        if (comparable(now)) {
            tree_.path(now.tip, path_);
            const Node reached = latest_.reached(path_);
            if ((now.session < 0 || previous < 0) && !grows && reached.depth < now.marked)
                found = search(request, reached, previous);
            for (Node at = now.tip; at.depth > reached.depth; at = tree_.parent(at))
                each_key(at, [&](uint64_t key) { places_[key] = at; });
            latest_.add(request, path_);
        }
        return found;
    }

private:
    static constexpr Micros kRecent = 3'600'000'000;
    static constexpr size_t kMostVotedFor = 3;
    static constexpr uint8_t kTools = 0, kMessages = 2;

    bool comparable(const Sent& sent) const { return !sent.inferred && !tree_.block_tokens(sent.tip); }
    Tokens tokens(Node at) const { return tree_.end(at) - tree_.end(tree_.parent(at)); }
    Node root(Node at) const { return tree_.ancestor(at, 0); }

    // Its id, and the four quarters of its sketch, one of which a like block is almost sure to share.
    template <class Callback>
    void each_key(Node at, Callback use) const {
        if (tree_.content(at).kind == kParameters) return;
        use(tree_.id(at));
        for (uint64_t sketch = tree_.content(at).sketch, band = 0; sketch && band < 4; ++band)
            use((sketch >> 16 * band & 0xffff) | band << 16);
    }

    bool same_or_alike(Node a, Node b) const {
        return tree_.id(a) == tree_.id(b) || alike(tree_.content(a).sketch, tree_.content(b).sketch);
    }

    int32_t common_depth(Node a, Node b) const {
        while (a.strand != b.strand) {
            Node& later = a.strand > b.strand ? a : b;  // a strand is newer than its parent
            later = tree_.fork(later);
        }
        return std::min(a.depth, b.depth);
    }

    std::optional<Change> compare(int32_t request, int32_t predecessor) const {
        const Sent &now = sent_[request], &before = sent_[predecessor];
        if (root(now.tip).strand != root(before.tip).strand) return across_models(request, predecessor);
        const int32_t depth = common_depth(now.tip, before.tip) + 1;
        // Counters do not show where a prompt changed, and a last hash can differ just by having been short.
        if (now.inferred || before.inferred || depth > now.marked || depth > before.marked) return {};
        const Node ours = tree_.ancestor(now.tip, depth), theirs = tree_.ancestor(before.tip, depth);
        Change change{request,   predecessor,      depth, depth, tree_.end(tree_.parent(ours)),
                      INT64_MAX, kMessagesChanged, false};
        if (tree_.block_tokens(ours)) return depth < before.tip.depth ? std::optional{change} : std::nullopt;

        const auto &a = tree_.content(ours), &b = tree_.content(theirs);
        const uint8_t tier = std::min(a.tier, b.tier);
        const bool hidden = (a.tier == tier && a.kind == kParameters) || (b.tier == tier && b.kind == kParameters);
        change.cause = tier == kTools     ? kToolsChanged
                       : hidden           ? kParamsChanged
                       : tier < kMessages ? kSystemChanged
                                          : kMessagesChanged;
        change.new_question = change.cause == kMessagesChanged && tree_.position(ours) == tree_.position(now.tip);
        return change;
    }

    std::optional<Change> across_models(int32_t request, int32_t predecessor) const {
        const Sent &now = sent_[request], &before = sent_[predecessor];
        Change change{request, predecessor, 1, 1, 0, 0, kModelChanged, false};
        if (now.inferred && before.inferred) {
            // A much smaller call is a helper's, not the conversation carried on.
            if (5 * tree_.end(now.tip) >= 4 * tree_.end(before.tip)) change.until = INT64_MAX;
        } else if (now.inferred == before.inferred && tree_.block_tokens(now.tip) == tree_.block_tokens(before.tip)) {
            // The hidden blocks differ from model to model.
            const auto next = [&](Node tip, int32_t depth) {
                while (++depth <= tip.depth && !tree_.block_tokens(tip) &&
                       tree_.content(tree_.ancestor(tip, depth)).kind == kParameters) {
                }
                return depth;
            };
            for (int32_t a = 0, b = 0;
                 (a = next(now.tip, a)) <= now.tip.depth && (b = next(before.tip, b)) <= before.marked;) {
                if (tree_.id(tree_.ancestor(now.tip, a)) != tree_.id(tree_.ancestor(before.tip, b))) break;
                change.until = tree_.end(tree_.ancestor(now.tip, a));
                change.depth = a, change.predecessor_depth = b;
            }
        }
        return change.until ? std::optional{change} : std::nullopt;
    }

    std::optional<Change> search(int32_t request, Node reached, int32_t previous) const {
        const Sent& now = sent_[request];
        std::map<int32_t, Tokens> votes;
        for (Node at = now.tip; at.depth > reached.depth; at = tree_.parent(at)) {
            each_key(at, [&](uint64_t key) {
                const auto place = places_.find(key);
                if (place != places_.end() && same_or_alike(at, place->second))
                    votes[latest_.through(place->second)] += tokens(at);
            });
        }
        std::vector<std::pair<Tokens, int32_t>> ranked;
        for (const auto& [candidate, weight] : votes) ranked.push_back({weight, candidate});
        if (ranked.empty()) return {};  // all that is new here is new anywhere
        std::sort(ranked.rbegin(), ranked.rend());
        ranked.resize(std::min(ranked.size(), kMostVotedFor));
        ranked.insert(ranked.end(), {{0, latest_.through(reached)}, {0, previous}});

        std::optional<Change> best;
        std::tuple<Tokens, int32_t> most{0, 0};
        for (const auto& [weight, candidate] : ranked) {
            if (candidate < 0 || now.time - sent_[candidate].time > kRecent || sent_[candidate].scope != now.scope)
                continue;
            const auto change = compare(request, candidate);
            if (!change || change->new_question) continue;
            if (const std::tuple shared{shared_tokens(*change, reached), candidate};
                std::get<0>(shared) && shared > most)
                best = change, most = shared;
        }
        return best;
    }

    // What two requests have in common, or 0 if that is too little for one to be a version of the other.
    Tokens shared_tokens(const Change& change, Node reached) const {
        const Sent &now = sent_[change.request], &before = sent_[change.predecessor];
        if (change.cause == kModelChanged) return change.predecessor_depth == before.marked ? change.until : 0;
        std::unordered_map<uint64_t, Node> theirs;
        for (Node at = before.tip; at.depth >= change.depth; at = tree_.parent(at))
            each_key(at, [&](uint64_t key) { theirs[key] = at; });

        // A change to the tools or the system prompt is judged by those alone, however long the messages are.
        const bool in_head = change.cause == kToolsChanged || change.cause == kSystemChanged;
        Tokens again = 0, judged = 0, judged_again = 0;
        for (Node at = tree_.ancestor(now.tip, now.marked); at.depth >= change.depth; at = tree_.parent(at)) {
            if (tree_.content(at).kind == kParameters) continue;
            bool found = false;
            each_key(at, [&](uint64_t key) { found |= theirs.count(key) && same_or_alike(at, theirs.at(key)); });
            again += found * tokens(at);
            if (!in_head || tree_.content(at).tier < kMessages)
                judged += tokens(at), judged_again += found * tokens(at);
        }
        const Tokens all = tree_.end(tree_.ancestor(now.tip, now.marked)) - change.from;
        const bool mostly = 2 * again >= all || (judged && 2 * judged_again >= judged);
        // If another request shares a longer prefix, a few common words do not make this one the predecessor.
        return mostly && again > (change.depth <= reached.depth ? 1024 : 0) ? change.from + again : 0;
    }

    const PrefixTree& tree_;
    const Sent* sent_;
    std::vector<bool> continued_;
    std::map<std::tuple<int32_t, int32_t, int32_t>, int32_t> last_;  // by session, route and scope
    Latest latest_;
    std::unordered_map<uint64_t, Node> places_;  // by each key of a block, where it last was new
    std::vector<Run> path_;
};

}  // namespace sim
