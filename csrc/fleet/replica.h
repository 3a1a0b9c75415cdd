// One engine: continuous batching over a KV pool. docs/fleets.md states the rules that this file applies.
//
// A step is planned at its start and takes effect at its end. While every request is decoding and none ends,
// the steps differ only in their length, so one plan covers a stretch of them. An arrival cuts it short.
#pragma once

#include <deque>
#include <functional>

#include "fleet/kv_pool.h"
#include "latency/step_model.h"

namespace sim {

struct Engine {
    Tokens page_tokens, batch_tokens;
    int64_t capacity_pages, sequence_pages;  // the second is what a running request needs for sliding windows
    int64_t host_pages;
    Nanos ttl;
    double host_page_s;  // to load a page from host memory
    int32_t max_sequences, max_stretch;
    bool hits_when_scheduled, mixes_prefill, retracts_shortest, whole_leaves, refreshes_waiting, shares_host;
};

struct Job {
    int32_t prompt_tokens, output_tokens;
};

struct Served {
    Nanos sent, admitted, first_token, end;  // -1 until then
    Tokens read, read_from_host, lost, recomputed;
    int32_t replica, preemptions;
    uint8_t cause;
};

// What the replicas of a fleet have in common.
struct Shared {
    const Paths& paths;
    const Job* jobs;
    Served* served;
    Engine engine;
    StepModel steps;
    std::function<void(int32_t request, int32_t hit_pages, Nanos now)> admitted;  // for the first time
    std::function<void(int32_t request, int32_t pages)> computed;
    std::function<void(int32_t request)> ended;
};

class Replica {
public:
    Replica(Shared& shared, const Policy& policy, KvPool* host)
        : shared_(shared),
          engine_(shared.engine),
          host_(host),
          pool_(shared.paths, policy, engine_.capacity_pages, engine_.ttl, engine_.whole_leaves) {}

    // When it next has something to do, and whether that is to begin a step and not to end one.
    std::pair<Nanos, bool> next() const { return {ends_.empty() ? wake_ : ends_.back(), ends_.empty()}; }

    void act() { ends_.empty() ? begin_step(wake_) : end_step(); }

    void enqueue(int32_t request, Nanos now) {
        catch_up(now);
        if (ends_.empty()) wake_ = std::min(wake_, now);
        else ends_.resize(step_ + 1);
        waiting_.push_back({request, shared_.jobs[request].prompt_tokens});
        waiting_tokens_ += waiting_.back().known;
    }

    // Brings a stretch up to the step that is under way just before `now`.
    void catch_up(Nanos now) {
        size_t step = step_;
        while (step + 1 < ends_.size() && ends_[step] < now) ++step;
        if (step == step_) return;
        for (Sequence& s : running_)
            if (s.chunk) s.computed += step - step_, s.known += step - step_, allocate(s, s.known);
        step_ = step;
    }

    // The pages that a request would read now: on the GPU, and with host memory too.
    std::pair<int32_t, int32_t> lookup(int32_t request, Tokens known, Nanos now) const {
        const auto most = int32_t((known - 1) / engine_.page_tokens);  // the last token is always computed
        const int32_t on_gpu = std::min(pool_.held(request, now), most);
        return {on_gpu, host_ ? std::min(host_->held(request, now, on_gpu), most) : on_gpu};
    }

    Tokens backlog_tokens() const {
        Tokens tokens = waiting_tokens_;
        for (const Sequence& s : running_) tokens += s.decoding ? 0 : s.known - s.computed;
        return tokens;
    }

    const KvPool& pool() const { return pool_; }
    size_t waiting() const { return waiting_.size(); }
    size_t running() const { return running_.size(); }
    int64_t peak_pages = 0;
    Nanos busy = 0;

private:
    struct Sequence {
        int32_t request;
        Tokens known;         // its prompt, and what it has generated
        Tokens computed = 0;  // of those, the tokens that have KV
        Tokens most_computed = 0;
        Tokens chunk = 0;    // in the step under way
        int64_t pages = 0;   // allocated
        int32_t pinned = 0;  // of those, the pages that others can read
        Nanos loaded = 0;    // when its pages from host memory are in
        bool decoding = false;
    };

    int64_t pages_for(Tokens tokens) const {
        return (tokens + engine_.page_tokens - 1) / engine_.page_tokens + engine_.sequence_pages;
    }
    Tokens generated(const Sequence& s) const { return s.known - shared_.jobs[s.request].prompt_tokens; }
    Tokens to_generate(const Sequence& s) const { return shared_.jobs[s.request].output_tokens - generated(s); }

    // Memory

    void allocate(Sequence& s, Tokens tokens) {
        if (pages_for(tokens) == s.pages) return;
        pool_.reserve(pages_for(tokens) - s.pages);
        s.pages = pages_for(tokens);
        peak_pages = std::max(peak_pages, pool_.in_use());
    }

    // Lets other requests read the whole pages among a sequence's first `tokens`.
    void publish(Sequence& s, Tokens tokens, Nanos now) {
        const auto pages = int32_t(std::min<Tokens>(tokens / engine_.page_tokens, shared_.paths.pages(s.request)));
        if (pages <= s.pinned) return;
        pool_.reserve(s.pinned - pages);
        pool_.repin(s.request, s.pinned, pages, now);
        s.pinned = pages;
        shared_.computed(s.request, pages);
    }

    void release(Sequence& s, Nanos now) {
        if (s.loaded <= now) publish(s, s.computed, now);
        if (host_) host_->use(s.request, s.pinned, now);
        pool_.reserve(s.pinned - s.pages);
        pool_.repin(s.request, s.pinned, 0, now);
    }

    // The pages that the decoding requests need for `steps` more steps.
    int64_t growth(Tokens steps) const {
        int64_t pages = 0;
        for (const Sequence& s : running_) pages += s.decoding ? pages_for(s.computed + steps) - s.pages : 0;
        return pages;
    }

    // Scheduling

    void begin_step(Nanos now) {
        batch_.prefills.clear();
        batch_.decodes = batch_.decode_keys = 0;
        budget_ = engine_.batch_tokens;
        bool preempted = false;
        if (engine_.mixes_prefill) preempted = schedule_decodes(now);
        const Tokens before = budget_;
        for (Sequence& s : running_)
            if (!s.decoding && s.loaded <= now) schedule_prefill(s, now);
        while (!preempted && budget_ && !waiting_.empty() && admit(now)) {
        }
        const bool prefills = budget_ < before;
        if (!engine_.mixes_prefill && !prefills) preempted = schedule_decodes(now);

        wake_ = kNever;
        for (const Sequence& s : running_)
            if (s.loaded > now) wake_ = std::min(wake_, s.loaded);
        if (budget_ == engine_.batch_tokens) {
            if (preempted) wake_ = now;
            return;
        }
        began_ = now, step_ = 0;
        ends_.push_back(after(now, shared_.steps.seconds(batch_)));
        // Decoding only takes memory, so a request that does not fit now fits no better later in the stretch.
        if (!prefills && !preempted) plan_stretch();
    }

    static Nanos after(Nanos time, double seconds) {
        if (!(double(time) + seconds * 1e9 < 4e18)) throw std::overflow_error("the fleet would run for over a century");
        return time + std::max<Nanos>(std::llround(seconds * 1e9), 1);
    }

    void plan_stretch() {
        Tokens most = engine_.max_stretch;
        for (const Sequence& s : running_)
            if (s.chunk) most = std::min(most, to_generate(s));
        while (most > 1 && growth(most) > pool_.available()) most /= 2;
        while (Tokens(ends_.size()) < most && ends_.back() < wake_) {
            batch_.decode_keys += batch_.decodes;
            ends_.push_back(after(ends_.back(), shared_.steps.seconds(batch_)));
        }
    }

    // Returns whether it had to preempt.
    bool schedule_decodes(Nanos now) {
        const size_t before = running_.size();
        while (growth(1) > pool_.available()) preempt(now);
        for (Sequence& s : running_) {
            if (!s.decoding) continue;
            allocate(s, s.known);
            s.chunk = 1, --budget_;
            ++batch_.decodes, batch_.decode_keys += double(s.known);
        }
        return running_.size() < before;
    }

    void schedule_prefill(Sequence& s, Nanos now) {
        s.chunk = std::min(s.known - s.computed, budget_);
        if (!s.chunk) return;
        budget_ -= s.chunk;
        batch_.prefills.push_back({double(s.computed), double(s.chunk)});
        shared_.served[s.request].recomputed += std::clamp<Tokens>(s.most_computed - s.computed, 0, s.chunk);
        publish(s, s.computed + (engine_.hits_when_scheduled ? s.chunk : 0), now);
    }

    // Takes the head of the queue if its whole prompt fits.
    bool admit(Nanos now) {
        if (running_.size() >= size_t(engine_.max_sequences)) return false;
        Sequence s = waiting_.front();
        const auto [on_gpu, hit] = lookup(s.request, s.known, now);
        if (pages_for(s.known) - pool_.pinned(s.request, on_gpu) > pool_.available()) return false;
        waiting_.pop_front();
        waiting_tokens_ -= s.known;
        if (Served& served = shared_.served[s.request]; served.admitted < 0) {
            served.admitted = now;
            served.read = hit * engine_.page_tokens, served.read_from_host = (hit - on_gpu) * engine_.page_tokens;
            shared_.admitted(s.request, hit, now);
        }
        pool_.repin(s.request, 0, on_gpu, now);
        if (engine_.refreshes_waiting && waiting_.size() <= kMostRefreshed)
            for (const Sequence& w : waiting_) pool_.use(w.request, lookup(w.request, w.known, now).first, now);
        s.pages = s.pinned = on_gpu, s.computed = hit * engine_.page_tokens;
        allocate(s, s.known);
        if (hit > on_gpu) {
            host_->use(s.request, host_->held(s.request, now), now);
            s.loaded = link_free_ = after(std::max(link_free_, now), (hit - on_gpu) * engine_.host_page_s);
        }
        running_.push_back(s);
        if (s.loaded <= now) schedule_prefill(running_.back(), now);
        return true;
    }

    void preempt(Nanos now) {
        auto victim = running_.end() - 1;
        for (auto s = victim; engine_.retracts_shortest && s-- != running_.begin();)
            if (generated(*s) < generated(*victim)) victim = s;
        release(*victim, now);
        ++shared_.served[victim->request].preemptions;
        const Sequence again{victim->request, victim->known, 0, std::max(victim->most_computed, victim->computed)};
        engine_.retracts_shortest ? waiting_.push_back(again) : waiting_.push_front(again);
        waiting_tokens_ += again.known;
        running_.erase(victim);
    }

    void end_step() {
        const Nanos now = wake_ = ends_.back();
        catch_up(now);
        ends_.clear();
        busy += now - began_;
        size_t kept = 0;
        for (Sequence& s : running_)
            if (!s.chunk || advance(s, now)) running_[kept++] = s;
        running_.resize(kept);
    }

    // Returns whether the request goes on.
    bool advance(Sequence& s, Nanos now) {
        Served& served = shared_.served[s.request];
        s.computed += s.chunk, s.chunk = 0;
        if (!s.decoding) publish(s, s.computed, now);
        if (s.computed < s.known) return true;
        if (!s.decoding && host_) host_->use(s.request, s.pinned, now);
        if (served.first_token < 0) served.first_token = now;
        ++s.known, s.decoding = true;
        if (to_generate(s) > 0) return true;
        release(s, now);
        served.end = now;
        shared_.ended(s.request);
        return false;
    }

    static constexpr size_t kMostRefreshed = 128;  // with a longer queue, SGLang stops matching prefixes

    Shared& shared_;
    const Engine& engine_;
    KvPool* host_;
    KvPool pool_;
    std::deque<Sequence> waiting_;
    std::vector<Sequence> running_;  // oldest first
    Tokens waiting_tokens_ = 0;
    Nanos wake_ = kNever, link_free_ = 0;

    // The plan under way.
    Batch batch_;
    Tokens budget_ = 0;
    Nanos began_ = 0;
    std::vector<Nanos> ends_;  // of each of its steps; empty between plans
    size_t step_ = 0;          // the one that the sequences have been brought up to
};

}  // namespace sim
