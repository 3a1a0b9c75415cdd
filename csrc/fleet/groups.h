// Layers whose KV is kept by one rule. docs/engines.md states the rules.
//
// Full layers need every page of a prefix. The others need only the last few to go on from it: a window, the
// current chunk, or one recurrent state, which is held here as the "page" that ends where it was taken.
#pragma once

#include <algorithm>

#include "tree/paths.h"

namespace sim {

using Bytes = int64_t;

enum class GroupKind { kFull, kWindow, kChunked, kState };
constexpr size_t kMostGroups = 4;

struct KvGroup {
    GroupKind kind;
    Bytes page_bytes;       // on each GPU; of a state, the whole of it
    Bytes tier_page_bytes;  // over a rank
    Tokens span_tokens;     // of a window or a chunk

    // For a state.
    int32_t running_copies;    // that a running request holds
    int32_t grid_pages;        // a prompt's is saved only at multiples of this
    int32_t reply_grid_pages;  // and a reply's at multiples of this

    // Pages up to this one are not needed to compute the token that follows the first `tokens`.
    int32_t pages_behind(Tokens tokens, Tokens page_tokens) const {
        switch (kind) {
            case GroupKind::kWindow:
                return int32_t(std::max<Tokens>(tokens - (span_tokens - 1), 0) / page_tokens);
            case GroupKind::kChunked:
                return int32_t(tokens / span_tokens * span_tokens / page_tokens);
            case GroupKind::kState:
                return int32_t(std::max<Tokens>(tokens / page_tokens - 1, 0));
            default:
                return 0;
        }
    }

    // The most pages that a span can lie across.
    int32_t span_pages(Tokens page_tokens) const { return int32_t((span_tokens + page_tokens - 2) / page_tokens) + 1; }
};

// Memory wanted from a rank's main pool, and from the pool that some engines set apart for the other groups.
struct Demand {
    Bytes main = 0, separate = 0;

    Demand operator+(const Demand& other) const { return {main + other.main, separate + other.separate}; }
    Demand operator-(const Demand& other) const { return {main - other.main, separate - other.separate}; }
    Demand& operator+=(const Demand& other) { return *this = *this + other; }
};

}  // namespace sim
