// One engine: continuous batching over a KV pool. docs/fleets.md states the rules that this file applies.
//
// A step is planned at its start and takes effect at its end. While every request is decoding and none ends,
// the steps differ only in their length, so one plan covers a stretch of them. An arrival cuts it short.
#pragma once

#include <deque>
#include <functional>

#include "fleet/kv_pool.h"
#include "fleet/records.h"
#include "latency/step_model.h"

namespace sim {

// What the replicas of a fleet have in common, and how they tell it what happens.
struct ReplicaContext {
    const Paths& paths;
    const RequestLengths* lengths;
    Served* served;
    EngineConfig config;
    StepModel steps;
    std::function<void(int32_t request, int32_t hit_pages, Nanos now)> on_first_admission = {};
    std::function<void(int32_t request, int32_t pages)> on_publish = {};
    std::function<void(int32_t request)> on_end = {};
};

// The next thing that a replica has to do. At one instant, every step ends before any begins.
struct ReplicaEvent {
    enum Kind { kEndStep, kBeginStep };
    Nanos time = kNever;
    Kind kind = kBeginStep;

    bool operator<(const ReplicaEvent& other) const { return std::tie(time, kind) < std::tie(other.time, other.kind); }
};

// How deep a request's prefix is cached, in pages.
struct PrefixHit {
    int32_t on_gpu, with_host;
};

class Replica {
public:
    Replica(ReplicaContext& context, const EvictionPolicy& policy, KvPool* host)
        : context_(context),
          config_(context.config),
          host_(host),
          pool_(context.paths, policy, config_.capacity_pages, config_.ttl_ns, config_.whole_leaves) {}

    ReplicaEvent next_event() const {
        if (is_stepping()) return {step_ends_.back(), ReplicaEvent::kEndStep};
        return {wake_at_, ReplicaEvent::kBeginStep};
    }

    void handle_next_event() {
        if (is_stepping()) {
            end_step();
        } else {
            begin_step(wake_at_);
        }
    }

    void enqueue(int32_t request, Nanos now) {
        catch_up(now);
        if (is_stepping()) {
            step_ends_.resize(step_ + 1);  // the next step may admit it, so the stretch ends with this one
        } else {
            wake_at_ = std::min(wake_at_, now);
        }
        waiting_.push_back({request, context_.lengths[request].prompt_tokens});
        waiting_tokens_ += waiting_.back().tokens;
    }

    // Takes the first pages of a request's prompt as cached by traffic that the fleet was never sent.
    void preload(int32_t request, int32_t pages, Nanos now) {
        catch_up(now);
        pool_.use(request, pages, now);
    }

    // Brings a stretch up to the step that is under way just before `now`.
    void catch_up(Nanos now) {
        size_t step = step_;
        while (step + 1 < step_ends_.size() && step_ends_[step] < now) ++step;
        if (step == step_) return;
        const auto generated = Tokens(step - step_);
        for (Sequence& sequence : running_) {
            if (!sequence.scheduled) continue;
            sequence.computed += generated;
            sequence.tokens += generated;
            allocate(sequence);
        }
        step_ = step;
    }

    // What a request of so many tokens would read now.
    PrefixHit lookup(int32_t request, Tokens tokens, Nanos now) const {
        const auto most = int32_t((tokens - 1) / config_.page_tokens);  // the last token is always computed
        const int32_t on_gpu = std::min(pool_.held(request, now), most);
        return {on_gpu, host_ ? std::min(host_->held(request, now, on_gpu), most) : on_gpu};
    }

    // The tokens still to be prefilled. Waiting requests count in full, as their hits are not yet known.
    Tokens backlog_tokens() const {
        Tokens tokens = waiting_tokens_;
        for (const Sequence& sequence : running_)
            if (!sequence.decoding) tokens += sequence.tokens - sequence.computed;
        return tokens;
    }

    const KvPool& pool() const { return pool_; }
    size_t waiting() const { return waiting_.size(); }
    size_t running() const { return running_.size(); }
    int64_t peak_pages() const { return peak_pages_; }
    Nanos busy_ns() const { return busy_ns_; }

private:
    struct Sequence {
        int32_t request;
        Tokens tokens;               // its prompt, and what it has generated
        Tokens computed = 0;         // of those, the tokens that have KV
        Tokens computed_before = 0;  // the most that had KV when it was preempted
        Tokens scheduled = 0;        // in the step under way
        int64_t pages = 0;           // allocated
        int32_t pinned = 0;          // of those, the pages that others can read
        Nanos loaded_at = 0;         // when its pages from host memory are in
        bool decoding = false;
    };

    bool is_stepping() const { return !step_ends_.empty(); }
    int64_t pages_for(Tokens tokens) const {
        return (tokens + config_.page_tokens - 1) / config_.page_tokens + config_.window_pages;
    }
    Tokens generated(const Sequence& sequence) const {
        return sequence.tokens - context_.lengths[sequence.request].prompt_tokens;
    }
    Tokens to_generate(const Sequence& sequence) const {
        return context_.lengths[sequence.request].output_tokens - generated(sequence);
    }

    // Memory

    // Gives a sequence the pages for all its tokens.
    void allocate(Sequence& sequence) {
        const int64_t pages = pages_for(sequence.tokens);
        if (pages == sequence.pages) return;
        pool_.reserve(pages - sequence.pages);
        sequence.pages = pages;
        peak_pages_ = std::max(peak_pages_, pool_.in_use());
    }

    // Lets other requests read the whole pages among a sequence's first `tokens`.
    void publish(Sequence& sequence, Tokens tokens, Nanos now) {
        const auto pages =
            int32_t(std::min<Tokens>(tokens / config_.page_tokens, context_.paths.pages(sequence.request)));
        if (pages <= sequence.pinned) return;
        pool_.reserve(sequence.pinned - pages);
        pool_.repin(sequence.request, sequence.pinned, pages, now);
        sequence.pinned = pages;
        context_.on_publish(sequence.request, pages);
    }

    // Frees a sequence's pages, and leaves what it computed in the cache.
    void release(Sequence& sequence, Nanos now) {
        if (sequence.loaded_at <= now) publish(sequence, sequence.computed, now);
        if (host_) host_->use(sequence.request, sequence.pinned, now);
        pool_.reserve(sequence.pinned - sequence.pages);
        pool_.repin(sequence.request, sequence.pinned, 0, now);
    }

    // Whether there are pages for `steps` more steps of the requests that are decoding.
    bool can_decode(Tokens steps) const {
        int64_t pages = 0;
        for (const Sequence& sequence : running_)
            if (sequence.decoding) pages += pages_for(sequence.computed + steps) - sequence.pages;
        return pages <= pool_.available();
    }

    // Scheduling

    void begin_step(Nanos now) {
        batch_.prefills.clear();
        batch_.decodes = 0;
        batch_.decode_keys = 0;
        token_budget_ = config_.batch_tokens;

        bool preempted = false;
        if (config_.mixes_prefill) preempted = schedule_decodes(now);
        for (Sequence& sequence : running_)
            if (!sequence.decoding && sequence.loaded_at <= now) schedule_prefill(sequence, now);
        if (!preempted) admit_waiting(now);
        const bool has_prefills = !batch_.prefills.empty();
        if (!config_.mixes_prefill && !has_prefills) preempted = schedule_decodes(now);

        wake_at_ = next_load_end(now);
        if (!has_prefills && batch_.decodes == 0) {
            if (preempted) wake_at_ = now;  // the memory that it freed may admit a request
            return;
        }
        began_at_ = now;
        step_ = 0;
        step_ends_.push_back(after(now, context_.steps.seconds(batch_)));
        // Decoding only takes memory, so a request that does not fit now fits no better later in the stretch.
        if (!has_prefills && !preempted) plan_stretch();
    }

    Nanos next_load_end(Nanos now) const {
        Nanos first = kNever;
        for (const Sequence& sequence : running_)
            if (sequence.loaded_at > now) first = std::min(first, sequence.loaded_at);
        return first;
    }

    static Nanos after(Nanos time, double seconds) {
        if (!(double(time) + seconds * 1e9 < 4e18)) throw std::overflow_error("the fleet would run for over a century");
        return time + std::max<Nanos>(std::llround(seconds * 1e9), 1);
    }

    // Adds further steps of the same decodes, until one would end, run out of memory, or be joined by a prefill.
    void plan_stretch() {
        Tokens steps = config_.max_stretch;
        for (const Sequence& sequence : running_)
            if (sequence.scheduled) steps = std::min(steps, to_generate(sequence));
        while (steps > 1 && !can_decode(steps)) steps /= 2;
        while (Tokens(step_ends_.size()) < steps && step_ends_.back() < wake_at_) {
            batch_.decode_keys += batch_.decodes;
            step_ends_.push_back(after(step_ends_.back(), context_.steps.seconds(batch_)));
        }
    }

    // Schedules a token of each request that is decoding. Returns whether it had to preempt.
    bool schedule_decodes(Nanos now) {
        const size_t running_before = running_.size();
        while (!can_decode(1)) preempt(now);
        for (Sequence& sequence : running_) {
            if (!sequence.decoding) continue;
            allocate(sequence);
            sequence.scheduled = 1;
            token_budget_ -= 1;
            batch_.decodes += 1;
            batch_.decode_keys += double(sequence.tokens);
        }
        return running_.size() < running_before;
    }

    // Schedules as much of a prompt as the step has room for.
    void schedule_prefill(Sequence& sequence, Nanos now) {
        const Tokens chunk = std::min(sequence.tokens - sequence.computed, token_budget_);
        sequence.scheduled = chunk;
        if (!chunk) return;
        token_budget_ -= chunk;
        batch_.prefills.push_back({double(sequence.computed), double(chunk)});
        context_.served[sequence.request].recomputed +=
            std::clamp<Tokens>(sequence.computed_before - sequence.computed, 0, chunk);
        publish(sequence, sequence.computed + (config_.hits_when_scheduled ? chunk : 0), now);
    }

    // Takes requests from the head of the queue while the step has room and their whole prompts fit.
    void admit_waiting(Nanos now) {
        while (token_budget_ && !waiting_.empty() && running_.size() < size_t(config_.max_sequences)) {
            const Sequence head = waiting_.front();
            const PrefixHit hit = lookup(head.request, head.tokens, now);
            if (pages_for(head.tokens) - pool_.pinned(head.request, hit.on_gpu) > pool_.available()) return;
            waiting_.pop_front();
            waiting_tokens_ -= head.tokens;
            admit(head, hit, now);
        }
    }

    void admit(Sequence sequence, PrefixHit hit, Nanos now) {
        const int32_t request = sequence.request;
        const int32_t from_host = hit.with_host - hit.on_gpu;
        if (Served& served = context_.served[request]; served.admitted == kNotYet) {
            served.admitted = now;
            served.read = hit.with_host * config_.page_tokens;
            served.read_from_host = from_host * config_.page_tokens;
            context_.on_first_admission(request, hit.with_host, now);
        }
        pool_.repin(request, 0, hit.on_gpu, now);
        if (config_.refreshes_waiting) refresh_waiting(now);
        sequence.pinned = hit.on_gpu;
        sequence.pages = hit.on_gpu;
        sequence.computed = hit.with_host * config_.page_tokens;
        allocate(sequence);
        if (from_host > 0) {
            host_->use(request, host_->held(request, now), now);
            link_free_at_ = after(std::max(link_free_at_, now), from_host * config_.host_page_s);
            sequence.loaded_at = link_free_at_;
        }
        running_.push_back(sequence);
        if (sequence.loaded_at <= now) schedule_prefill(running_.back(), now);
    }

    // Marks the cached prefixes of the waiting requests as just used.
    void refresh_waiting(Nanos now) {
        if (waiting_.size() > kMostRefreshed) return;
        for (const Sequence& sequence : waiting_)
            pool_.use(sequence.request, lookup(sequence.request, sequence.tokens, now).on_gpu, now);
    }

    // Sends one running request back to the queue, to be computed again.
    void preempt(Nanos now) {
        auto victim = running_.rbegin();  // from the newest, which thus loses a tie
        if (config_.retracts_shortest) {
            const auto shorter = [&](const Sequence& a, const Sequence& b) { return generated(a) < generated(b); };
            victim = std::min_element(running_.rbegin(), running_.rend(), shorter);
        }
        release(*victim, now);
        ++context_.served[victim->request].preemptions;

        Sequence again{victim->request, victim->tokens};
        again.computed_before = std::max(victim->computed_before, victim->computed);
        if (config_.retracts_shortest) {
            waiting_.push_back(again);
        } else {
            waiting_.push_front(again);
        }
        waiting_tokens_ += again.tokens;
        running_.erase(std::next(victim).base());
    }

    void end_step() {
        const Nanos now = step_ends_.back();
        catch_up(now);
        step_ends_.clear();
        wake_at_ = now;
        busy_ns_ += now - began_at_;
        for (Sequence& sequence : running_)
            if (sequence.scheduled) apply_step(sequence, now);
        const auto has_ended = [&](const Sequence& sequence) { return to_generate(sequence) == 0; };
        running_.erase(std::remove_if(running_.begin(), running_.end(), has_ended), running_.end());
    }

    // Counts a sequence's scheduled tokens as computed. Once all are, it generates one more, which may be its last.
    void apply_step(Sequence& sequence, Nanos now) {
        sequence.computed += sequence.scheduled;
        sequence.scheduled = 0;
        if (!sequence.decoding) {
            publish(sequence, sequence.computed, now);
            if (sequence.computed < sequence.tokens) return;
            if (host_) host_->use(sequence.request, sequence.pinned, now);
            sequence.decoding = true;
        }
        Served& served = context_.served[sequence.request];
        if (served.first_token == kNotYet) served.first_token = now;
        ++sequence.tokens;
        if (to_generate(sequence) > 0) return;
        release(sequence, now);
        served.end = now;
        context_.on_end(sequence.request);
    }

    static constexpr size_t kMostRefreshed = 128;  // with a longer queue, SGLang stops matching prefixes

    ReplicaContext& context_;
    const EngineConfig& config_;
    KvPool* host_;  // null if there is no host memory
    KvPool pool_;
    std::deque<Sequence> waiting_;
    std::vector<Sequence> running_;  // oldest first
    Tokens waiting_tokens_ = 0;
    Nanos wake_at_ = kNever;  // when it next has a reason to schedule
    Nanos link_free_at_ = 0;  // loads from host memory go one at a time
    int64_t peak_pages_ = 0;
    Nanos busy_ns_ = 0;

    // The plan under way.
    Batch batch_;
    Tokens token_budget_ = 0;
    Nanos began_at_ = 0;
    std::vector<Nanos> step_ends_;  // empty between plans
    size_t step_ = 0;               // the one that the sequences have been brought up to
};

}  // namespace sim
