// Replicas and their host memory, stepped in order of time. sim/fleet/replay.py sends and routes the requests.
#pragma once

#include <memory>

#include "tree/causes.h"
#include "fleet/eviction/lru.h"
#include "fleet/replica.h"

namespace sim {

// A replica as a router sees it, for one request.
struct Outlook {
    Tokens on_gpu, with_host, backlog, in_use;
};

struct Sample {
    Tokens in_use, cached;
    int64_t waiting, running;
};

class Fleet {
public:
    Fleet(const Paths& paths, const Job* jobs, Served* served, const Engine& engine, const StepModel& steps,
          std::unique_ptr<Policy> policy, int32_t replicas)
        : shared_{paths, jobs, served, engine, steps, {}, {}, {}},
          policy_(std::move(policy)),
          host_policy_(paths),
          sent_(paths),
          computed_(paths),
          offered_(paths.requests),
          awaited_(paths.requests) {
        shared_.admitted = [this](int32_t request, int32_t hit, Nanos now) { find_cause(request, hit, now); };
        shared_.computed = [this](int32_t request, int32_t pages) { computed_.extend(request, pages); };
        shared_.ended = [this](int32_t request) {
            if (awaited_[request]) ended_.push_back(request);
        };
        for (int32_t i = 0; i < replicas; ++i) {
            if (engine.host_pages && (hosts_.empty() || !engine.shares_host))
                hosts_.emplace_back(paths, host_policy_, engine.host_pages * (engine.shares_host ? replicas : 1),
                                    engine.ttl);
            replicas_.emplace_back(shared_, *policy_, hosts_.empty() ? nullptr : &hosts_.back());
        }
        next_.assign(replicas, {kNever, true});
    }

    // Ends every step due by `until`, and begins those before it, so that an arrival then joins the next batch.
    // It stops early when an awaited request ends. Returns the time reached, and those requests.
    std::pair<Nanos, std::vector<int32_t>> advance(Nanos until) {
        ended_.clear();
        for (;;) {
            const auto first = std::min_element(next_.begin(), next_.end());
            if (*first >= std::pair{until, true}) return {until, ended_};
            const Nanos now = first->first;
            Replica& replica = replicas_[first - next_.begin()];
            replica.act();
            *first = replica.next();
            if (!ended_.empty()) until = now;
        }
    }

    // Returns false if the request has ended already.
    bool await(int32_t request) { return awaited_[request] = shared_.served[request].end < 0; }

    void send(int32_t request, int32_t replica, Nanos now) {
        shared_.served[request].sent = now, shared_.served[request].replica = replica;
        const Tokens prompt = shared_.jobs[request].prompt_tokens, page = shared_.engine.page_tokens;
        offered_[request] = sent_.covered(request);
        sent_.extend(request, int32_t(prompt / page));
        replicas_[replica].enqueue(request, now);
        next_[replica] = replicas_[replica].next();
    }

    Outlook outlook(int32_t request, int32_t index, Nanos now) {
        Replica& replica = replicas_[index];
        replica.catch_up(now);
        const auto [on_gpu, with_host] = replica.lookup(request, shared_.jobs[request].prompt_tokens, now);
        const Tokens page = shared_.engine.page_tokens;
        return {on_gpu * page, with_host * page, replica.backlog_tokens(), replica.pool().in_use() * page};
    }

    Sample sample(Nanos now) {
        Sample sum{};
        for (Replica& replica : replicas_) {
            replica.catch_up(now);
            sum.in_use += replica.pool().in_use() * shared_.engine.page_tokens;
            sum.cached += replica.pool().cached() * shared_.engine.page_tokens;
            sum.waiting += replica.waiting(), sum.running += replica.running();
        }
        return sum;
    }

    const std::deque<Replica>& replicas() const { return replicas_; }

private:
    // Each cause accounts for the pages beyond those of the one before it.
    void find_cause(int32_t request, int32_t hit, Nanos now) {
        Served& served = shared_.served[request];
        const Tokens prompt = shared_.jobs[request].prompt_tokens, page = shared_.engine.page_tokens;
        const int32_t computed = computed_.covered(request);
        const auto could = int32_t(std::min<Tokens>(std::max(offered_[request], computed), (prompt - 1) / page));
        if (could <= hit) return;

        int32_t elsewhere = 0;
        for (int32_t i = 0; i < int32_t(replicas_.size()) && elsewhere < std::min(could, computed); ++i) {
            if (i == served.replica) continue;
            replicas_[i].catch_up(now + (i < served.replica));  // at one instant, replicas begin steps in order
            elsewhere = std::max(elsewhere, replicas_[i].lookup(request, prompt, now).second);
        }
        const int32_t but_for_ttl = replicas_[served.replica].lookup(request, prompt, 0).second;
        const std::pair<Cause, int32_t> depths[] = {
            {kExpired, but_for_ttl}, {kRoutedAway, elsewhere}, {kEvicted, computed}, {kRace, could}};
        int32_t reached = hit, most = 0;
        for (const auto& [cause, depth] : depths) {
            const int32_t lost = std::min(depth, could) - reached;
            if (lost > most) most = lost, served.cause = cause;
            reached += std::max(lost, 0);
        }
        served.lost = (could - hit) * page;
    }

    Shared shared_;
    std::unique_ptr<Policy> policy_;
    Lru host_policy_;
    std::deque<KvPool> hosts_;
    std::deque<Replica> replicas_;
    std::vector<std::pair<Nanos, bool>> next_;
    Reach sent_, computed_;
    std::vector<int32_t> offered_;  // of each request, the pages that had been sent before it
    std::vector<bool> awaited_;
    std::vector<int32_t> ended_;
};

}  // namespace sim
