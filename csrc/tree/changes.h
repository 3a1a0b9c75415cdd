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
#include "tree/requests.h"
#include "tree/sent_prompts.h"
#include "tree/sketch.h"

namespace sim {

struct Change {
    int32_t request, predecessor;
    int32_t depth, predecessor_depth;  // of the first block that differs, in each
    Tokens from_token, until_token;    // what it can have cost
    uint8_t cause;
    bool new_question;  // only the last message differs
};

class ChangeFinder {
public:
    // Requests of one model have one `placement` unless a gateway or a cache key sends them to different caches.
    ChangeFinder(const PrefixTree& tree, const Requests& requests, Column<int32_t> turn_of, Column<int32_t> placement)
        : tree_(tree), requests_(requests), turn_of_(turn_of), placement_(placement), continued_(requests.count) {}

    // Takes requests in order of arrival.
    std::optional<Change> add(int32_t request) {
        const bool has_session = requests_.session[request] != kUnknown;
        if (!marked(request) || !(has_session || has_content(request))) return {};
        const bool grows = is_first_to_continue(request);
        const int32_t previous = swap_previous(request);
        const bool follows_session = has_session && previous != kUnknown;

        std::optional<Change> found;
        if (follows_session && (!grows || is_routed_apart(request, previous))) found = compare(request, previous);
        if (has_content(request)) {
            tree_.path(tip(request), path_);
            const Node shared = sent_.longest_shared(path_);
            if (!follows_session && !grows && shared.depth < marked(request)) found = search(request, shared, previous);
            for (Node at = tip(request); at.depth > shared.depth; at = tree_.parent(at))
                each_key(at, [&](uint64_t key) { places_[key] = at; });
            sent_.add(request, path_);
        }
        return found;
    }

private:
    static constexpr Micros kRecent = 3'600'000'000;
    static constexpr size_t kMostVotedFor = 3;
    static constexpr Tokens kMoreThanChance = 1024;
    static constexpr Tokens kEverything = INT64_MAX;

    Node tip(int32_t request) const { return requests_.tip[request]; }
    bool has_content(int32_t request) const {
        return !requests_.inferred[request] && !tree_.block_tokens(tip(request));
    }

    // The depth of its last marker. A refused request marks nothing.
    int32_t marked(int32_t request) const {
        return requests_.refusal[request] ? 0 : requests_.markers(request).last_depth();
    }

    bool is_routed_apart(int32_t a, int32_t b) const {
        return placement_[a] != placement_[b] && requests_.model[a] == requests_.model[b];
    }

    // Extending the tip of a thread is growth, even if other threads of the session came in between.
    bool is_first_to_continue(int32_t request) {
        const int32_t earlier = turn_of_[request];
        if (earlier == kUnknown || continued_[earlier]) return false;
        continued_[earlier] = true;
        return true;
    }

    // Makes this request the last of its session, route and scope, and returns the one that was.
    int32_t swap_previous(int32_t request) {
        const std::tuple key{requests_.session[request], requests_.route[request], requests_.scope[request]};
        return std::exchange(last_.try_emplace(key, kUnknown).first->second, request);
    }

    // Its id, and the four quarters of its sketch, one of which a like block is almost sure to share.
    template <class Callback>
    void each_key(Node at, Callback use) const {
        if (tree_.content(at).kind == kParameters) return;
        use(tree_.id(at));
        if (const uint64_t sketch = tree_.content(at).sketch)
            for (uint64_t quarter = 0; quarter < 4; ++quarter) use((sketch >> 16 * quarter & 0xffff) | quarter << 16);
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

    static Cause cause_of(const PrefixTree::Content& a, const PrefixTree::Content& b) {
        const uint8_t tier = std::min(a.tier, b.tier);
        if (tier == kTools) return kToolsChanged;
        if ((a.tier == tier && a.kind == kParameters) || (b.tier == tier && b.kind == kParameters))
            return kParamsChanged;
        return tier == kSystem ? kSystemChanged : kMessagesChanged;
    }

    std::optional<Change> compare(int32_t request, int32_t predecessor) const {
        const Node now = tip(request), before = tip(predecessor);
        if (tree_.root(now).strand != tree_.root(before).strand) return across_caches(request, predecessor);
        // Counters do not show where a prompt changed.
        if (requests_.inferred[request] || requests_.inferred[predecessor]) return {};
        const int32_t depth = common_depth(now, before) + 1;
        if (depth > marked(request) || depth > marked(predecessor)) return {};
        // A last hash can differ just by having been short.
        if (tree_.block_tokens(now) && depth == before.depth) return {};

        const Node ours = tree_.ancestor(now, depth), theirs = tree_.ancestor(before, depth);
        const Tokens from = tree_.end(tree_.parent(ours));
        Change change{request, predecessor, depth, depth, from, kEverything, kMessagesChanged, false};
        if (tree_.block_tokens(now)) return change;
        change.cause = cause_of(tree_.content(ours), tree_.content(theirs));
        change.new_question = change.cause == kMessagesChanged && tree_.position(ours) == tree_.position(now);
        return change;
    }

    // The depth of the first block after `depth` that is not hidden. Hidden blocks differ from model to model.
    int32_t next_visible(Node tip, int32_t depth) const {
        const auto hidden = [&] { return tree_.content(tree_.ancestor(tip, depth)).kind == kParameters; };
        ++depth;
        while (depth <= tip.depth && !tree_.block_tokens(tip) && hidden()) ++depth;
        return depth;
    }

    std::optional<Change> across_caches(int32_t request, int32_t predecessor) const {
        const Node now = tip(request), before = tip(predecessor);
        if (requests_.inferred[request] != requests_.inferred[predecessor]) return {};
        Change change{request, predecessor, 1, 1, 0, 0, kModelChanged, false};
        if (is_routed_apart(request, predecessor)) change.cause = kRoutedAway;
        if (requests_.inferred[request]) {
            // A much smaller call is a helper's, not the conversation carried on.
            if (5 * tree_.end(now) >= 4 * tree_.end(before)) change.until_token = kEverything;
        } else if (tree_.block_tokens(now) == tree_.block_tokens(before)) {
            int32_t ours = next_visible(now, 0), theirs = next_visible(before, 0);
            while (ours <= now.depth && theirs <= marked(predecessor) &&
                   tree_.id(tree_.ancestor(now, ours)) == tree_.id(tree_.ancestor(before, theirs))) {
                change.until_token = tree_.end(tree_.ancestor(now, ours));
                change.depth = ours;
                change.predecessor_depth = theirs;
                ours = next_visible(now, ours);
                theirs = next_visible(before, theirs);
            }
        }
        if (!change.until_token) return {};
        return change;
    }

    // The requests that hold most of what is new at its place in this one, past the prefix that was `shared`.
    std::vector<int32_t> most_voted_for(int32_t request, Node shared) const {
        std::map<int32_t, Tokens> votes;
        for (Node at = tip(request); at.depth > shared.depth; at = tree_.parent(at)) {
            each_key(at, [&](uint64_t key) {
                const auto place = places_.find(key);
                if (place != places_.end() && same_or_alike(at, place->second))
                    votes[sent_.latest_through(place->second)] += tree_.tokens(at);
            });
        }
        std::vector<std::pair<Tokens, int32_t>> ranked;
        for (const auto& [candidate, tokens] : votes) ranked.push_back({tokens, candidate});
        std::sort(ranked.rbegin(), ranked.rend());
        std::vector<int32_t> candidates;
        for (size_t i = 0; i < std::min(ranked.size(), kMostVotedFor); ++i) candidates.push_back(ranked[i].second);
        return candidates;
    }

    // The change from the most similar recent request; of equals, the latest.
    std::optional<Change> search(int32_t request, Node shared, int32_t previous) const {
        std::vector<int32_t> candidates = most_voted_for(request, shared);
        if (candidates.empty()) return {};  // all that is new here is new anywhere
        candidates.insert(candidates.end(), {sent_.latest_through(shared), previous});

        std::optional<Change> best;
        std::pair<Tokens, int32_t> best_rank{0, 0};
        for (const int32_t candidate : candidates) {
            if (candidate == kUnknown || requests_.scope[candidate] != requests_.scope[request]) continue;
            if (requests_.time_us[request] - requests_.time_us[candidate] > kRecent) continue;
            const auto change = compare(request, candidate);
            if (!change || change->new_question) continue;
            const std::pair rank{common_tokens(*change, shared), candidate};
            if (rank.first && rank > best_rank) {
                best = change;
                best_rank = rank;
            }
        }
        return best;
    }

    // What two requests have in common, or 0 if that is too little for one to be a version of the other.
    Tokens common_tokens(const Change& change, Node shared) const {
        if (change.cause == kRoutedAway) return change.until_token > kMoreThanChance ? change.until_token : 0;
        if (change.cause == kModelChanged)
            return change.predecessor_depth == marked(change.predecessor) ? change.until_token : 0;
        std::unordered_map<uint64_t, Node> theirs;
        for (Node at = tip(change.predecessor); at.depth >= change.depth; at = tree_.parent(at))
            each_key(at, [&](uint64_t key) { theirs[key] = at; });

        // A change to the tools or the system prompt is judged by those alone, however long the messages are.
        const bool in_head = change.cause == kToolsChanged || change.cause == kSystemChanged;
        const Node last_marked = tree_.ancestor(tip(change.request), marked(change.request));
        Tokens recurring = 0, judged = 0, judged_recurring = 0;
        for (Node at = last_marked; at.depth >= change.depth; at = tree_.parent(at)) {
            if (tree_.content(at).kind == kParameters) continue;
            bool recurs = false;
            each_key(at, [&](uint64_t key) { recurs |= theirs.count(key) && same_or_alike(at, theirs.at(key)); });
            if (recurs) recurring += tree_.tokens(at);
            if (in_head && tree_.content(at).tier == kMessages) continue;
            judged += tree_.tokens(at);
            if (recurs) judged_recurring += tree_.tokens(at);
        }
        const Tokens differing = tree_.end(last_marked) - change.from_token;
        const bool mostly_recurs = 2 * recurring >= differing || (judged && 2 * judged_recurring >= judged);
        // If another request shares a longer prefix, a few common words do not make this one the predecessor.
        const Tokens least = change.depth <= shared.depth ? kMoreThanChance : 0;
        return mostly_recurs && recurring > least ? change.from_token + recurring : 0;
    }

    const PrefixTree& tree_;
    const Requests& requests_;
    const Column<int32_t> turn_of_, placement_;
    std::vector<bool> continued_;
    std::map<std::tuple<int32_t, int32_t, int32_t>, int32_t> last_;  // by session, route and scope
    SentPrompts sent_;
    std::unordered_map<uint64_t, Node> places_;  // by each key of a block, where it last was new
    std::vector<Run> path_;
};

}  // namespace sim
