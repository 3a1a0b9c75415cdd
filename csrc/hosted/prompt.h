// A request as a provider sees it.
#pragma once

#include "tree/requests.h"

namespace sim {

// Where a request looks for an entry.
enum Boundaries : uint8_t {
    kBlocks,       // at each marker and the positions before it
    kMessageEnds,  // at each marker, and at the ends of the messages before the last marker
    kMarkersOnly,
};

// How a provider treats one model.
struct Rules {
    Tokens minimum_tokens;
    Tokens step_tokens;    // a prefix hit is rounded down to a multiple of this
    Tokens hidden_tokens;  // come before the prompt, and count towards the steps
    Micros short_ttl_us, long_ttl_us;
    Boundaries boundaries;
    int32_t lookback;         // the positions or message ends that a marker sees, with its own
    int32_t written_markers;  // the last so many leave entries; earlier ones only look
    bool long_ttl_rewrites;   // each marker's TTL stands for itself, whatever the entry was written with
    bool minimum_per_block;

    Micros ttl_us(bool is_long) const { return is_long ? long_ttl_us : short_ttl_us; }
};

struct Request {
    Node tip;
    Tokens prompt_tokens;
    Markers markers;
    Rules rules;
    bool by_prefix;  // any live prefix hits; the markers only say what is written, and for how long
};

struct Written {
    Tokens short_tokens = 0, long_tokens = 0;
};

// A request with its path looked up, and its markers sorted into those that reach the minimum and those that do
// not. One Prompt serves request after request, so that none of them allocates.
class Prompt {
public:
    struct Breakpoint {
        Node node;
        Tokens end;
        bool is_long;
    };

    explicit Prompt(const PrefixTree& tree) : tree(tree) {}

    const Prompt& load(const Request& request) {
        tip = request.tip;
        tokens = request.prompt_tokens;
        rules = request.rules;
        by_prefix = request.by_prefix;
        tree.path(tip, path);
        counted.clear();
        ignored.clear();
        looking.clear();
        for (const Marker& marker : request.markers) {
            if (request.markers.end() - &marker > rules.written_markers && !by_prefix) {
                looking.push_back(marker.depth);
                continue;
            }
            const Node node = at(marker.depth);
            // Some hash traces leave out a prompt's last, short block.
            const bool ends_hashes = tree.block_tokens(node) && node.depth == tip.depth;
            const Breakpoint point{node, ends_hashes ? tokens : end(node), marker.is_long};
            const Tokens from = rules.minimum_per_block && !counted.empty() ? counted.back().end : 0;
            if (point.end - from >= rules.minimum_tokens) counted.push_back(point);
            else ignored.push_back(point);
        }
        return *this;
    }

    Node at(int32_t depth) const { return tree.ancestor(tip, depth); }

    // A prefix keeps the size that it was first seen with, which can exceed a later request's total.
    Tokens end(Node node) const { return std::min(tree.end(node), tokens); }

    // The first counted marker at this depth or after it, if any.
    const Breakpoint* counted_from(int32_t depth) const {
        for (const Breakpoint& point : counted)
            if (point.node.depth >= depth) return &point;
        return nullptr;
    }

    // How deep the path is covered, given a depth for each strand.
    template <class Depths>
    int32_t covered_by(const Depths& depths) const {
        int32_t depth = 0;
        for (const Run& run : path) {
            depth = std::clamp(depths[run.strand], run.from, run.to);
            if (depth < run.to) break;
        }
        return depth;
    }

    // Of tokens [from, to), those that are written if they are not read: each at the TTL of the next marker.
    Written written(Tokens from, Tokens to) const {
        Written found;
        for (const Breakpoint& point : counted) {
            const Tokens stop = std::min(point.end, to);
            if (stop <= from) continue;
            if (point.is_long) found.long_tokens += stop - from;
            else found.short_tokens += stop - from;
            from = stop;
        }
        return found;
    }

    const PrefixTree& tree;
    Node tip{};
    Tokens tokens = 0;
    Rules rules{};
    bool by_prefix = false;
    std::vector<Run> path;
    std::vector<Breakpoint> counted, ignored;
    std::vector<int32_t> looking;  // the depths of the markers that write nothing
};

// Numbers a provider's responses from 1, in the order of their requests.
using ResponseId = int64_t;
constexpr ResponseId kNoResponse = 0;

// What a cache holds of a prompt, as it stands before the request is served.
struct Lookup {
    // An entry past the hit that could not be read.
    struct Unreadable {
        Tokens end;
        uint8_t cause;
    };

    Tokens read = 0;
    ResponseId races = kNoResponse;      // whose write would be worth waiting for
    std::vector<Unreadable> unreadable;  // under markers, deepest first
    int32_t live_depth = 0;              // under the longest prefix: what is held, readable yet or not
};

}  // namespace sim
