// The time of one batch step. docs/calibration.md explains the model.
//
// Everything but attention depends only on how many tokens and sequences a step has, so sim/latency/steps.py
// works that out once, as tables. Attention depends on each request's cached and new tokens.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

namespace sim {

// A device's attention kernel. `Attention` in sim/latency/profile.py explains each figure.
struct AttentionKernel {
    double launch_s, flops_per_s, tile_tokens, slots, setup_keys, masked_share, prefix_slowdown, refetches;
    double decode_launch_s, decode_head_s, decode_flops_per_s, bytes_per_s;
};

// Layers whose attention has one shape. Figures are for one layer on one GPU.
struct AttentionLayers {
    AttentionKernel kernel;
    double count, heads, window;
    double flops_per_pair, decode_flops_per_pair;  // of a query and a key, in one head
    double flops_per_key, bytes_per_key;           // to fetch a cached token, and expand it if it is latent
    double state_bytes;                            // that a decode reads and writes, whatever its length
};

// The part of a prompt that one step prefills.
struct Chunk {
    double cached, tokens;
};

struct Batch {
    std::vector<Chunk> prefills;
    double decodes = 0;
    double decode_keys = 0;  // summed over the decodes
};

// The seconds of all but attention.
struct StepTables {
    std::vector<double> by_tokens, by_sequences;  // of one attention rank
    std::vector<double> by_all_tokens;            // of all ranks together: the routed experts
    double ranks = 1;
    double decode_tokens = 1;  // more than one where drafts are verified
    // A step with a prefill and more than `graph_tokens` is launched kernel by kernel, and cannot outrun its host.
    double graph_tokens = 0, launching_s = 0;
};

class StepModel {
public:
    StepModel(std::vector<AttentionLayers> layers, StepTables tables)
        : layers_(std::move(layers)), tables_(std::move(tables)) {
        for (const AttentionLayers& layer : layers_) {
            const AttentionKernel& kernel = layer.kernel;
            const double fetch_s = layer.bytes_per_key / kernel.bytes_per_s;
            const double compute_s = layer.heads * layer.decode_flops_per_pair / kernel.decode_flops_per_s;
            const double sequence_s = layer.heads * kernel.decode_head_s + layer.state_bytes / kernel.bytes_per_s;
            decode_costs_.push_back({sequence_s, std::max(fetch_s, compute_s)});
        }
    }

    // Of a step in which every attention rank has a batch like this.
    double seconds(const Batch& batch) const {
        const double tokens = tokens_of(batch);
        const double device_s = rank_s(batch, tokens) + look_up(tables_.by_all_tokens, tokens * tables_.ranks);
        return std::max(device_s, host_s(batch, tokens));
    }

    // Data-parallel attention ranks step together, as they meet in every layer of experts. An idle one's is empty.
    double seconds(const std::vector<Batch>& ranks) const {
        double all_tokens = 0, slowest_s = 0, slowest_host_s = 0;
        for (const Batch& batch : ranks) {
            const double tokens = tokens_of(batch);
            all_tokens += tokens;
            slowest_s = std::max(slowest_s, rank_s(batch, tokens));
            slowest_host_s = std::max(slowest_host_s, host_s(batch, tokens));
        }
        return std::max(slowest_s + look_up(tables_.by_all_tokens, all_tokens), slowest_host_s);
    }

private:
    struct DecodeCost {
        double sequence_s, key_s;
    };

    double tokens_of(const Batch& batch) const {
        double tokens = batch.decodes * tables_.decode_tokens;
        for (const Chunk& chunk : batch.prefills) tokens += chunk.tokens;
        return tokens;
    }

    double host_s(const Batch& batch, double tokens) const {
        return !batch.prefills.empty() && tokens > tables_.graph_tokens ? tables_.launching_s : 0;
    }

    double rank_s(const Batch& batch, double tokens) const {
        double attention_s = 0;
        for (size_t i = 0; i < layers_.size(); ++i) {
            const AttentionLayers& layer = layers_[i];
            const double keys = std::min(batch.decode_keys, batch.decodes * layer.window);
            const double decode_s = batch.decodes * decode_costs_[i].sequence_s + keys * decode_costs_[i].key_s;
            // Decodes that share a step with a prefill share its launch too.
            const double rest_s = batch.prefills.empty() ? layer.kernel.decode_launch_s : prefill_s(batch, layer);
            attention_s += layer.count * (decode_s + rest_s);
        }
        const double sequences = batch.decodes + double(batch.prefills.size());
        return attention_s + look_up(tables_.by_tokens, tokens) + look_up(tables_.by_sequences, sequences);
    }

    // Past its end, a table goes on in a straight line.
    static double look_up(const std::vector<double>& table, double index) {
        const size_t last = table.size() - 1;
        if (index <= double(last)) return table[size_t(index)];
        return table[last] + (index - double(last)) * (table[last] - table[last - 1]);
    }

    // A tile of queries walks its keys on one of the GPU's slots, so few new tokens leave most slots idle.
    static double prefill_s(const Batch& batch, const AttentionLayers& layer) {
        const AttentionKernel& kernel = layer.kernel;
        const double tile = kernel.tile_tokens;
        double tiles = 0, walked_keys = 0, longest_walk = 0, fetched_keys = 0;
        for (const auto [cached, tokens] : batch.prefills) {
            const bool has_prefix = cached > 0;
            const double chunk_tiles = layer.heads * std::ceil(tokens / tile);
            const double last_tile_keys = std::min(cached + tokens, layer.window + tile);
            // The causal mask lets the mean tile skip half of the chunk, but over a prefix some kernels skip less.
            const double skipped = std::max(tokens - tile, 0.0) / 2 * (has_prefix ? 1 - kernel.masked_share : 1);
            const double slowdown = has_prefix ? kernel.prefix_slowdown : 1;
            const double mean_tile_keys = std::min(cached + tokens - skipped, last_tile_keys) * slowdown;
            tiles += chunk_tiles;
            walked_keys += chunk_tiles * (mean_tile_keys + kernel.setup_keys);
            longest_walk = std::max(longest_walk, last_tile_keys + kernel.setup_keys);
            fetched_keys += std::min(cached, layer.window);
        }
        const double waves = std::ceil(tiles / kernel.slots);
        const double slot_keys = std::max(waves * walked_keys / tiles, kernel.slots > 1 ? longest_walk : 0);
        const double flops =
            slot_keys * kernel.slots * tile * layer.flops_per_pair + fetched_keys * layer.flops_per_key;
        const double fetch_s = fetched_keys * layer.bytes_per_key / kernel.bytes_per_s;
        return kernel.launch_s + std::max(flops / kernel.flops_per_s, fetch_s) + kernel.refetches * fetch_s;
    }

    std::vector<AttentionLayers> layers_;
    StepTables tables_;
    std::vector<DecodeCost> decode_costs_;  // in each of `layers_`
};

}  // namespace sim
