// Prompts as runs of equal pages, which is all that a curve or a fleet needs to know of the tree.
//
// A page belongs to the strand that holds its last token. Two prompts that part in the middle of a page
// then each have their own copy of it, as in an engine.
#pragma once

#include "tree/prefix_tree.h"

namespace sim {

using Nanos = int64_t;
constexpr int64_t kNever = INT64_MAX;

// Request i's runs are [first[i], first[i + 1]), head first. Their depths count pages, and none is empty.
struct Paths {
    const Run* runs;
    const int64_t* first;
    int32_t requests, strands;

    struct Range {
        const Run *from, *to;
        const Run* begin() const { return from; }
        const Run* end() const { return to; }
    };
    Range of(int32_t request) const { return {runs + first[request], runs + first[request + 1]}; }
    int32_t pages(int32_t request) const {
        return first[request] == first[request + 1] ? 0 : runs[first[request + 1] - 1].to;
    }
};

// Appends the first `known` pages of a prompt, then a strand of its own up to `pages`.
inline void append_path(const PrefixTree& tree, Node tip, Tokens page_tokens, int32_t known, int32_t pages,
                        int32_t own_strand, std::vector<Run>& runs) {
    const size_t start = runs.size();
    const auto page = [&](Node at) { return int32_t(std::min<Tokens>(tree.end(at) / page_tokens, known)); };
    if (pages > page(tip)) runs.push_back({own_strand, page(tip), pages});
    for (Node at = tip; at.strand >= 0;) {
        const Node fork = tree.fork(at);
        const Run run{at.strand, fork.strand < 0 ? 0 : page(fork), page(at)};
        if (run.to > run.from) runs.push_back(run);
        at = fork;
    }
    std::reverse(runs.begin() + start, runs.end());
}

// For each strand, a depth that only grows.
class Reach {
public:
    explicit Reach(const Paths& paths) : paths_(paths), depths_(paths.strands) {}

    void extend(int32_t request, int32_t pages) {
        for (const Run& run : paths_.of(request))
            depths_[run.strand] = std::max(depths_[run.strand], std::min(run.to, pages));
    }

    int32_t covered(int32_t request) const {
        for (const Run& run : paths_.of(request))
            if (depths_[run.strand] < run.to) return std::max(depths_[run.strand], run.from);
        return paths_.pages(request);
    }

private:
    const Paths& paths_;
    std::vector<int32_t> depths_;
};

// Which request touched each page last. Every touch covers a strand from its start, so a strand is a stack
// of spans with the latest touch on top, and a touch pops what it covers.
class LastTouch {
public:
    explicit LastTouch(const Paths& paths) : tops_(paths.strands, -1) { spans_.reserve(paths.first[paths.requests]); }

    // Calls `covered(from, to, earlier request)` for each span that this run takes over, head first.
    template <class Callback>
    void touch(const Run& run, int32_t request, Callback covered) {
        int32_t& top = tops_[run.strand];
        for (int32_t at = run.from; top >= 0 && at < run.to;) {
            Span& span = spans_[top];
            const int32_t to = std::min(span.to, run.to);
            covered(at, to, span.request);
            at = span.from = to;
            if (span.from == span.to) top = span.below;
        }
        spans_.push_back({run.from, run.to, request, top});
        top = int32_t(spans_.size()) - 1;
    }

    // The same for the spans that nothing has taken over.
    template <class Callback>
    void remaining(Callback held) const {
        for (const Span& span : spans_)
            if (span.to > span.from) held(span.from, span.to, span.request);
    }

private:
    struct Span {
        int32_t from, to, request, below;
    };
    std::vector<int32_t> tops_;
    std::vector<Span> spans_;
};

}  // namespace sim
