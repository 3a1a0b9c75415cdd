// Finds turns: requests that extend an earlier request's whole prompt with the reply to it.
#pragma once

#include <map>
#include <tuple>

#include "tree/prefix_tree.h"

namespace sim {

class TurnFinder {
public:
    explicit TurnFinder(const PrefixTree& tree) : tree_(tree) {}

    // Takes requests in order of arrival, and returns the one that this request continues, or -1.
    // A negative `session` is none.
    int32_t add(int32_t request, Node tip, Tokens prompt_tokens, int32_t session) {
        const int32_t each = tree_.block_tokens(tip);
        if (each && session < 0) return -1;  // bare hashes do not show a reply
        tree_.path(tip, path_);
        int32_t found = session >= 0 ? deepest(tip, session) : -1;
        if (found < 0 && !each) found = deepest(tip, kAnySession);

        // A short last block hashes differently once the reply fills it.
        if (each) tip = tree_.ancestor(tip, int32_t(std::min<Tokens>(tip.depth, prompt_tokens / each)));
        if (session >= 0) tips_[{session, tip.strand, tip.depth}] = request;
        if (!each) tips_[{kAnySession, tip.strand, tip.depth}] = request;
        return found;
    }

private:
    static constexpr int32_t kAnySession = -1;

    int32_t deepest(Node tip, int32_t session) const {
        for (auto run = path_.rbegin(); run != path_.rend(); ++run) {
            auto it = tips_.upper_bound({session, run->strand, std::min(run->to, tip.depth - 1)});
            while (it != tips_.begin()) {
                auto [owner, strand, depth] = (--it)->first;
                if (owner != session || strand != run->strand || depth == 0) break;
                if (session != kAnySession) return it->second;
                if (tree_.content(tree_.ancestor(tip, depth + 1)).flags & kReply) return it->second;
            }
        }
        return -1;
    }

    const PrefixTree& tree_;
    std::map<std::tuple<int32_t, int32_t, int32_t>, int32_t> tips_;  // the latest request to end at each node
    std::vector<Run> path_;
};

}  // namespace sim
