// A request on one attention rank: how far it has come, and the memory that it holds.
#pragma once

#include <array>

#include "fleet/records.h"

namespace sim {

// Pages (from, to] of a request's path, in one group.
struct Span {
    int32_t group, from, to;
};

// KvCache alone changes this.
struct Holding {
    Demand own;                                 // that no other request can read
    int32_t pinned = 0;                         // the first pages of the full group, which others can read
    int32_t duplicates = 0;                     // of those, the pages of which it has a copy of its own
    std::vector<Span> spans;                    // pinned in the other groups, in order within each
    std::array<int32_t, kMostGroups> behind{};  // pages that it has let go, in each group
    int32_t fork = 0;                           // where it leaves the cached prefixes, if it could not resume there
    Tokens least_tokens = 0;                    // that it keeps room for in the full group
};

struct Sequence {
    int32_t request;
    Tokens prompt, output, max_tokens;
    Tokens generated = 0;    // by steps that have ended
    bool is_remote = false;  // its prompt's KV is on a prefill replica
    bool is_admitted = false, has_ended = false;

    Tokens computed = 0;         // the tokens that have KV, or will once the steps in flight end
    Tokens settled = 0;          // those that have it now
    Tokens computed_before = 0;  // the most that had KV when it was preempted
    int32_t steps_in_flight = 0;
    Nanos loaded_at = 0;          // when the KV that it waits for is in
    int64_t load_seen_after = 0;  // the steps that must end before its scheduler can learn that
    Nanos last_token_at = kNotYet, longest_gap = 0;

    // It is decoding from when the last of its prompt is scheduled.
    bool is_decoding = false;
    Tokens generated_by_prefill = 0;
    Tokens decodes_begun = 0, decodes_ended = 0;

    Holding holding = {};

    Tokens tokens() const { return prompt + generated; }
    Tokens prefill_end() const { return prompt + generated_by_prefill - 1; }
    bool is_prefilled() const { return is_decoding && settled >= prefill_end(); }

    // Speculation yields its mean, spread evenly over the steps.
    Tokens generated_after(Tokens decodes, double acceptance_length) const {
        return generated_by_prefill + Tokens(double(decodes) * acceptance_length);
    }

    // The last token is never fed back, so it has no KV.
    Tokens computed_after(Tokens decodes, double acceptance_length) const {
        return prompt + std::min(generated_after(decodes, acceptance_length), output) - 1;
    }

    void begin_decoding(Tokens generated_first) {
        is_decoding = true;
        generated_by_prefill = generated_first;
        decodes_begun = decodes_ended = 0;
    }
};

}  // namespace sim
