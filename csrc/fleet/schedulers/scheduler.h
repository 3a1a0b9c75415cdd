// What every engine's scheduler does for one attention rank. Each engine adds whom it admits, runs and preempts.
//
// A step takes its memory when it is scheduled, and yields its tokens when it ends. The next step may be scheduled
// in between, on the assumption that no request stops before its `max_tokens`.
#pragma once

#include <deque>
#include <functional>
#include <unordered_map>

#include "fleet/gaps.h"
#include "fleet/kv_cache.h"
#include "latency/step_model.h"

namespace sim {

// What the ranks of a pool have in common, and how they tell the fleet what happens.
struct PoolContext {
    const Paths& paths;
    const RequestLengths* lengths;
    Served* served;
    Gaps& gaps;
    Responses& responses;
    const EvictionPolicy& policy;
    EngineConfig config;
    StepModel steps;
    std::function<void(int32_t request, const PrefixHit& hit, Nanos now)> on_first_admission = {};
    std::function<void(int32_t request, int32_t pages)> on_publish = {};
    // It has ended, or in separate pools, it has been prefilled or been given room for its KV.
    std::function<void(int32_t request)> on_progress = {};
};

class Scheduler {
public:
    Scheduler(PoolContext& context, std::vector<KvTier> tiers, bool is_radix_tree)
        : context_(context),
          config_(context.config),
          cache_(context.paths, context.policy, config_, std::move(tiers), is_radix_tree) {}
    virtual ~Scheduler() = default;

    KvCache& cache() { return cache_; }
    size_t waiting() const { return waiting_.size(); }
    size_t running() const { return admitted_; }

    // The tokens still to be prefilled. Waiting requests count in full, as their hits are not yet known.
    Tokens backlog_tokens() const { return backlog_tokens_; }

    void enqueue(int32_t request) {
        const RequestLengths& length = context_.lengths[request];
        Sequence sequence{request, length.prompt_tokens, length.output_tokens, length.max_tokens};
        if (config_.role == Role::kPrefill) sequence.output = sequence.max_tokens = 1;
        sequence.is_remote = config_.role == Role::kDecode;
        waiting_.push_back(&sequences_.emplace(request, sequence).first->second);
        backlog_tokens_ += sequence.prompt;
    }

    // A request's KV has crossed from the prefill pool to the decode pool. Both its ranks are told.
    void on_transferred(int32_t request, Nanos now) {
        Sequence& sequence = sequences_.at(request);
        if (config_.role == Role::kDecode) {
            sequence.loaded_at = now;
        } else {
            if (sequence.is_admitted) retire(sequence, now);
            sequences_.erase(request);
            on_left_batch();
        }
    }

    // When the first load that is under way ends.
    Nanos next_load_end(Nanos now) const {
        Nanos first = kNever;
        for (const Sequence* sequence : loading_)
            if (sequence->loaded_at > now) first = std::min(first, sequence->loaded_at);
        return first;
    }

    // Chooses a step, which may be empty. Returns whether it freed memory, so that another try may choose more.
    bool schedule(Batch& batch, Nanos now) {
        batch.prefills.clear();
        batch.decodes = batch.decode_keys = 0;
        batch_ = &batch;
        next_.clear();
        has_freed_ = false;
        new_loads_ = 0;
        choose(now);
        return has_freed_;
    }

    // Sets the step that was just chosen going.
    void launch() {
        steps_.emplace_back().swap(next_);
        next_.swap(spare_);
        if (!learns_of_loads_from_steps()) return;
        for (auto last = loading_.rbegin(); last != loading_.rbegin() + new_loads_; ++last)
            (*last)->load_seen_after = steps_ended_ + int64_t(steps_.size());
    }

    // Ends the oldest step in flight.
    void complete(Nanos now) {
        for (const Work& work : steps_.front()) {
            Sequence& sequence = *work.sequence;
            --sequence.steps_in_flight;
            if (!sequence.has_ended) apply(work, now);
            if (config_.role != Role::kPrefill) forget_if_done(sequence);
        }
        spare_.swap(steps_.front());
        steps_.erase(steps_.begin());
        ++steps_ended_;
    }

    // How many more steps, up to `most`, would be the same decodes as those in flight, with none ending.
    Tokens steady_steps(Tokens most) const {
        if (has_freed_ || !only_decodes_next()) return 0;
        if (!loading_.empty() && loading_.back()->load_seen_after > steps_ended_) return 0;
        for (const std::vector<Work>& step : steps_)
            if (step.size() != running_.size()) return 0;
        const double accepted = config_.acceptance_length;
        for (const Sequence* sequence : running_) {
            const bool is_in_every_step = sequence->steps_in_flight == int32_t(steps_.size());
            if (!sequence->is_prefilled() || !is_in_every_step || sequence->last_token_at == kNotYet) return 0;
            const Tokens left = sequence->output - sequence->generated_after(sequence->decodes_begun, accepted);
            most = std::min(most, Tokens(double(left) / accepted));
        }
        while (most > 0 && !can_decode(most)) most /= 2;
        return std::max<Tokens>(most, 0);
    }

    // Ends `count` steady steps at these times, and schedules as many.
    virtual void skip(const Nanos* ends, Tokens count) {
        if (running_.empty()) return;
        Nanos longest = 0;
        for (Tokens i = 1; i < count; ++i) {
            context_.gaps.add(ends[i] - ends[i - 1], int64_t(running_.size()));
            longest = std::max(longest, ends[i] - ends[i - 1]);
        }
        for (Sequence* sequence : running_) {
            note_token(*sequence, ends[0]);
            sequence->last_token_at = ends[count - 1];
            sequence->longest_gap = std::max(sequence->longest_gap, longest);
            end_decodes(*sequence, count);
            sequence->decodes_begun += count;
            sequence->computed = decoded_to(*sequence, 0);
            cache_.grow(*sequence, sequence->computed);
        }
    }

protected:
    // Fills the step, through `admit`, `add_prefill`, `add_decode` and `preempt`.
    virtual void choose(Nanos now) = 0;
    // Whether `choose` would admit nobody for as long as the running requests only decode.
    virtual bool only_decodes_next() const = 0;
    // The spans of the other groups to keep, as a sequence publishes pages (from, to] of the full one.
    virtual void spans_to_keep(const Sequence& sequence, int32_t group, int32_t from, int32_t to,
                               std::vector<Span>& spans) const = 0;
    virtual bool caches_prefixes() const { return true; }
    // Whether a request that is preempted with a step in flight still gets that step's token.
    virtual bool keeps_token_in_flight() const = 0;
    // Whether the end of a load is reported with a step's output, and at the earliest that of the step that began it.
    virtual bool learns_of_loads_from_steps() const = 0;
    virtual void on_loading(Sequence&) {}
    virtual void on_ended(Sequence&, Nanos) {}
    virtual void on_left_batch() {}

    PrefixHit lookup(const Sequence& sequence, Nanos now) const {
        return caches_prefixes() ? cache_.lookup(sequence.request, sequence.tokens(), now) : PrefixHit{};
    }

    // Takes the head of the queue. Returns false if it must first wait in `loading_` for its KV.
    bool admit(const PrefixHit& hit, Nanos now) {
        Sequence& sequence = *waiting_.front();
        waiting_.pop_front();
        ++admitted_;
        sequence.is_admitted = true;
        sequence.is_decoding = false;
        sequence.computed = sequence.settled = hit.pages * config_.page_tokens;
        if (context_.served[sequence.request].admitted == kNotYet)
            context_.on_first_admission(sequence.request, hit, now);
        cache_.adopt(sequence, hit, now);
        if (sequence.is_remote) {
            context_.served[sequence.request].transferred = sequence.prompt - sequence.computed;
            sequence.computed = sequence.settled = sequence.prompt;
            sequence.loaded_at = kNever;
            cache_.slide(sequence, now);
            context_.on_progress(sequence.request);
        } else if (hit.must_load()) {
            sequence.loaded_at = cache_.load(sequence.request, hit, now);
        }
        backlog_tokens_ -= sequence.computed;
        if (sequence.loaded_at <= now) return true;
        on_loading(sequence);
        ++new_loads_;
        cache_.grow(sequence, sequence.computed);
        loading_.push_back(&sequence);
        return false;
    }

    // The first request whose KV has come in.
    std::vector<Sequence*>::iterator first_loaded(Nanos now) {
        return std::find_if(loading_.begin(), loading_.end(), [&](const Sequence* s) {
            return s->loaded_at <= now && s->load_seen_after <= steps_ended_;
        });
    }

    // These two need the memory to be there.
    void add_prefill(Sequence& sequence, Tokens chunk) {
        batch_->prefills.push_back({double(sequence.computed), double(chunk)});
        context_.served[sequence.request].recomputed +=
            std::clamp<Tokens>(sequence.computed_before - sequence.computed, 0, chunk);
        sequence.computed += chunk;
        cache_.grow(sequence, sequence.computed);
        if (sequence.computed == sequence.tokens()) sequence.begin_decoding(sequence.generated + 1);
        ++sequence.steps_in_flight;
        next_.push_back({&sequence, chunk});
    }

    void add_decode(Sequence& sequence) {
        batch_->decodes += 1;
        batch_->decode_keys +=
            double(sequence.prefill_end() + 1) + double(sequence.decodes_begun++) * config_.acceptance_length;
        sequence.computed = decoded_to(sequence, 0);
        cache_.grow(sequence, sequence.computed);
        ++sequence.steps_in_flight;
        next_.push_back({&sequence, 0});
    }

    // The tokens that a sequence has KV for, once `more` decodes follow those that have begun.
    Tokens decoded_to(const Sequence& sequence, Tokens more) const {
        return sequence.computed_after(sequence.decodes_begun + more, config_.acceptance_length);
    }

    // Whether the steps in flight take a sequence to its `max_tokens`.
    bool is_finishing(const Sequence& sequence) const {
        return sequence.is_decoding &&
               sequence.generated_after(sequence.decodes_begun, config_.acceptance_length) >= sequence.max_tokens;
    }

    // Lets other requests read the whole pages among a sequence's first `tokens`.
    void publish(Sequence& sequence, Tokens tokens, Nanos now) {
        if (hand_to_cache(sequence, tokens, now)) cache_.grow(sequence, sequence.computed);
    }

    // The same for a sequence that is about to be released. Returns whether there were any new pages.
    bool hand_to_cache(Sequence& sequence, Tokens tokens, Nanos now) {
        const int32_t pages = cache_.whole_pages(sequence, tokens);
        if (pages <= sequence.holding.pinned || !caches_prefixes()) return false;
        std::vector<Span> spans;
        for (int32_t group = 1; group < int32_t(config_.groups.size()); ++group)
            spans_to_keep(sequence, group, sequence.holding.pinned, pages, spans);
        cache_.publish(sequence, pages, spans, now);
        context_.on_publish(sequence.request, pages);
        return true;
    }

    // Keeps a group's state at the last point of its grid within (from, to], if there is one.
    void keep_state(int32_t group, int32_t grid, int32_t from, int32_t to, std::vector<Span>& spans) const {
        if (const int32_t page = to / grid * grid; page > from) spans.push_back(cache_.span_before(group, page));
    }

    // Frees a request's memory, so that it is computed again. The caller puts it back in the queue.
    void preempt(Sequence& sequence, Nanos now) {
        ++context_.served[sequence.request].preemptions;
        sequence.computed_before = std::max(sequence.computed_before, sequence.computed);
        backlog_tokens_ += sequence.is_prefilled() ? sequence.tokens() : sequence.settled;
        retire(sequence, now);
    }

    // Gives a sequence its tokens up to `generated`, which may be its last.
    void emit(Sequence& sequence, Nanos now) {
        Served& served = context_.served[sequence.request];
        if (served.prefilled == kNotYet) served.prefilled = now;
        if (config_.role != Role::kPrefill) note_token(sequence, now);
        if (sequence.generated < sequence.output) return;
        sequence.has_ended = true;
        if (!sequence.is_admitted) {
            waiting_.erase(std::find(waiting_.begin(), waiting_.end(), &sequence));
            backlog_tokens_ -= sequence.tokens();
        }
        if (const auto found = std::find(running_.begin(), running_.end(), &sequence); found != running_.end()) {
            running_.erase(found);
            on_left_batch();
        }
        if (config_.role != Role::kPrefill) {  // or else it holds its KV until that has been sent
            served.end = now;
            served.longest_gap = sequence.longest_gap;
            context_.responses.ended.push_back(sequence.request);
            if (sequence.is_admitted) finish(sequence, now);
        }
        context_.on_progress(sequence.request);
    }

    void forget_if_done(const Sequence& sequence) {
        if (sequence.has_ended && !sequence.steps_in_flight) sequences_.erase(int32_t{sequence.request});
    }

    PoolContext& context_;
    const EngineConfig& config_;
    KvCache cache_;
    std::deque<Sequence*> waiting_;
    std::vector<Sequence*> loading_;
    std::vector<Sequence*> running_;  // oldest first
    size_t admitted_ = 0;             // the requests that hold memory

private:
    struct Work {
        Sequence* sequence;
        Tokens prefill_tokens;  // 0 for a decode
    };

    bool can_decode(Tokens steps) const {
        Demand demand;
        for (const Sequence* sequence : running_) {
            const Tokens tokens = decoded_to(*sequence, steps);
            if (!cache_.only_grows(*sequence, tokens)) return false;
            demand += cache_.demand_to_grow(*sequence, tokens);
        }
        return cache_.fits(demand);
    }

    void apply(const Work& work, Nanos now) {
        Sequence& sequence = *work.sequence;
        if (!sequence.is_admitted && !keeps_token_in_flight()) return;
        const Tokens generated_before = sequence.generated;
        if (work.prefill_tokens) {
            sequence.settled += work.prefill_tokens;
            if (sequence.is_admitted) backlog_tokens_ -= work.prefill_tokens;
            if (!sequence.is_prefilled()) return;
            sequence.generated = sequence.generated_by_prefill;
            if (sequence.is_admitted) {
                publish(sequence, sequence.settled, now);
                cache_.offload(sequence, now);
            }
        } else {
            end_decodes(sequence, 1);
        }
        if (!sequence.is_admitted) backlog_tokens_ += sequence.generated - generated_before;
        emit(sequence, now);
    }

    void end_decodes(Sequence& sequence, Tokens count) {
        sequence.decodes_ended += count;
        sequence.settled = sequence.computed_after(sequence.decodes_ended, config_.acceptance_length);
        sequence.generated = sequence.settled + 1 - sequence.prompt;
    }

    void note_token(Sequence& sequence, Nanos now) {
        if (sequence.last_token_at == kNotYet) {
            context_.served[sequence.request].first_token = now;
            context_.responses.started.push_back(sequence.request);
        } else {
            context_.gaps.add(now - sequence.last_token_at);
            sequence.longest_gap = std::max(sequence.longest_gap, now - sequence.last_token_at);
        }
        sequence.last_token_at = now;
    }

    void finish(Sequence& sequence, Nanos now) {
        on_ended(sequence, now);
        hand_to_cache(sequence, sequence.computed, now);
        cache_.offload(sequence, now);
        retire(sequence, now);
    }

    void retire(Sequence& sequence, Nanos now) {
        cache_.release(sequence, now);
        sequence.is_admitted = false;
        --admitted_;
        has_freed_ = true;
    }

    std::unordered_map<int32_t, Sequence> sequences_;
    std::vector<std::vector<Work>> steps_;  // in flight, oldest first
    std::vector<Work> next_, spare_;
    Batch* batch_ = nullptr;
    Tokens backlog_tokens_ = 0;
    int64_t steps_ended_ = 0, new_loads_ = 0;
    bool has_freed_ = false;
};

}  // namespace sim
