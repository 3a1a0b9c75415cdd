// Replicas and their host memory, stepped in order of time. sim/fleet/replay.py sends and routes the requests.
#pragma once

#include <memory>

#include "fleet/eviction/lru.h"
#include "fleet/records.h"
#include "fleet/replica.h"

namespace sim {

class Fleet {
public:
    Fleet(const Paths& paths, const RequestLengths* lengths, Served* served, const EngineConfig& config,
          const StepModel& steps, std::unique_ptr<EvictionPolicy> policy, int32_t replicas)
        : context_{paths, lengths, served, config, steps},
          policy_(std::move(policy)),
          host_policy_(paths),
          next_events_(replicas),
          ever_sent_(paths),
          ever_computed_(paths),
          sent_before_(paths.requests),
          awaited_(paths.requests) {
        context_.on_first_admission = [this](int32_t request, int32_t hit, Nanos now) {
            find_cause(request, hit, now);
        };
        context_.on_publish = [this](int32_t request, int32_t pages) { ever_computed_.extend(request, pages); };
        context_.on_end = [this](int32_t request) {
            if (awaited_[request]) ended_.push_back(request);
        };
        const int64_t host_pages = config.shares_host ? config.host_pages * replicas : config.host_pages;
        for (int32_t i = 0; i < replicas; ++i) {
            const bool needs_host_pool = host_pages > 0 && (i == 0 || !config.shares_host);
            if (needs_host_pool) hosts_.emplace_back(paths, host_policy_, host_pages, config.ttl_ns);
            replicas_.emplace_back(context_, *policy_, hosts_.empty() ? nullptr : &hosts_.back());
        }
    }

    // Ends every step due by `until`, and begins those before it, so that an arrival then joins the next batch.
    // It stops early when an awaited request ends. Returns the time reached.
    Nanos advance(Nanos until) {
        ended_.clear();
        while (true) {
            const auto event = std::min_element(next_events_.begin(), next_events_.end());
            const bool is_due = *event < ReplicaEvent{until, ReplicaEvent::kBeginStep};
            if (!is_due) return until;
            Replica& replica = replicas_[event - next_events_.begin()];
            replica.handle_next_event();
            if (!ended_.empty()) until = event->time;
            *event = replica.next_event();
        }
    }

    // Has `advance` stop when a request ends. Returns false if it has ended already.
    bool await_end(int32_t request) {
        awaited_[request] = context_.served[request].end == kNotYet;
        return awaited_[request];
    }

    // The awaited requests that ended in the last `advance`.
    const std::vector<int32_t>& ended() const { return ended_; }

    void send(int32_t request, int32_t replica, Nanos now) {
        context_.served[request].sent = now;
        context_.served[request].replica = replica;
        sent_before_[request] = ever_sent_.covered(request);
        ever_sent_.extend(request, int32_t(prompt_tokens(request) / page_tokens()));
        if (const auto warm = int32_t(context_.lengths[request].warm_tokens / page_tokens())) {
            replicas_[replica].preload(request, warm, now);
            ever_computed_.extend(request, warm);
        }
        replicas_[replica].enqueue(request, now);
        next_events_[replica] = replicas_[replica].next_event();
    }

    size_t replicas() const { return replicas_.size(); }

    // Each replica's waiting and running requests.
    std::vector<size_t> loads() const {
        std::vector<size_t> loads;
        for (const Replica& replica : replicas_) loads.push_back(replica.waiting() + replica.running());
        return loads;
    }

    ReplicaStates replica_states(int32_t request, Nanos now) {
        ReplicaStates states(replicas_.size());
        for (size_t i = 0; i < replicas_.size(); ++i) {
            Replica& replica = replicas_[i];
            replica.catch_up(now);
            const PrefixHit hit = replica.lookup(request, prompt_tokens(request), now);
            states.gpu_hit_tokens[i] = hit.on_gpu * page_tokens();
            states.host_hit_tokens[i] = (hit.with_host - hit.on_gpu) * page_tokens();
            states.backlog_tokens[i] = replica.backlog_tokens();
            states.in_use_tokens[i] = replica.pool().in_use() * page_tokens();
        }
        return states;
    }

    Occupancy occupancy(Nanos now) {
        Occupancy sum;
        for (Replica& replica : replicas_) {
            replica.catch_up(now);
            sum.in_use_tokens += replica.pool().in_use() * page_tokens();
            sum.cached_tokens += replica.pool().cached() * page_tokens();
            sum.waiting += replica.waiting();
            sum.running += replica.running();
        }
        return sum;
    }

    // For each replica, since their sum could overflow.
    std::vector<Nanos> busy_ns() const {
        std::vector<Nanos> busy;
        for (const Replica& replica : replicas_) busy.push_back(replica.busy_ns());
        return busy;
    }

    // The most that was ever in use on one replica.
    Tokens peak_tokens() const {
        int64_t pages = 0;
        for (const Replica& replica : replicas_) pages = std::max(pages, replica.peak_pages());
        return pages * page_tokens();
    }

private:
    Tokens page_tokens() const { return context_.config.page_tokens; }
    Tokens prompt_tokens(int32_t request) const { return context_.lengths[request].prompt_tokens; }

    // Records what a request lost, and the cause of most of it. Depths are in pages.
    void find_cause(int32_t request, int32_t hit, Nanos now) {
        Served& served = context_.served[request];
        const Tokens prompt = prompt_tokens(request);
        const int32_t computed = ever_computed_.covered(request);
        const int32_t seen = std::max(sent_before_[request], computed);
        const auto best_hit = int32_t(std::min<Tokens>(seen, (prompt - 1) / page_tokens()));
        if (best_hit <= hit) return;
        served.lost = (best_hit - hit) * page_tokens();

        const int32_t elsewhere = deepest_hit_elsewhere(request, std::min(best_hit, computed), now);
        // At time 0, nothing has expired.
        const int32_t without_ttl = replicas_[served.replica].lookup(request, prompt, 0).with_host;
        // Each cause accounts for the pages beyond those of the one before it.
        const std::pair<Cause, int32_t> depths[] = {
            {kExpired, without_ttl}, {kRoutedAway, elsewhere}, {kEvicted, computed}, {kRace, best_hit}};
        int32_t explained = hit, most_lost = 0;
        for (const auto& [cause, depth] : depths) {
            const int32_t lost = std::max(std::min(depth, best_hit) - explained, 0);
            if (lost > most_lost) {
                most_lost = lost;
                served.cause = cause;
            }
            explained += lost;
        }
    }

    // The best hit that another replica would give a request. It looks no further once it has found `enough`.
    int32_t deepest_hit_elsewhere(int32_t request, int32_t enough, Nanos now) {
        const int32_t own = context_.served[request].replica;
        int32_t deepest = 0;
        for (int32_t i = 0; i < int32_t(replicas_.size()) && deepest < enough; ++i) {
            if (i == own) continue;
            // At one instant, replicas begin steps in order, so the earlier ones have begun theirs.
            replicas_[i].catch_up(i < own ? now + 1 : now);
            deepest = std::max(deepest, replicas_[i].lookup(request, prompt_tokens(request), now).with_host);
        }
        return deepest;
    }

    ReplicaContext context_;
    std::unique_ptr<EvictionPolicy> policy_;
    Lru host_policy_;
    std::deque<KvPool> hosts_;  // a deque, since replicas point into it as it grows
    std::deque<Replica> replicas_;
    std::vector<ReplicaEvent> next_events_;  // of each replica
    Reach ever_sent_, ever_computed_;
    std::vector<int32_t> sent_before_;  // of each request, the pages that had been sent before it
    std::vector<bool> awaited_;
    std::vector<int32_t> ended_;
};

}  // namespace sim
