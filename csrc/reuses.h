// Every reuse in a trace with its LRU stack distance, from one pass.
//
// A page's distance is the number of distinct pages used since it was. Pages that were last touched together
// lie together in the stack, head first, so one Fenwick tree over requests serves a whole span at a time.
#pragma once

#include "paths.h"

namespace sim {

// `pages` that `request` reads, and `earlier` touched last. LRU holds the i-th with room for distance + i pages.
struct Reuse {
    int64_t distance;
    int32_t pages, depth;  // the depth is that of the last of them
    int32_t earlier, request;
};

// Pages that are never read again come last, with the number of requests as their `request`.
inline std::vector<Reuse> find_reuses(const Paths& paths) {
    std::vector<int64_t> sums(paths.requests + 1);
    const auto add = [&](int32_t request, int64_t pages) {
        for (int32_t i = request + 1; i <= paths.requests; i += i & -i) sums[i] += pages;
    };
    const auto through = [&](int32_t request) {
        int64_t pages = 0;
        for (int32_t i = request + 1; i; i -= i & -i) pages += sums[i];
        return pages;
    };

    std::vector<Reuse> reuses;
    reuses.reserve(2 * paths.first[paths.requests]);
    LastTouch last(paths.strands);
    int64_t distinct = 0;
    for (int32_t request = 0; request < paths.requests; ++request) {
        int64_t reused = 0;
        for (const Run& run : paths.of(request))
            last.touch(run, request, [&](int32_t from, int32_t to, int32_t earlier) {
                reuses.push_back({distinct - through(earlier), to - from, to, earlier, request});
                add(earlier, from - to);
                reused += to - from;
            });
        add(request, paths.pages(request));
        distinct += paths.pages(request) - reused;
    }
    last.remaining([&](int32_t from, int32_t to, int32_t earlier) {
        reuses.push_back({0, to - from, to, earlier, paths.requests});
    });
    return reuses;
}

// The most pages held at once if each goes `ttl` after its last use.
inline int64_t peak_pages(const Reuse* reuses, size_t count, const Micros* times, int32_t requests, Micros ttl) {
    std::vector<int32_t> lapses(requests);
    for (int32_t i = 0, later = 0; i < requests; lapses[i++] = later)
        for (later = std::max(later, i); later < requests && times[later] - times[i] < ttl;) ++later;
    std::vector<int64_t> changes(requests + 1);
    for (const Reuse* reuse = reuses; reuse != reuses + count; ++reuse) {
        changes[reuse->earlier] += reuse->pages;
        changes[std::min(reuse->request, lapses[reuse->earlier])] -= reuse->pages;
    }
    int64_t held = 0, peak = 0;
    for (int64_t change : changes) peak = std::max(peak, held += change);
    return peak;
}

}  // namespace sim
