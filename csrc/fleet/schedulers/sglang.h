// SGLang 1.0's scheduler: `get_next_batch_to_run` in srt/managers/scheduler.py, and prefill_admission.py.
// docs/engines.md states its rules.
//
// A step is all prefills if any can run, and else all decodes. A request is admitted only if memory would also hold
// the output that it declares, and a share of what the running ones have yet to generate.
#pragma once

#include "fleet/schedulers/scheduler.h"

namespace sim {

class SglangScheduler : public Scheduler {
public:
    static constexpr bool kIsRadixTree = true;

    SglangScheduler(PoolContext& context, std::vector<KvTier> tiers)
        : Scheduler(context, std::move(tiers), kIsRadixTree), share_(config_.reserved_share) {}

    void skip(const Nanos* ends, Tokens count) override {
        Scheduler::skip(ends, count);
        for (Tokens i = 0; i < count && !running_.empty(); ++i) decay_share();
    }

private:
    static constexpr double kLeastShare = 0.14;  // of the first
    static constexpr double kDecaySteps = 600;
    static constexpr Tokens kRetractSteps = 20;  // of decoding that a retraction makes room for
    static constexpr size_t kMostRefreshed = 128;
    static constexpr int64_t kRefreshInterval = 32;
    static constexpr Tokens kDecodePoolReserve = 512;

    struct Prefill {
        Sequence* sequence;
        Tokens chunk;
    };

    void choose(Nanos now) override {
        if (chunked_) publish(*chunked_, chunked_->computed, now);
        if (config_.role == Role::kDecode) receive(now);
        if (!admitted_ && waiting_.empty()) share_ = config_.reserved_share;
        if (!choose_prefills(now)) choose_decodes(now);
    }

    bool only_decodes_next() const override {
        const bool queue_is_stuck = waiting_.empty() || waiting_.front()->is_remote || (is_full_ && !running_.empty());
        return !chunked_ && !has_loaded_left_ && queue_is_stuck;
    }
    bool keeps_token_in_flight() const override { return false; }
    bool learns_of_loads_from_steps() const override { return false; }
    void on_loading(Sequence& sequence) override { sequence.holding.least_tokens = sequence.tokens(); }
    bool caches_prefixes() const override { return config_.role != Role::kDecode; }
    void on_left_batch() override { is_full_ = false; }
    void on_ended(Sequence& sequence, Nanos now) override {
        cache_.touch(sequence.request, sequence.holding.pinned, now);
    }

    // The output that a request could still declare, given the memory.
    Tokens max_tokens(const Sequence& sequence) const {
        const Tokens capacity = config_.capacity_bytes / config_.groups[0].page_bytes * config_.page_tokens;
        return std::max(std::min(sequence.max_tokens, capacity - sequence.prompt - config_.page_tokens - 1),
                        sequence.output);
    }
    Tokens to_reserve(const Sequence& sequence) const {
        return std::min(max_tokens(sequence) - sequence.generated, config_.reserved_tokens);
    }

    void decay_share() {
        const double least = config_.reserved_share * kLeastShare;
        share_ = std::max(share_ - (config_.reserved_share - least) / kDecaySteps, least);
    }

    // Prefills

    // Memory is taken only once the whole batch has locked its prefixes, so none evicts another's.
    bool choose_prefills(Nanos now) {
        if (running_.empty()) is_full_ = false;
        has_loaded_left_ = first_loaded(now) != loading_.end();
        const bool can_admit = !is_full_ && !waiting_.empty() && !waiting_.front()->is_remote;
        if (!chunked_ && !has_loaded_left_ && !can_admit) return false;
        if (!chunked_ && !has_loaded_left_ && !has_slot()) {
            is_full_ = true;
            return false;
        }
        refresh_waiting(now);

        prefills_.clear();
        budget_ = config_.batch_tokens;
        owed_ = {};
        set_aside_ = 0;
        for (const Sequence* sequence : running_) set_aside_ += double(to_reserve(*sequence)) * share_;
        if (!chunked_ || resume(*chunked_, now)) {
            resume_loaded(now);
            admit_waiting(now);
        }
        for (const auto [sequence, chunk] : prefills_) {
            add_prefill(*sequence, chunk);
            if (sequence != chunked_) running_.push_back(sequence);
        }
        if (chunked_ && !prefills_.empty()) is_full_ = false;
        if (chunked_ && prefills_.empty() && running_.empty() && !loading_.empty() && !chunked_->steps_in_flight)
            retract(*std::exchange(chunked_, nullptr), now);  // requests behind it hold the memory that it needs
        return !prefills_.empty();
    }

    bool has_slot() const { return admitted_ < size_t(config_.max_sequences); }
    double spare_tokens() const { return double(cache_.available_tokens()) - set_aside_; }

    // Goes on with a prompt that was cut short, or has been loaded. Returns false if there is no memory for it.
    bool resume(Sequence& sequence, Nanos now) {
        const Tokens held =
            std::max(config_.pages_for(sequence.computed) * config_.page_tokens, sequence.holding.least_tokens) -
            sequence.computed;
        const Tokens room = held + std::max<Tokens>(Tokens(spare_tokens()), 0);
        const Tokens chunk = std::min({sequence.tokens() - sequence.computed, budget_, room});
        cache_.slide(sequence, now);
        chunked_ = &sequence;
        if (chunk <= 0 || !cache_.fits(owed_ + cache_.demand_to_grow(sequence, sequence.computed + chunk)))
            return false;
        chunked_ = nullptr;
        take(sequence, chunk, held);
        return true;
    }

    void resume_loaded(Nanos now) {
        for (auto loaded = first_loaded(now); loaded != loading_.end(); loaded = first_loaded(now)) {
            if (budget_ <= 0 || chunked_) return;
            Sequence& sequence = **loaded;
            loading_.erase(loaded);
            resume(sequence, now);
        }
    }

    // Puts a chunk in the batch, of which `held` tokens have their memory already.
    void take(Sequence& sequence, Tokens chunk, Tokens held) {
        prefills_.push_back({&sequence, chunk});
        budget_ -= chunk;
        owed_ += cache_.demand_to_grow(sequence, sequence.computed + chunk);
        set_aside_ += double((config_.pages_for(std::max<Tokens>(chunk - held, 0)) + 1) * config_.page_tokens);
        if (sequence.computed + chunk < sequence.tokens()) {
            chunked_ = &sequence;
        } else {
            set_aside_ += double(std::min(max_tokens(sequence), config_.reserved_tokens));
            owed_ += cache_.demand_to_fill_windows(chunk, to_reserve(sequence));
        }
    }

    void admit_waiting(Nanos now) {
        while (!waiting_.empty() && !waiting_.front()->is_remote && (budget_ > 0 || spare_tokens() <= 0)) {
            if (!has_slot()) is_full_ = true;
            if (is_full_) return;
            Sequence& head = *waiting_.front();
            const PrefixHit hit = lookup(head, now);
            cache_.touch(head.request, hit.on_gpu, now);
            const Tokens left = head.tokens() - hit.pages * config_.page_tokens, chunk = std::min(left, budget_);
            if (!has_room(head, hit, chunk)) {
                is_full_ = true;
                return;
            }
            if (chunked_) return;  // only one prompt is cut short at a time
            if (admit(hit, now)) take(head, chunk, 0);
            if (spare_tokens() <= 0) is_full_ = true;
        }
    }

    bool has_room(const Sequence& head, const PrefixHit& hit, Tokens chunk) const {
        if (!admitted_) return true;  // the fleet sends only what fits an empty rank
        const Demand demand = cache_.demand_to_admit(head, hit, chunk);
        // The demand counts the cached pages that it would lock. SGLang does not round the prompt up to a page here.
        const int64_t pages = demand.main / config_.groups[0].page_bytes;
        const Tokens tokens = head.tokens() + (pages - config_.pages_for(head.tokens())) * config_.page_tokens;
        return double(tokens + to_reserve(head) + config_.page_tokens) < spare_tokens() &&
               cache_.fits(owed_ + demand + cache_.demand_to_fill_windows(chunk, to_reserve(head)));
    }

    // Now and then, marks the cached prefixes of the first waiting requests as just used, the head's last.
    void refresh_waiting(Nanos now) {
        if (waiting_.empty() || !caches_prefixes() || refreshes_++ % kRefreshInterval) return;
        for (size_t i = std::min(waiting_.size(), kMostRefreshed); i-- > 0;) {
            const Sequence& sequence = *waiting_[i];
            cache_.touch(sequence.request, cache_.lookup(sequence.request, sequence.tokens() + 1, now).on_gpu, now);
        }
    }

    // Decodes

    void choose_decodes(Nanos now) {
        const size_t before = running_.size();
        const auto finishing = [&](const Sequence* sequence) { return is_finishing(*sequence); };
        running_.erase(std::remove_if(running_.begin(), running_.end(), finishing), running_.end());
        const bool some_finish = running_.size() < before;
        if (some_finish) is_full_ = false;
        if (running_.empty()) return;

        for (Sequence* sequence : running_) cache_.slide(*sequence, now);
        if (can_decode_all()) {
            decay_share();
        } else if (some_finish) {
            return;  // their memory is about to be free
        } else {
            retract_until_decodes_fit(now);
        }
        for (Sequence* sequence : running_) add_decode(*sequence);
    }

    bool can_decode_all() const {
        Demand demand;
        for (const Sequence* sequence : running_) demand += cache_.demand_to_grow(*sequence, decoded_to(*sequence, 1));
        return cache_.fits(demand);
    }

    // The request that has generated least goes first; of equals, the longest prompt, and then the newest.
    void retract_until_decodes_fit(Nanos now) {
        const auto goes_first = [](const Sequence* a, const Sequence* b) {
            return std::tie(a->generated, b->prompt) < std::tie(b->generated, a->prompt);
        };
        do {
            const auto victim = std::min_element(running_.rbegin(), running_.rend(), goes_first);
            retract(**victim, now);
            running_.erase(std::next(victim).base());
            cache_.evict_for(Tokens(running_.size()) * kRetractSteps);
        } while (!can_decode_all());

        Tokens generated = 0, declared = 0;
        for (const Sequence* sequence : running_) {
            generated += sequence->generated + kRetractSteps;
            declared += max_tokens(*sequence);
        }
        share_ = std::min(double(generated) / double(declared + 1), 1.0);
        is_full_ = false;
    }

    void retract(Sequence& sequence, Nanos now) {
        preempt(sequence, now);
        // In a decode pool, it resumes before any new request is given room.
        if (config_.role == Role::kDecode) return waiting_.push_front(&sequence);
        waiting_.push_back(&sequence);
    }

    // In a decode pool: starts the requests whose KV has come, each with its first token, and makes room for more.
    void receive(Nanos now) {
        for (auto loaded = first_loaded(now); loaded != loading_.end(); loaded = first_loaded(now)) {
            Sequence& sequence = **loaded;
            loading_.erase(loaded);
            sequence.is_remote = false;
            sequence.begin_decoding(sequence.generated = 1);
            running_.push_back(&sequence);
            emit(sequence, now);
            forget_if_done(sequence);
        }
        while (!waiting_.empty() && waiting_.front()->is_remote && has_slot()) {
            const Sequence& head = *waiting_.front();
            const Tokens tokens = head.prompt + Tokens(admitted_ + 1) * kDecodePoolReserve;
            if (admitted_ && (tokens > cache_.available_tokens() || !cache_.fits(cache_.demand_to_admit(head, {}, 0))))
                return;
            admit({}, now);
        }
    }

    // A request can resume at a fork that has been seen, and wherever one stopped: after a chunk, a prompt or a reply.
    void spans_to_keep(const Sequence& sequence, int32_t group, int32_t from, int32_t to,
                       std::vector<Span>& spans) const override {
        const KvGroup& layers = config_.groups[group];
        for (const int32_t boundary : {sequence.holding.fork, to}) {
            if (boundary <= from || boundary > to) continue;
            if (layers.kind == GroupKind::kState) {
                keep_state(group, sequence.decodes_ended ? layers.reply_grid_pages : layers.grid_pages, from, boundary,
                           spans);
            } else {
                spans.push_back(cache_.span_before(group, boundary));
            }
        }
    }

    double share_;                 // of the running requests' declared output that is set aside
    bool is_full_ = false;         // no request is tried again until one leaves the batch
    Sequence* chunked_ = nullptr;  // whose prompt was cut short
    int64_t refreshes_ = 0;
    bool has_loaded_left_ = false;

    // The batch of prefills being chosen.
    std::vector<Prefill> prefills_;
    Tokens budget_ = 0;
    Demand owed_;
    double set_aside_ = 0;  // tokens, which include those owed
};

}  // namespace sim
