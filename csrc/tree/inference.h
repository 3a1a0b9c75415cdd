// Infers prompts for calls that were logged with usage and no body.
//
// What a call read and wrote is the size of its cached prefix. While that grows within a session, each prompt
// is taken to extend the last; when it shrinks, the prompt leaves the old one where its read ended. A
// conversation starts from a head, such as tools and a system prompt, which is known by its size alone.
//
// A later call can reveal a head, or a place where a block must end. So calls are first laid out in tokens, on
// stretches, and only at the end cut into blocks. This gives only the shape of the traffic: whether a call hits
// is left to the replay.
#pragma once

#include <cmath>
#include <functional>
#include <optional>
#include <unordered_map>

#include "tree/requests.h"

namespace sim {

// Counters are kUnknown where the log has none.
struct CountedCall {
    Micros time;
    int32_t session, route;
    uint64_t session_hash;
    int32_t prompt, read, written, written_long;
    bool restarts;  // the conversation was compacted before it
};

// A prompt with up to two markers: a long-lived one at `long_depth`, if that is not 0, and one at its tip.
struct InferredPrompt {
    Node tip;
    int32_t long_depth;
    bool is_long;
    bool opens;  // nothing earlier in its conversation was logged
};

// For the calls of one model in one workspace, in order of time.
class PromptInference {
public:
    // Heads have the same ids in any log, so that logs converted apart share them.
    using HeadId = std::function<uint64_t(int32_t head_size, int32_t block_end)>;

    // The blocks are `token_ratio` times as large as the counters, for a model with another tokenizer.
    PromptInference(int32_t step_tokens, bool reports_writes, double token_ratio, uint64_t seed, size_t calls)
        : step_tokens_(step_tokens), reports_writes_(reports_writes), token_ratio_(token_ratio), seed_(seed) {
        prefixes_.reserve(calls);
    }

    void add(const CountedCall& call) {
        const int32_t read = std::max(call.read, 0), size = cached_size(call);
        Prefix prefix{kUnknown, size, 0, call.session, std::nullopt, false};
        if (size) {
            const Prefix* before = predecessor(call, read);
            prefix.opens = !before;
            prefix.stretch = before ? follow(call, *before, read, size) : open(call, read);
            find_ttls(prefix, call, before);
            remember(prefix, call);
        }
        prefixes_.push_back(prefix);
    }

    // Inserts every prompt below `root`, and hands each to `use` in the order of the calls.
    template <class Callback>
    void finish(PrefixTree& tree, Node root, const HeadId& head_id, Callback use) {
        guess_heads();
        fill_in_ttls();
        find_cuts();
        for (const bool heads : {true, false})  // parents come first
            for (int32_t i = 0; i < int32_t(stretches_.size()); ++i)
                if (stretches_[i].is_head == heads) insert(i, tree, root, head_id);
        for (const Prefix& prefix : prefixes_) {
            const Node tip = prefix.size ? node_at(tree, prefix.stretch, prefix.size) : root;
            const int32_t long_depth = prefix.long_until ? node_at(tree, prefix.stretch, prefix.long_until).depth : 0;
            use(InferredPrompt{tip, long_depth, *prefix.is_long, prefix.opens});
        }
    }

private:
    static constexpr Micros kResumedWithin = 3'600'000'000;

    // Tokens (start, end] of some prompts, which follow `parent` up to `start`.
    struct Stretch {
        int32_t parent, start, end;
        int32_t cold_size;  // of its first prompt, while that read nothing and its head is still unknown; else 0
        uint64_t seed;      // of its blocks' ids
        Node tip;           // these two are set when it is inserted
        int32_t end_cut;
        bool is_head;
    };

    // One call's cached prefix: the first `size` tokens of `stretch`.
    struct Prefix {
        int32_t stretch, size;
        int32_t long_until;  // where a long TTL gives way to a short one
        int32_t session;
        std::optional<bool> is_long;  // none until a write shows it
        bool opens;
    };

    struct ColdStart {
        int32_t stretch, route;
        Micros time;
    };

    using Cut = std::pair<int32_t, int32_t>;     // a stretch, and a token at which one of its blocks ends
    using HeadUse = std::pair<Micros, int32_t>;  // a time and a size

    // A call with no session has a negative one, which cannot be shifted.
    static int64_t key(int32_t session, int32_t size) { return session * (int64_t{1} << 32) + size; }
    static uint64_t mixed(uint64_t seed, uint64_t value) {
        seed = (seed ^ value) * 0xbf58476d1ce4e5b9;
        seed = (seed ^ seed >> 31) * 0x94d049bb133111eb;
        return seed ^ seed >> 29;
    }

    int32_t stepped(int32_t size) const { return size - size % step_tokens_; }
    // A reported read can leave out hidden tokens that the steps count.
    int32_t nearest_step(int32_t read) const { return stepped(read + step_tokens_ / 2); }

    // Laying out calls

    int32_t cached_size(const CountedCall& call) const {
        // Sizes alone show reuse only within a session.
        if (call.read == kUnknown) return call.session == kUnknown ? 0 : call.prompt;
        return call.written == kUnknown || !reports_writes_ ? call.prompt : call.read + call.written;
    }

    // The call whose prefix this one read exactly, or else its session's last.
    const Prefix* predecessor(const CountedCall& call, int32_t read) const {
        if (const auto last = last_of_session_.find(call.session); last != last_of_session_.end()) {
            const auto exact = read ? unextended_.find(key(call.session, nearest_step(read))) : unextended_.end();
            return &prefixes_[exact == unextended_.end() ? last->second : exact->second];
        }
        const auto match = last_of_size_.find(nearest_step(read));
        if (!read || heads_.count(read) || match == last_of_size_.end()) return nullptr;
        const auto [time, index] = match->second;
        // A resumed or forked session, unless the sizes agree by chance.
        if (call.session != kUnknown && call.time - time >= kResumedWithin) return nullptr;
        return &prefixes_[index];
    }

    int32_t open(const CountedCall& call, int32_t read) {
        if (!read) return branch(call, kUnknown, 0);
        head_uses_[call.route].push_back({call.time, read});
        return branch(call, head(read), read);
    }

    int32_t follow(const CountedCall& call, const Prefix& before, int32_t read, int32_t size) {
        reveal_head(call, before.stretch, read);
        if (size < before.size || call.restarts) return branch(call, before.stretch, std::min(read, before.size));
        if (size == before.size) return before.stretch;
        unextended_.erase(key(call.session, stepped(before.size)));
        const bool at_tip = before.size == stretches_[before.stretch].end;
        return at_tip ? before.stretch : branch(call, before.stretch, before.size);
    }

    void find_ttls(Prefix& prefix, const CountedCall& call, const Prefix* before) const {
        const int32_t read = std::max(call.read, 0);
        if (before) prefix.is_long = before->is_long;
        if (call.written > 0 && call.written_long != kUnknown) prefix.is_long = call.written_long == call.written;
        if (call.written_long > 0 && call.written_long < call.written) {
            prefix.long_until = read + call.written_long;
        } else if (before && prefix.is_long != true && before->long_until <= std::min(read, prefix.size - 1)) {
            prefix.long_until = before->long_until;
        }
    }

    void remember(const Prefix& prefix, const CountedCall& call) {
        const auto index = int32_t(prefixes_.size());
        Stretch& stretch = stretches_[prefix.stretch];
        stretch.end = std::max(stretch.end, prefix.size);
        if (stretch.parent == kUnknown && !stretch.cold_size) {
            stretch.cold_size = prefix.size;
            cold_starts_.push_back({prefix.stretch, call.route, call.time});
        }
        last_of_size_[stepped(prefix.size)] = {call.time, index};
        if (call.session != kUnknown) {
            last_of_session_[call.session] = index;
            unextended_[key(call.session, stepped(prefix.size))] = index;
        }
    }

    // The stretch that holds token `offset` of the prompts on `stretch`.
    int32_t holding(int32_t stretch, int32_t offset) const {
        while (stretches_[stretch].parent != kUnknown && offset <= stretches_[stretch].start)
            stretch = stretches_[stretch].parent;
        return stretch;
    }

    int32_t branch(const CountedCall& call, int32_t parent, int32_t start) {
        const uint64_t seed = mixed(mixed(mixed(seed_, call.session_hash), call.time), stretches_.size());
        stretches_.push_back({start ? holding(parent, start) : kUnknown, start, start, 0, seed, {}, 0, false});
        return int32_t(stretches_.size()) - 1;
    }

    // Heads

    int32_t head(int32_t size) {
        const auto [found, is_new] = heads_.try_emplace(size, int32_t(stretches_.size()));
        if (is_new) stretches_.push_back({kUnknown, 0, size, 0, 0, {}, 0, true});
        return found->second;
    }

    void give_head(int32_t cold, int32_t size) {
        const int32_t parent = head(size);
        stretches_[cold].parent = parent;
        stretches_[cold].start = size;
        stretches_[cold].cold_size = 0;
    }

    // A read that stops inside a conversation's first prompt shows where its head ends.
    void reveal_head(const CountedCall& call, int32_t stretch, int32_t read) {
        stretch = holding(stretch, read);
        if (!reports_writes_ || !read || read >= stepped(stretches_[stretch].cold_size)) return;
        give_head(stretch, read);
        head_uses_[call.route].push_back({call.time, read});
    }

    // Cold starts of one size share it all. Any other takes the head in use on its route nearest in time.
    void guess_heads() {
        for (auto& [route, uses] : head_uses_) std::sort(uses.begin(), uses.end());
        std::unordered_map<int32_t, int32_t> starts_of_size;
        for (const ColdStart& cold : cold_starts_) ++starts_of_size[stretches_[cold.stretch].cold_size];
        for (const ColdStart& cold : cold_starts_) {
            const int32_t size = stretches_[cold.stretch].cold_size;
            if (!size) continue;
            const bool is_all_head = starts_of_size[size] > 1 || heads_.count(size);
            if (const int32_t head_size = is_all_head ? size : nearest_head(cold, size))
                give_head(cold.stretch, head_size);
        }
    }

    // The size of the nearer of the heads used just before and after, among those that fit; or 0.
    int32_t nearest_head(const ColdStart& cold, int32_t most) {
        const auto& uses = head_uses_[cold.route];
        const size_t after = std::lower_bound(uses.begin(), uses.end(), HeadUse{cold.time, 0}) - uses.begin();
        std::pair<Micros, int32_t> nearest{INT64_MAX, 0};
        for (size_t i = after ? after - 1 : 0; i <= after && i < uses.size(); ++i) {
            const auto [time, size] = uses[i];
            if (size <= most) nearest = std::min(nearest, {std::abs(time - cold.time), size});
        }
        return nearest.second;
    }

    // A conversation that opens with reads alone has the TTL that its first write shows.
    void fill_in_ttls() {
        std::unordered_map<int32_t, bool> later;
        for (auto prefix = prefixes_.rbegin(); prefix != prefixes_.rend(); ++prefix) {
            bool& is_long = later[prefix->session];
            is_long = prefix->is_long.value_or(is_long);
            prefix->is_long = is_long;
        }
    }

    // Cutting stretches into blocks

    void find_cuts() {
        cuts_.reserve(prefixes_.size() + stretches_.size());
        const auto cut = [&](int32_t stretch, int32_t offset) {
            if (offset) cuts_.push_back({holding(stretch, offset), offset});
        };
        for (const Prefix& prefix : prefixes_) {
            cut(prefix.stretch, prefix.size);
            cut(prefix.stretch, prefix.long_until);
        }
        for (const Stretch& stretch : stretches_) cut(stretch.parent, stretch.start);
        std::sort(cuts_.begin(), cuts_.end());
        cuts_.erase(std::unique(cuts_.begin(), cuts_.end()), cuts_.end());
    }

    void insert(int32_t index, PrefixTree& tree, Node root, const HeadId& head_id) {
        Stretch& stretch = stretches_[index];
        std::vector<Block> blocks;
        auto cut = std::lower_bound(cuts_.begin(), cuts_.end(), Cut{index, 0});
        for (int32_t from = stretch.start; cut != cuts_.end() && cut->first == index; ++cut) {
            const int32_t to = cut->second;
            const uint64_t id = stretch.is_head ? head_id(stretch.end, to) : mixed(stretch.seed, to);
            const Tier tier = stretch.is_head ? kSystem : kMessages;
            const double tokens = std::nearbyint(to * token_ratio_) - std::nearbyint(from * token_ratio_);
            blocks.push_back({id, tokens, 0, tier, kContent, kMarkable | kJoined, kUnmarked});
            from = to;
        }
        const Node parent = stretch.start ? node_at(tree, stretch.parent, stretch.start) : root;
        stretch.tip = tree.insert_blocks(parent, blocks.data(), blocks.size(), 0);
        stretch.end_cut = int32_t(cut - cuts_.begin());
        tree.fix_sizes(stretch.tip, kUnknown);
    }

    // The node that ends at token `offset` of the prompts on a stretch that has been inserted.
    Node node_at(const PrefixTree& tree, int32_t stretch, int32_t offset) const {
        const int32_t index = holding(stretch, offset);
        const Stretch& holder = stretches_[index];
        const auto end = cuts_.begin() + holder.end_cut;
        const auto cut = std::lower_bound(end - std::min(holder.end_cut, holder.tip.depth), end, Cut{index, offset});
        const auto blocks_after = int32_t(end - cut) - 1;
        return tree.ancestor(holder.tip, holder.tip.depth - blocks_after);
    }

    const int32_t step_tokens_;
    const bool reports_writes_;
    const double token_ratio_;
    const uint64_t seed_;

    std::vector<Prefix> prefixes_;  // one for each call
    std::vector<Stretch> stretches_;
    std::vector<Cut> cuts_;
    std::vector<ColdStart> cold_starts_;
    std::unordered_map<int32_t, int32_t> heads_;                   // stretches, by size
    std::unordered_map<int32_t, std::vector<HeadUse>> head_uses_;  // by route
    // These three hold the indices of calls.
    std::unordered_map<int32_t, int32_t> last_of_session_;
    std::unordered_map<int64_t, int32_t> unextended_;  // by session and size
    std::unordered_map<int32_t, std::pair<Micros, int32_t>> last_of_size_;
};

}  // namespace sim
