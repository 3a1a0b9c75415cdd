// Finds turns: requests that extend an earlier request's whole prompt with the reply to it.
#pragma once

#include <map>
#include <numeric>

#include "tree/requests.h"

namespace sim {

// The prompts of some requests, by the node where each ends.
class PromptEnds {
public:
    explicit PromptEnds(const PrefixTree& tree) : tree_(tree) {}

    void clear() { latest_.clear(); }
    void add(int32_t request, Node end) { latest_[end.key()] = request; }

    // The latest request with the longest prompt that `tip` extends, among those that `continues` accepts.
    template <class Test>
    int32_t extended_by(Node tip, Test continues) {
        tree_.path(tip, path_);
        for (auto run = path_.rbegin(); run != path_.rend(); ++run) {
            const int64_t start = Node{run->strand, 0}.key();
            auto found = latest_.upper_bound(start + std::min(run->to, tip.depth - 1));
            while (found != latest_.begin() && (--found)->first > start)
                if (continues(int32_t(found->first - start))) return found->second;
        }
        return kUnknown;
    }

private:
    const PrefixTree& tree_;
    std::map<int64_t, int32_t> latest_;
    std::vector<Run> path_;
};

// The served requests that have a session, one session after another, each in order of arrival.
inline std::vector<int32_t> by_session(const Requests& requests) {
    const auto counts = [&](int32_t i) { return requests.session[i] != kUnknown && !requests.refusal[i]; };
    std::vector<int32_t> starts(2);
    for (int32_t i = 0; i < requests.count; ++i) {
        if (!counts(i)) continue;
        starts.resize(std::max(starts.size(), size_t(requests.session[i]) + 2));
        ++starts[requests.session[i] + 1];
    }
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    std::vector<int32_t> order(starts.back());
    for (int32_t i = 0; i < requests.count; ++i)
        if (counts(i)) order[starts[requests.session[i]]++] = i;
    return order;
}

// For each request, the one that it continues, or kUnknown.
inline std::vector<int32_t> find_turns(const PrefixTree& tree, const Requests& requests) {
    std::vector<int32_t> turn_of(requests.count, kUnknown);
    PromptEnds ends(tree);

    // Within a session, any longer prompt is a turn. Taking one session at a time keeps few prompts in memory.
    int32_t session = kUnknown;
    for (const int32_t i : by_session(requests)) {
        if (requests.session[i] != session) ends.clear();
        session = requests.session[i];
        Node end = requests.tip[i];
        turn_of[i] = ends.extended_by(end, [](int32_t) { return true; });
        // A short last block hashes differently once the reply fills it.
        if (const int32_t each = tree.block_tokens(end))
            end = tree.ancestor(end, std::min(end.depth, requests.prompt_tokens[i] / each));
        ends.add(i, end);
    }

    // Otherwise the next block must be a reply, which neither bare hashes nor counters show.
    ends.clear();
    for (int32_t i = 0; i < requests.count; ++i) {
        const Node tip = requests.tip[i];
        if (requests.refusal[i] || requests.inferred[i] || tree.block_tokens(tip)) continue;
        const auto reply_follows = [&](int32_t depth) {
            return tree.content(tree.ancestor(tip, depth + 1)).flags & kReply;
        };
        if (turn_of[i] == kUnknown) turn_of[i] = ends.extended_by(tip, reply_follows);
        ends.add(i, tip);
    }
    return turn_of;
}

}  // namespace sim
