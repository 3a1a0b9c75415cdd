// An engine's KV memory: pages that running requests pin or reserve, and cached ones that a policy evicts.
//
// A list of pages would cost a prompt's length at every use. The pool holds extents instead: adjacent pages of
// one strand with one rank. They split where a request ends, and join again when one use covers both.
// A pin always covers a strand from its start, so a strand is pinned up to its deepest pin.
//
// That is the full group. Each other group has a copy of every strand, on which any span can be held or pinned,
// so its extents count their own pins.
#pragma once

#include <map>
#include <set>
#include <stdexcept>
#include <tuple>

#include "fleet/eviction/policy.h"
#include "fleet/sequence.h"

namespace sim {

inline void invariant(bool holds, const char* law) {
    if (!holds) throw std::logic_error(law);
}

class KvPool {
public:
    // `page_bytes` is by group. With `is_radix_tree`, the full group is evicted a whole node at a time.
    KvPool(const Paths& paths, const EvictionPolicy& policy, Bytes capacity, std::vector<Bytes> page_bytes = {1},
           Nanos ttl = kNever, bool is_radix_tree = false)
        : paths_(paths),
          policy_(policy),
          capacity_(capacity),
          page_bytes_(std::move(page_bytes)),
          ttl_(ttl),
          is_radix_tree_(is_radix_tree) {}

    Bytes in_use() const { return pinned_ + reserved_; }
    Bytes cached() const { return resident_ - pinned_; }
    Bytes available() const { return capacity_ - in_use(); }

    // How deep a request's path is held without a gap, if the first `from` pages are taken as held.
    int32_t held(int32_t request, Nanos now, int32_t from = 0) const {
        for (const Run& run : paths_.of(request)) {
            while (from < run.to) {
                const auto found = containing(extents_, run.strand, from);
                if (found == extents_.end() || has_expired(found->second, now)) return from;
                from = std::min(found->second.to, run.to);
            }
        }
        return from;
    }

    // Appends the parts of a path's first `pages` that a group holds.
    void find_held(int32_t request, int32_t group, int32_t pages, Nanos now, std::vector<Span>& found) const {
        for_runs(request, {group, 0, pages}, [&](const Run& run, int32_t from, int32_t to) {
            const auto end = extents_.lower_bound(key(run.strand, to));
            for (auto at = extents_.lower_bound(key(run.strand, from)); at != end; ++at)
                if (!has_expired(at->second, now))
                    found.push_back({group, depth_of(at->first), std::min(at->second.to, to)});
        });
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
        if (is_radix_tree_) split_nodes(request, pages);
        use(request, Span{0, 0, pages}, now);
    }

    // The same for a span. Outside the full group, it may also gain or lose a pin.
    void use(int32_t request, Span span, Nanos now, int32_t pins = 0) {
        ++clock_;
        for_runs(request, span,
                 [&](const Run& run, int32_t from, int32_t to) { visit(request, run, from, to, now, pins, true); });
    }

    // Moves a request's pin from its first `before` pages to its first `after`. It must have room for them.
    // In a radix tree, pinning uses the whole path, and letting go is no use.
    void repin(int32_t request, int32_t before, int32_t after, Nanos now) {
        const bool uses_path = is_radix_tree_ && after > before;
        if (uses_path) split_nodes(request, after);
        ++clock_;
        for (const Run& run : paths_.of(request)) {
            const int32_t old_to = std::clamp(before, run.from, run.to);
            const int32_t to = std::clamp(after, run.from, run.to);
            if (to != old_to) {
                pinned_ -= pinned_to(run) * page_bytes_[0];
                if (old_to > run.from) pins_.erase(pins_.find(key(run.strand, old_to)));
                if (to > run.from) pins_.insert(key(run.strand, to));
                pinned_ += pinned_to(run) * page_bytes_[0];
            }
            const int32_t from = uses_path ? run.from : std::min(old_to, to), stop = std::max(old_to, to);
            if (from < stop) visit(request, run, from, stop, now, 0, uses_path || !is_radix_tree_);
        }
    }

    // Says that a request has computed pages (from, to] for itself, though the pool may hold them. An engine that does
    // not merge the two keeps the old copy until its turn to be evicted. Returns the pages whose old copy is pinned.
    int32_t duplicate(int32_t request, int32_t from, int32_t to) {
        int32_t pinned = 0;
        for_runs(request, {0, from, to}, [&](const Run& run, int32_t start, int32_t stop) {
            for (auto at = containing(extents_, run.strand, start); start < stop && at != extents_.end();
                 at = containing(extents_, run.strand, start)) {
                const int32_t pages = std::min(at->second.to, stop) - start;
                if (at->second.evictable) {
                    add_spare_copies(at->second.rank, pages);
                } else {
                    pinned += pages;
                }
                start += pages;
            }
        });
        return pinned;
    }

    // Caches second copies of pages, which take room and serve no hit.
    void add_spare_copies(int32_t pages) { add_spare_copies(clock_, pages); }

    // Sets aside memory that no other request can read, or gives it back.
    void reserve(Bytes bytes) {
        reserved_ += bytes;
        make_room();
        invariant(excess() <= 0, "memory is never exceeded");
    }

    // Evicts until so much is free, or nothing more can go.
    void evict_for(Bytes bytes) {
        reserved_ += bytes;
        make_room();
        reserved_ -= bytes;
    }

private:
    struct Extent {
        int32_t to;
        int32_t pins;  // outside the full group
        int64_t rank;
        Nanos last_used;
        int64_t node;  // of the radix tree, which can run over several strands; else 0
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

    Bytes page_bytes_of(int32_t strand) const {
        return page_bytes_[strand < paths_.strands ? 0 : strand / paths_.strands];
    }
    bool has_expired(const Extent& extent, Nanos now) const {
        return extent.evictable && now - extent.last_used >= ttl_;
    }

    // Calls `each(run, from, to)` for the part of a span in each run, on the strands of its group.
    template <class Each>
    void for_runs(int32_t request, Span span, Each each) const {
        for (const Run& run : paths_.of(request)) {
            const int32_t from = std::max(run.from, span.from), to = std::min(run.to, span.to);
            if (from < to) each(Run{run.strand + span.group * paths_.strands, run.from, run.to}, from, to);
        }
    }

    void put(int32_t strand, int32_t from, const Extent& extent) {
        if (from == extent.to) return;
        extents_.emplace(key(strand, from), extent);
        if (extent.evictable) eviction_order_.insert(eviction_key(key(strand, from), extent));
        if (extent.node) nodes_.insert({extent.node, key(strand, from)});
        count(strand, extent, extent.to - from);
    }

    void count(int32_t strand, const Extent& extent, int32_t pages) {
        const Bytes bytes = pages * page_bytes_of(strand);
        resident_ += bytes;
        if (extent.pins) pinned_ += bytes;
    }

    // Removes pages (from, to] of an extent, and keeps the rest of it.
    void take(Extents::iterator found, int32_t from, int32_t to) {
        const auto [at, extent] = *found;
        if (extent.evictable) eviction_order_.erase(eviction_key(at, extent));
        if (extent.node) nodes_.erase({extent.node, at});
        extents_.erase(found);
        count(strand_of(at), extent, depth_of(at) - extent.to);
        Extent head = extent;
        head.to = from;
        put(strand_of(at), depth_of(at), head);
        put(strand_of(at), to, extent);
    }

    // Ranks pages (from, stop] of a run anew, and brings in those that are missing. Each round takes the longest
    // piece that is alike: all pinned or not, all in one extent or in none, and all of one new rank.
    void visit(int32_t request, const Run& run, int32_t from, int32_t stop, Nanos now, int32_t pins, bool is_use) {
        const int32_t pinned = pinned_to(run);
        while (from < stop) {
            PageAccess access{request, from, from >= pinned ? stop : std::min(stop, pinned), clock_, std::nullopt};
            Extent piece{0, pins, 0, now, is_radix_tree_ && run.strand < paths_.strands ? clock_ : 0, false};
            const auto found = containing(extents_, run.strand, from);
            const bool is_resident = found != extents_.end();
            if (is_resident) {
                access.to = std::min(access.to, found->second.to);
                access.rank = found->second.rank;
                piece.pins += found->second.pins;
                piece.node = found->second.node;
            } else {
                const auto next = extents_.upper_bound(key(run.strand, from));
                if (next != extents_.end() && strand_of(next->first) == run.strand)
                    access.to = std::min(access.to, depth_of(next->first));
            }
            const RankedPages ranked = is_use ? policy_.rank(access) : RankedPages{*access.rank, access.to};
            piece.rank = ranked.rank;
            piece.to = ranked.to;
            piece.evictable = from >= pinned && !piece.pins;
            if (is_resident) take(found, from, piece.to);
            join(run.strand, from, piece);
            if (!is_resident) make_room();
            from = piece.to;
        }
    }

    // Puts an extent in, as part of the one before it if nothing tells them apart.
    void join(int32_t strand, int32_t from, const Extent& extent) {
        const auto traits = [](const Extent& e) { return std::tie(e.rank, e.last_used, e.evictable, e.pins, e.node); };
        const auto before = from ? containing(extents_, strand, from - 1) : extents_.end();
        if (before != extents_.end() && traits(before->second) == traits(extent)) {
            from = depth_of(before->first);
            take(before, from, before->second.to);
        }
        put(strand, from, extent);
    }

    std::vector<int64_t> extents_of(int64_t node) const {
        std::vector<int64_t> keys;
        for (auto at = nodes_.lower_bound({node, 0}); at != nodes_.end() && at->first == node; ++at)
            keys.push_back(at->second);
        return keys;
    }

    // Ends a node where a path's first `pages` leave the tree. What lay beyond becomes a node of its own.
    void split_nodes(int32_t request, int32_t pages) {
        const int32_t depth = std::min(held(request, 0), pages);  // at time 0, nothing has expired
        int64_t node = 0;
        for_runs(request, {0, depth - 1, depth}, [&](const Run& run, int32_t from, int32_t) {
            node = containing(extents_, run.strand, from)->second.node;
        });
        ++clock_;
        for (const int64_t at : extents_of(node)) {
            const auto found = extents_.find(at);
            Extent tail = found->second;
            if (tail.to <= depth) continue;
            const int32_t from = std::max(depth_of(at), depth);
            take(found, from, tail.to);
            tail.node = clock_;
            tail.rank = policy_.rank_when_split(tail.rank, clock_);
            put(strand_of(at), from, tail);
        }
    }

    void add_spare_copies(int64_t rank, int32_t pages) {
        if (!pages) return;
        spare_copies_[rank] += pages;
        resident_ += pages * page_bytes_[0];
    }

    void evict_spare_copies() {
        const auto oldest = spare_copies_.begin();
        const int64_t pages = std::min((excess() + page_bytes_[0] - 1) / page_bytes_[0], oldest->second);
        resident_ -= pages * page_bytes_[0];
        if (!(oldest->second -= pages)) spare_copies_.erase(oldest);
    }

    Bytes excess() const { return resident_ + reserved_ - capacity_; }

    // Evicts until the pool is within its capacity, or nothing more can go.
    void make_room() {
        while (excess() > 0 && !(eviction_order_.empty() && spare_copies_.empty())) {
            if (eviction_order_.empty() ||
                (!spare_copies_.empty() && spare_copies_.begin()->first <= eviction_order_.begin()->rank)) {
                evict_spare_copies();
                continue;
            }
            const auto victim = extents_.find(eviction_order_.begin()->extent);
            const int32_t strand = strand_of(victim->first), from = depth_of(victim->first), to = victim->second.to;
            invariant(pinned_to({strand, from, to}) <= from, "pinned pages are never evicted");
            const Bytes page_bytes = page_bytes_of(strand);
            const auto pages = int32_t(std::min<int64_t>((excess() + page_bytes - 1) / page_bytes, to - from));
            if (victim->second.node) {
                evict_node(victim->second.node);
            } else if (policy_.evicts_head_first()) {
                take(victim, from, from + pages);
            } else {
                take(victim, to - pages, to);
            }
        }
    }

    void evict_node(int64_t node) {
        for (const int64_t at : extents_of(node))
            if (const auto found = extents_.find(at); found->second.evictable)
                take(found, depth_of(at), found->second.to);
    }

    const Paths& paths_;
    const EvictionPolicy& policy_;
    const Bytes capacity_;
    const std::vector<Bytes> page_bytes_;
    const Nanos ttl_;
    const bool is_radix_tree_;
    Bytes resident_ = 0, pinned_ = 0, reserved_ = 0;
    int64_t clock_ = 0;
    Extents extents_;
    std::set<EvictionKey> eviction_order_;         // of the evictable extents, first to go first
    std::multiset<int64_t> pins_;                  // by strand and depth
    std::set<std::pair<int64_t, int64_t>> nodes_;  // each node with each of its extents
    std::map<int64_t, int64_t> spare_copies_;      // pages, by rank
};

}  // namespace sim
