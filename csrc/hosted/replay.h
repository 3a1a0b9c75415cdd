// Carries a trace's requests to a provider, and tells it when each response starts.
//
// sim/hosted/replay.py owns the clock and decides when a call is sent. A response has no life of its own, so its
// start is not an event there: it waits here, and is made known before any call of that instant or a later one.
#pragma once

#include <queue>
#include <unordered_map>

#include "hosted/evidence.h"
#include "hosted/first_token.h"
#include "hosted/misses.h"
#include "hosted/provider.h"

namespace sim {

// A ping or a warm-up call.
struct AddedCall {
    Micros time_us;
    int32_t request;  // that it was made for
    int32_t prompt_tokens, read, written_short, written_long;
    bool is_warm_up;
};

// A write that is still under way.
struct Race {
    Micros readable_us;
    bool is_warm_up;
};

struct ServedModel {
    Rules rules;
    FirstTokenTime first_token_s;
};

inline Request request_at(const Requests& requests, int32_t index, const Rules& rules) {
    return {requests.tip[index], requests.prompt_tokens[index], requests.markers(index), rules,
            requests.by_prefix[index]};
}

class Replay {
public:
    struct Log {
        Requests requests;
        Evidence evidence;
        Column<Micros> answered_within_us;  // by when it shows that each response had begun
    };

    // It fills in `outcomes` and `ttft_s`, which have a place for each request.
    Replay(Provider& provider, const Log& log, std::vector<ServedModel> models, Micros readable_delay_us,
           Outcome* outcomes, double* ttft_s)
        : provider_(provider),
          log_(log),
          models_(std::move(models)),
          readable_delay_us_(readable_delay_us),
          outcomes_(outcomes),
          ttft_s_(ttft_s),
          misses_(provider.tree(), provider.evicts()),
          prompt_(provider.tree()) {}

    // Sends one of the trace's requests, at its own time or later.
    void send(int32_t index, Micros now) {
        if (log_.requests.refusal[index]) {
            outcomes_[index].set_loss(kRejected, log_.requests.prompt_tokens[index], {});
            return;
        }
        const Call call{index, log_.requests.tip[index], log_.requests.marker_count[index]};
        const Prompt& prompt = begin(call, log_.requests.prompt_tokens[index], now);
        if (const Tokens warm = log_.evidence.warm_tokens[index]; warm && !prompt.counted.empty()) preload(warm, now);
        const Answer answer = provider_.answer(prompt, now);
        const Counters counters = log_.evidence.counted(index, prompt, answer.found.read);
        outcomes_[index] = misses_.outcome(prompt, answer.found, counters, now);

        const auto first_token_s = [&](Tokens read) {
            return model_of(index).first_token_s(double(prompt.tokens), double(read));
        };
        // The cache follows the rules' own time, so that it races as it did when the evidence was weighed.
        const double ttft_s = first_token_s(answer.found.read);
        const double held_s = double(now - log_.requests.time_us[index]) / 1e6;
        ttft_s_[index] = (counters.read == answer.found.read ? ttft_s : first_token_s(counters.read)) + held_s;
        await_response(call, answer.response, now + std::min(micros(ttft_s), log_.answered_within_us[index]), false);
    }

    // Sends a request's prompt as far as its `markers`-th marker, in a call of `prompt_tokens` with no output.
    void send_prefix(int32_t index, int32_t markers, Tokens prompt_tokens, bool is_warm_up, Micros now) {
        const int32_t depth = log_.requests.markers(index).first[markers - 1].depth;
        const Call call{index, provider_.tree().ancestor(log_.requests.tip[index], depth), markers};
        const Prompt& prompt = begin(call, prompt_tokens, now);
        const Answer answer = provider_.answer(prompt, now);
        Counters counters{answer.found.read, answer.written, answer.found.read};
        if (log_.evidence.drops_markers[index]) counters = {};
        const Outcome outcome = misses_.outcome(prompt, answer.found, counters, now);
        added_.push_back({now, index, int32_t(prompt_tokens), outcome.read, outcome.written_short, outcome.written_long,
                          is_warm_up});

        const double ttft_s = model_of(index).first_token_s(double(prompt_tokens), double(outcome.read));
        await_response(call, answer.response, now + micros(ttft_s), is_warm_up);
    }

    // The write that a request would race if it were sent now, if that is worth at least the minimum.
    std::optional<Race> race(int32_t index, Micros now) {
        if (log_.requests.refusal[index]) return {};
        const Call call{index, log_.requests.tip[index], log_.requests.marker_count[index]};
        const Prompt& prompt = begin(call, log_.requests.prompt_tokens[index], now);
        const auto found = under_way_.find(provider_.look_up(prompt, now).races);
        if (found == under_way_.end()) return {};
        return found->second.race;
    }

    const std::vector<AddedCall>& added() const { return added_; }

private:
    // One of the trace's requests, or a prefix of it.
    struct Call {
        int32_t request;
        Node tip;
        int32_t markers;
    };

    struct Response {
        Call call;
        Tokens prompt_tokens;
        Race race;
    };

    static Micros micros(double seconds) { return Micros(std::nearbyint(std::min(seconds * 1e6, 1e18))); }
    const ServedModel& model_of(int32_t index) const { return models_[log_.requests.model[index]]; }

    const Prompt& load(const Call& call, Tokens prompt_tokens) {
        Request request = request_at(log_.requests, call.request, model_of(call.request).rules);
        request.tip = call.tip;
        request.markers.count = call.markers;
        request.prompt_tokens = prompt_tokens;
        prompt_.load(request);
        if (log_.evidence.drops_long_ttl[call.request])
            for (auto& point : prompt_.counted) point.is_long = false;
        return prompt_;
    }

    // Starts the responses that are due, and loads a call's prompt.
    const Prompt& begin(const Call& call, Tokens prompt_tokens, Micros now) {
        for (; !due_.empty() && due_.top().first <= now; due_.pop()) {
            const auto response = under_way_.extract(due_.top().second);
            provider_.start_response(load(response.mapped().call, response.mapped().prompt_tokens));
        }
        return load(call, prompt_tokens);
    }

    void preload(Tokens warm_tokens, Micros now) {
        const Node node = nearest_prefix(prompt_, warm_tokens);
        const bool is_long = prompt_.counted_from(node.depth)->is_long;
        provider_.preload(prompt_, node, is_long, now);
        misses_.note_preloaded(prompt_, node, is_long, now);
    }

    void await_response(const Call& call, ResponseId response, Micros starts_us, bool is_warm_up) {
        const Race race{starts_us + readable_delay_us_, is_warm_up};
        under_way_.emplace(response, Response{call, prompt_.tokens, race});
        due_.push({race.readable_us, response});
    }

    Provider& provider_;
    const Log log_;
    const std::vector<ServedModel> models_;
    const Micros readable_delay_us_;
    Outcome* const outcomes_;
    double* const ttft_s_;
    std::vector<AddedCall> added_;

    MissFinder misses_;
    Prompt prompt_;
    using Due = std::pair<Micros, ResponseId>;
    std::priority_queue<Due, std::vector<Due>, std::greater<>> due_;
    std::unordered_map<ResponseId, Response> under_way_;
};

}  // namespace sim
