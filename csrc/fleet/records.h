// What a fleet is given, and what it reports. csrc/bindings/fleet.h exports each to Python.
#pragma once

#include <vector>

#include "tree/causes.h"
#include "tree/paths.h"

namespace sim {

// The settings that every replica has.
struct EngineConfig {
    Tokens page_tokens;
    Tokens batch_tokens;  // the most in one step
    int32_t max_sequences;
    int32_t max_stretch;  // the most decode steps that are planned at once
    int64_t capacity_pages;
    int64_t window_pages;  // that each running request needs for its sliding windows
    Nanos ttl_ns;

    int64_t host_pages;  // for each replica
    double host_page_s;  // to load a page from host memory
    bool shares_host;

    // Where vLLM and SGLang differ. docs/fleets.md explains each.
    bool hits_when_scheduled, mixes_prefill, retracts_shortest, whole_leaves, refreshes_waiting;

    // The most tokens that a request with a replica to itself can have KV for.
    Tokens max_sequence_tokens() const { return (capacity_pages - window_pages) * page_tokens; }
};

struct RequestLengths {
    int32_t prompt_tokens, output_tokens;
    int32_t warm_tokens;  // of the prompt, cached before the log began
};

constexpr Nanos kNotYet = -1;

// What became of a request.
struct Served {
    Nanos sent = kNotYet, admitted = kNotYet, first_token = kNotYet, end = kNotYet;
    Tokens read = 0;
    Tokens read_from_host = 0;  // of those
    Tokens lost = 0;            // sent before, and not read
    Tokens recomputed = 0;      // after being preempted
    int32_t replica = -1;
    int32_t preemptions = 0;
    uint8_t cause = kNone;  // of most of the loss
};

// What a router can know of each replica as one request arrives. It is a column for each figure, since an object
// for each replica and request would cost Python more than the replay does.
struct ReplicaStates {
    explicit ReplicaStates(size_t replicas)
        : gpu_hit_tokens(replicas), host_hit_tokens(replicas), backlog_tokens(replicas), in_use_tokens(replicas) {}

    std::vector<Tokens> gpu_hit_tokens;
    std::vector<Tokens> host_hit_tokens;  // beyond those on the GPU
    std::vector<Tokens> backlog_tokens;   // still to be prefilled
    std::vector<Tokens> in_use_tokens;    // held by running requests
};

// Memory and queues at one instant, summed over the replicas.
struct Occupancy {
    Tokens in_use_tokens = 0, cached_tokens = 0;
    int64_t waiting = 0, running = 0;
};

}  // namespace sim
