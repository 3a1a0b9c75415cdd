// An engine's KV memory: pages that running requests pin or reserve, and cached ones that a policy evicts.
//
// A list of pages would cost a prompt's length at every use. The pool holds extents instead: adjacent pages of
// one strand with one rank. They split where a request ends, and join again when one use covers both.
// A pin always covers a strand from its start, so a strand is pinned up to its deepest pin.
#pragma once

#include <map>
#include <set>
#include <stdexcept>
#include <tuple>

#include "fleet/eviction/policy.h"

namespace sim {

inline void invariant(bool holds, const char* law) {
    if (!holds) throw std::logic_error(law);
}

class KvPool {
public:
    // With `whole_leaves`, extents never join and are evicted whole, as the nodes of a radix tree are.
    KvPool(const Paths& paths, const EvictionPolicy& policy, int64_t capacity, Nanos ttl = kNever,
           bool whole_leaves = false)
        : paths_(paths), policy_(policy), capacity_(capacity), ttl_(ttl), whole_leaves_(whole_leaves) {}

    // In pages.
    int64_t in_use() const { return pinned_ + reserved_; }
    int64_t cached() const { return resident_ - pinned_; }
    int64_t available() const { return capacity_ - in_use(); }

    // How deep a request's path is held without a gap, if the first `from` pages are taken as held.
    int32_t held(int32_t request, Nanos now, int32_t from = 0) const {
        for (const Run& run : paths_.of(request)) {
            while (from < run.to) {
                const auto found = containing(extents_, run.strand, from);
                if (found == extents_.end()) return from;
                if (found->second.evictable && now - found->second.last_used >= ttl_) return from;
                from = std::min(found->second.to, run.to);
            }
        }
        return from;
    }

    // How many of a path's first `pages` other requests have pinned.
    int32_t pinned(int32_t request, int32_t pages) const {
        int32_t count = 0;
        for (const Run& run : paths_.of(request))
            count += std::max(std::min({pinned_to(run), run.to, pages}) - run.from, 0);
        return count;
    }

    // Takes in a path's first `pages` as just used, head first.
    void use(int32_t request, int32_t pages, Nanos now) {
        ++clock_;
        for (const Run& run : paths_.of(request))
            if (run.from < pages) visit(request, run, run.from, std::min(run.to, pages), now);
    }

    // Moves a request's pin from its first `before` pages to its first `after`. It must have room for them.
    void repin(int32_t request, int32_t before, int32_t after, Nanos now) {
        ++clock_;
        for (const Run& run : paths_.of(request)) {
            const int32_t old_to = std::clamp(before, run.from, run.to);
            const int32_t to = std::clamp(after, run.from, run.to);
            if (to == old_to) continue;
            pinned_ -= pinned_to(run);
            if (old_to > run.from) pins_.erase(pins_.find(key(run.strand, old_to)));
            if (to > run.from) pins_.insert(key(run.strand, to));
            pinned_ += pinned_to(run);
            visit(request, run, std::min(old_to, to), std::max(old_to, to), now);
        }
    }

    // Sets aside pages that no other request can read, or gives them back.
    void reserve(int64_t pages) {
        reserved_ += pages;
        make_room();
        invariant(excess() <= 0, "memory is never exceeded");
    }

private:
    struct Extent {
        int32_t to;
        int64_t rank;
        Nanos last_used;
        bool evictable;
    };
    using Extents = std::map<int64_t, Extent>;  // by strand and start

    struct EvictionKey {
        int64_t rank;
        int32_t depth_order;  // puts heads or tails first, as the policy asks
        int64_t extent;       // its key in `extents_`

        bool operator<(const EvictionKey& other) const {
            return std::tie(rank, depth_order, extent) < std::tie(other.rank, other.depth_order, other.extent);
        }
    };

    static int64_t key(int32_t strand, int32_t depth) { return int64_t{strand} << 32 | depth; }
    static int32_t strand_of(int64_t key) { return int32_t(key >> 32); }
    static int32_t depth_of(int64_t key) { return int32_t(key & INT32_MAX); }

    // The extent that holds the page after `depth`.
    template <class Map>
    static auto containing(Map& extents, int32_t strand, int32_t depth) -> decltype(extents.end()) {
        auto found = extents.upper_bound(key(strand, depth));
        if (found == extents.begin()) return extents.end();
        --found;
        return strand_of(found->first) == strand && found->second.to > depth ? found : extents.end();
    }

    // The depth of the deepest pin on a run's strand, or the run's start if there is none.
    int32_t pinned_to(const Run& run) const {
        const auto after_strand = pins_.upper_bound(key(run.strand, INT32_MAX));
        if (after_strand == pins_.begin()) return run.from;
        const int64_t deepest = *std::prev(after_strand);
        return strand_of(deepest) == run.strand ? depth_of(deepest) : run.from;
    }

    EvictionKey eviction_key(int64_t key, const Extent& extent) const {
        return {extent.rank, policy_.evicts_head_first() ? depth_of(key) : -depth_of(key), key};
    }

    void put(int32_t strand, int32_t from, const Extent& extent) {
        if (from == extent.to) return;
        extents_.emplace(key(strand, from), extent);
        if (extent.evictable) eviction_order_.insert(eviction_key(key(strand, from), extent));
        resident_ += extent.to - from;
    }

    // Removes pages (from, to] of an extent, and keeps the rest of it.
    void take(Extents::iterator found, int32_t from, int32_t to) {
        const auto [at, extent] = *found;
        if (extent.evictable) eviction_order_.erase(eviction_key(at, extent));
        extents_.erase(found);
        resident_ -= extent.to - depth_of(at);
        Extent head = extent;
        head.to = from;
        put(strand_of(at), depth_of(at), head);
        put(strand_of(at), to, extent);
    }

    // Ranks pages (from, stop] of a run anew, and brings in those that are missing. Each round takes the longest
    // piece that is alike: all pinned or not, all in one extent or in none, and all of one new rank.
    void visit(int32_t request, const Run& run, int32_t from, int32_t stop, Nanos now) {
        const int32_t pinned = pinned_to(run);
        while (from < stop) {
            const bool evictable = from >= pinned;
            PageAccess access{request, from, evictable ? stop : std::min(stop, pinned), clock_, std::nullopt};
            const auto found = containing(extents_, run.strand, from);
            const bool is_resident = found != extents_.end();
            if (is_resident) {
                access.to = std::min(access.to, found->second.to);
                access.rank = found->second.rank;
            } else {
                const auto next = extents_.upper_bound(key(run.strand, from));
                if (next != extents_.end() && strand_of(next->first) == run.strand)
                    access.to = std::min(access.to, depth_of(next->first));
            }
            const auto [rank, to] = policy_.rank(access);
            if (is_resident) take(found, from, to);
            join(run.strand, from, {to, rank, now, evictable});
            if (!is_resident) make_room();
            from = to;
        }
    }

    // Puts an extent in, as part of the one before it if nothing tells them apart.
    void join(int32_t strand, int32_t from, const Extent& extent) {
        const auto before = whole_leaves_ || !from ? extents_.end() : containing(extents_, strand, from - 1);
        if (before != extents_.end() && before->second.rank == extent.rank &&
            before->second.last_used == extent.last_used && before->second.evictable == extent.evictable) {
            from = depth_of(before->first);
            take(before, from, before->second.to);
        }
        put(strand, from, extent);
    }

    int64_t excess() const { return resident_ + reserved_ - capacity_; }

    // Evicts until the pool is within its capacity, or nothing more can go.
    void make_room() {
        while (excess() > 0 && !eviction_order_.empty()) {
            const auto victim = extents_.find(eviction_order_.begin()->extent);
            const int32_t from = depth_of(victim->first), to = victim->second.to;
            invariant(pinned_to({strand_of(victim->first), from, to}) <= from, "pinned pages are never evicted");
            const int32_t pages = whole_leaves_ ? to - from : int32_t(std::min<int64_t>(excess(), to - from));
            if (policy_.evicts_head_first()) {
                take(victim, from, from + pages);
            } else {
                take(victim, to - pages, to);
            }
        }
    }

    const Paths& paths_;
    const EvictionPolicy& policy_;
    const int64_t capacity_;
    const Nanos ttl_;
    const bool whole_leaves_;
    int64_t resident_ = 0, pinned_ = 0, reserved_ = 0, clock_ = 0;
    Extents extents_;
    std::set<EvictionKey> eviction_order_;  // of the evictable extents, first to go first
    std::multiset<int64_t> pins_;           // by strand and depth
};

}  // namespace sim
