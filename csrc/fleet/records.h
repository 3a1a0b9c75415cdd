// What a fleet is given, and what it reports. csrc/bindings/fleet.h exports each to Python.
#pragma once

#include <string>
#include <vector>

#include "fleet/groups.h"
#include "tree/causes.h"
#include "tree/paths.h"

namespace sim {

enum class Role { kBoth, kPrefill, kDecode };

// Memory below the GPU's: host memory, then SSD.
struct TierConfig {
    Bytes capacity_bytes;  // for each rank
    double bytes_per_s;    // into one rank
    bool is_shared;        // by all ranks of the pool
};

constexpr size_t kMostTiers = 2;

// The settings of a pool of like replicas. Limits and memory are those of one attention rank.
struct EngineConfig {
    std::string scheduler;
    Role role;
    int32_t replicas;
    int32_t ranks;  // of a replica

    Tokens page_tokens;
    Tokens batch_tokens;  // the most in one step
    int32_t max_sequences;
    int32_t steps_in_flight;  // 2 if a step is scheduled while the one before it runs
    int32_t max_stretch;      // the most decode steps that are planned at once
    Tokens draft_tokens;
    double acceptance_length;  // the tokens that a decode step yields, on average

    Tokens reserved_tokens;  // the most of a request's declared output that admission sets aside
    double reserved_share;   // of that, for a running request, at first

    std::vector<KvGroup> groups;  // the full one first
    double token_bytes;           // by which memory is reported in tokens
    Bytes capacity_bytes;
    Bytes separate_bytes;  // a pool of their own for the other groups, or 0 if all share one
    Nanos ttl_ns;
    std::vector<TierConfig> tiers;
    bool offloads_replies;

    int32_t pages_for(Tokens tokens) const { return int32_t((tokens + page_tokens - 1) / page_tokens); }
};

struct RequestLengths {
    int32_t prompt_tokens, output_tokens;
    int32_t max_tokens;   // the output that it declares, which is at least its real one
    int32_t warm_tokens;  // of the prompt, cached before the log began
};

constexpr Nanos kNotYet = -1;

// What became of a request.
struct Served {
    Nanos sent = kNotYet, admitted = kNotYet, prefilled = kNotYet, first_token = kNotYet, end = kNotYet;
    Nanos longest_gap = 0;  // between two of its tokens
    Tokens read = 0;
    Tokens read_from_host = 0, read_from_ssd = 0;  // of those
    Tokens lost = 0;                               // sent before, and not read
    Tokens recomputed = 0;                         // after being preempted
    Tokens transferred = 0;                        // from a prefill replica to a decode replica
    int32_t rank = -1, decode_rank = -1;           // in their pools
    int32_t preemptions = 0;
    uint8_t cause = kNone;  // of most of the loss
};

// What a router can know of each rank as one request arrives. It is a column for each figure, since an object
// for each rank and request would cost Python more than the replay does.
struct ReplicaStates {
    std::vector<Tokens> gpu_hit_tokens;
    std::vector<Tokens> host_hit_tokens;  // beyond those on the GPU
    std::vector<Tokens> ssd_hit_tokens;   // beyond those
    std::vector<Tokens> backlog_tokens;   // still to be prefilled
    std::vector<Tokens> in_use_tokens;    // held by running requests
    std::vector<int64_t> waiting, running;
};

// The requests whose responses have started, and those that have ended, as a router in their path sees them.
struct Responses {
    std::vector<int32_t> started, ended;
};

// Memory and queues at one instant, summed over the ranks.
struct Occupancy {
    Tokens in_use_tokens = 0, cached_tokens = 0;
    int64_t waiting = 0, running = 0;
};

}  // namespace sim
