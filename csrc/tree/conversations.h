// Finds conversations among calls that have counters and no session.
//
// A call that reads just what another cached continues it, which makes a chain of them. After the entry has expired,
// the only sign is a chain that begins a little longer than another ended. That also happens by chance, and then as
// often with the longer one first. So chains are joined a second time with the clock reversed, and the joins are
// believed only if that finds far fewer. In a busy log, that may hold only for short pauses.
#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <numeric>

#include "tree/requests.h"

namespace sim {

// For the calls of one model, workspace and route, in order of time.
class ConversationFinder {
public:
    // Where writes are not counted, a read is up to `rounding` tokens short of the prompt that it repeats.
    explicit ConversationFinder(int32_t rounding) : rounding_(rounding) {}

    // `size` is what the call left in the cache.
    void add(Micros time, int32_t read, int32_t size, int32_t output) {
        auto chain = int32_t(chains_.size());
        const auto tip = read ? tips_.lower_bound(read) : tips_.end();
        const bool is_found = tip != tips_.end() && tip->first - read <= rounding_;
        if (is_found && time - chains_[tip->second].ends <= kLongestPauses[0]) {
            chain = tip->second;
            tips_.erase(tip);
        } else {
            chains_.push_back({time, time, read, size, size, output, 0});
        }
        Chain& own = chains_[chain];
        own.ends = time;
        own.last_size = size;
        own.last_output = output;
        ++own.calls;
        tips_[size] = chain;
        chain_of_.push_back(chain);
    }

    // For each call, a number that its conversation shares, or kUnknown unless that has a pause in it.
    std::vector<int32_t> finish() {
        std::vector<Joined> joined;
        for (const Micros longest : kLongestPauses) joined.push_back(join(longest));
        for (Chain& chain : chains_) std::tie(chain.begins, chain.ends) = std::pair(-chain.ends, -chain.begins);
        const Joined* best = nullptr;
        int64_t best_excess = 0;
        for (size_t i = 0; i < joined.size(); ++i) {
            // Each further try is another chance of a fluke.
            const int64_t excess = joined[i].pauses - kOverChance * join(kLongestPauses[i]).pauses - (i ? kFluke : 0);
            if (excess > best_excess) std::tie(best, best_excess) = std::pair(&joined[i], excess);
        }
        for (int32_t& chain : chain_of_) chain = best ? best->conversation[chain] : kUnknown;
        return std::move(chain_of_);
    }

private:
    static constexpr Micros kMinute = 60'000'000, kShortestPause = 5 * kMinute;
    static constexpr Micros kLongestPauses[] = {120 * kMinute, 40 * kMinute, 20 * kMinute, 10 * kMinute};
    static constexpr double kMostGrowth = 1.25;
    static constexpr int32_t kLeastCalls = 4, kOverChance = 3, kFluke = 5;
    static constexpr size_t kMostOpen = 256;  // chains in a pause. Among more than this, sizes tell nothing

    struct Chain {
        Micros begins, ends;
        int32_t first_read, first_size, last_size, last_output, calls;
    };

    struct Joined {
        std::vector<int32_t> conversation;  // of each chain
        int64_t pauses;
    };

    bool resumes(const Chain& later, const Chain& earlier) const {
        const bool is_cold = !later.first_read || !earlier.first_read;
        if (!is_cold && std::abs(later.first_read - earlier.first_read) > rounding_) return false;  // another head
        return later.first_read < earlier.last_size && earlier.last_size < later.first_size &&
               later.first_size <= kMostGrowth * earlier.last_size + earlier.last_output;
    }

    std::vector<int32_t> ordered_by(Micros Chain::*time) const {
        std::vector<int32_t> order(chains_.size());
        std::iota(order.begin(), order.end(), 0);
        const auto is_earlier = [&](int32_t a, int32_t b) { return chains_[a].*time < chains_[b].*time; };
        std::stable_sort(order.begin(), order.end(), is_earlier);
        return order;
    }

    // Each chain resumes the latest that fits it, of those that nothing has resumed yet.
    Joined join(Micros longest_pause) const {
        std::vector<int32_t> first(chains_.size()), calls(chains_.size()), pauses(chains_.size());
        const std::vector<int32_t> by_end = ordered_by(&Chain::ends);
        auto next_to_end = by_end.begin();
        std::deque<int32_t> open;  // the latest first
        for (const int32_t index : ordered_by(&Chain::begins)) {
            const Chain& chain = chains_[index];
            while (next_to_end != by_end.end() && chain.begins - chains_[*next_to_end].ends > kShortestPause)
                open.push_front(*next_to_end++);
            while (!open.empty() && chain.begins - chains_[open.back()].ends > longest_pause) open.pop_back();
            const auto fits = [&](int32_t earlier) { return resumes(chain, chains_[earlier]); };
            const auto found = open.size() > kMostOpen ? open.end() : std::find_if(open.begin(), open.end(), fits);
            first[index] = found == open.end() ? index : first[*found];
            calls[first[index]] += chain.calls;
            if (found == open.end()) continue;
            ++pauses[first[index]];
            open.erase(found);
        }
        const auto counts = [&](int32_t index) { return pauses[index] && calls[index] >= kLeastCalls; };
        Joined joined{first, 0};
        for (size_t index = 0; index < chains_.size(); ++index) {
            if (counts(index)) joined.pauses += pauses[index];
            if (!counts(first[index])) joined.conversation[index] = kUnknown;
        }
        return joined;
    }

    const int32_t rounding_;
    std::vector<Chain> chains_;
    std::vector<int32_t> chain_of_;    // for each call
    std::map<int32_t, int32_t> tips_;  // the latest chain to end at each size
};

}  // namespace sim
