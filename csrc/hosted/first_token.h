// Time to first token where nothing queues. docs/calibration.md explains the terms.
#pragma once

#include <functional>

namespace sim {

// From the tokens of a prompt, and those of them that were read.
using FirstTokenTime = std::function<double(double prompt_tokens, double read_tokens)>;

// Seconds, per million tokens where they scale.
struct HostedCurve {
    double overhead_s, prefill_s, attention_s, read_s;

    double operator()(double prompt_tokens, double read_tokens) const {
        const double per_unread = prefill_s + attention_s * (prompt_tokens + read_tokens) / 1e6;
        return overhead_s + (per_unread * (prompt_tokens - read_tokens) + read_s * read_tokens) / 1e6;
    }
};

}  // namespace sim
