// vLLM 0.36's scheduler: `schedule` in v1/core/sched/scheduler.py. docs/engines.md states its rules.
//
// Running requests go first, oldest first, and new ones share what is left of the step. A page can be read from
// the moment that it is scheduled.
#pragma once

#include "fleet/schedulers/scheduler.h"

namespace sim {

class VllmScheduler : public Scheduler {
public:
    static constexpr bool kIsRadixTree = false;

    VllmScheduler(PoolContext& context, std::vector<KvTier> tiers)
        : Scheduler(context, std::move(tiers), kIsRadixTree) {}

private:
    static constexpr size_t kMostPassedOver = 128;  // vLLM has no such limit, but a burst would then take its square

    void choose(Nanos now) override {
        budget_ = config_.batch_tokens;
        has_preempted_ = false;
        run_from(0, now);
        if (!has_preempted_ && resume_loaded(now)) admit_waiting(now);
    }

    // Decoding only takes memory, so a request that does not fit now fits no better later. That does not hold if
    // what it needs depends on its hit in a tier, which can change at any time.
    bool only_decodes_next() const override {
        return waiting_.empty() || config_.tiers.empty() || (loading_.empty() && config_.groups.size() == 1);
    }
    bool learns_of_loads_from_steps() const override { return true; }
    bool keeps_token_in_flight() const override { return true; }

    // Schedules the running requests from this one on. Each preempts the newest until it has room.
    void run_from(size_t first, Nanos now) {
        for (size_t i = first; i < running_.size() && budget_ > 0; ++i) {
            Sequence& sequence = *running_[i];
            if (is_finishing(sequence)) continue;
            const Tokens chunk = std::min(sequence.tokens() - sequence.computed, budget_);
            const Tokens tokens = sequence.is_decoding ? decoded_to(sequence, 1) : sequence.computed + chunk;
            cache_.slide(sequence, now);
            while (i < running_.size() && !cache_.fits(cache_.demand_to_grow(sequence, tokens))) {
                // A load could fill pages that a step in flight still writes, so with loads, those are not freed.
                if (running_.back()->steps_in_flight && (config_.role != Role::kBoth || !config_.tiers.empty())) return;
                preempt_newest(now);
            }
            if (i == running_.size()) return;
            if (sequence.is_decoding) {
                add_decode(sequence);
                budget_ -= 1 + config_.draft_tokens;
            } else {
                prefill(sequence, chunk, now);
            }
        }
    }

    void prefill(Sequence& sequence, Tokens chunk, Nanos now) {
        add_prefill(sequence, chunk);
        budget_ -= chunk;
        publish(sequence, sequence.computed, now);
    }

    void preempt_newest(Nanos now) {
        Sequence& victim = *running_.back();
        running_.pop_back();
        hand_to_cache(victim, victim.settled, now);
        preempt(victim, now);
        waiting_.push_front(&victim);
        has_preempted_ = true;
    }

    // Runs the requests whose KV has come in. Returns false if one has no room yet, and so holds up the queue.
    bool resume_loaded(Nanos now) {
        for (auto loaded = first_loaded(now); loaded != loading_.end(); loaded = first_loaded(now)) {
            Sequence& sequence = **loaded;
            if (budget_ <= 0 || !cache_.fits(cache_.demand_to_prefill(sequence))) return false;
            loading_.erase(loaded);
            if (std::exchange(sequence.is_remote, false)) {  // it computes the prompt's last token again, to sample
                publish(sequence, sequence.prompt, now);
                sequence.begin_decoding(0);
            }
            running_.push_back(&sequence);
            run_from(running_.size() - 1, now);
        }
        return true;
    }

    // A load cannot be preempted, so it starts only if every prompt that is under way would still have room.
    bool leaves_room(const Sequence& head, const PrefixHit& hit, Demand demand) const {
        if (!head.is_remote)
            demand.main -= (config_.pages_for(head.tokens()) - hit.pages) * config_.groups[0].page_bytes;
        for (const auto* sequences : {&loading_, &running_})
            for (const Sequence* sequence : *sequences)
                if (!sequence->is_decoding) demand += cache_.demand_to_prefill(*sequence);
        return cache_.fits(demand);
    }

    // Takes requests from the head of the queue while the step has room and their whole prompts would fit.
    void admit_waiting(Nanos now) {
        std::vector<Sequence*> passed_over;
        while (budget_ > 0 && !waiting_.empty() && running_.size() + loading_.size() < size_t(config_.max_sequences)) {
            Sequence& head = *waiting_.front();
            const PrefixHit hit = lookup(head, now);
            if (hit.on_gpu < hit.pages && is_being_loaded(head.request, hit.on_gpu)) {
                if (passed_over.size() == kMostPassedOver) break;
                passed_over.push_back(&head);
                waiting_.pop_front();
                continue;
            }
            const Tokens chunk = std::min(head.tokens() - hit.pages * config_.page_tokens, budget_);
            const Demand demand = cache_.demand_to_admit(head, hit, chunk);
            if (!cache_.fits(demand)) break;
            if ((head.is_remote || hit.must_load()) && !leaves_room(head, hit, demand)) break;
            if (!admit(hit, now)) continue;
            running_.push_back(&head);
            prefill(head, chunk, now);
        }
        waiting_.insert(waiting_.begin(), passed_over.begin(), passed_over.end());
    }

    // Whether another request is loading the page that follows the first `pages` of this one's path.
    bool is_being_loaded(int32_t request, int32_t pages) const {
        const auto strand_after = [&](int32_t of) {
            for (const Run& run : context_.paths.of(of))
                if (run.to > pages) return run.strand;
            return -1;
        };
        return std::any_of(loading_.begin(), loading_.end(), [&](const Sequence* other) {
            return other->holding.pinned <= pages && pages * config_.page_tokens < other->computed &&
                   strand_after(other->request) == strand_after(request);
        });
    }

    // Chunked layers keep every page. The others keep only what lets a request resume at a fork that has been seen,
    // or where this prompt ends, whether it is sent again or continued. A state is also kept where the reply ends.
    void spans_to_keep(const Sequence& sequence, int32_t group, int32_t from, int32_t to,
                       std::vector<Span>& spans) const override {
        const KvGroup& layers = config_.groups[group];
        if (layers.kind == GroupKind::kChunked) return spans.push_back({group, from, to});
        const int32_t resent = cache_.whole_pages(sequence, sequence.prompt - 1);
        const int32_t continued = cache_.whole_pages(sequence, sequence.prompt);
        for (const int32_t boundary : {std::min(sequence.holding.fork, resent), resent, continued}) {
            if (layers.kind == GroupKind::kWindow) {
                spans.push_back(
                    {group, std::max(cache_.span_before(group, boundary).from, from), std::min(boundary, to)});
            } else if (boundary / layers.grid_pages * layers.grid_pages <= to) {
                keep_state(group, layers.grid_pages, from, boundary, spans);
            }
        }
        if (layers.kind == GroupKind::kState && sequence.is_prefilled())
            keep_state(group, layers.reply_grid_pages, from, to, spans);
    }

    Tokens budget_ = 0;
    bool has_preempted_ = false;
};

}  // namespace sim
