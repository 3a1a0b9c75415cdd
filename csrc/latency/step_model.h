// The time of one batch step. docs/calibration.md explains the model.
//
// Everything but attention depends only on how many tokens and sequences a step has, so sim/latency/steps.py
// works that out once, as two tables. Attention depends on each request's cached and new tokens.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

namespace sim {

// A device's attention kernel. `Attention` in sim/latency/profile.py explains each figure.
struct AttentionKernel {
    double launch_s, flops_per_s, tile_tokens, slots, setup_keys, masked_share, prefix_slowdown, refetches;
    double decode_launch_s, decode_head_s, bytes_per_s;
};

// Layers whose attention has one shape. Figures are for one layer on one GPU.
struct AttentionLayers {
    double count, heads, window;
    double flops_per_pair, decode_flops_per_pair;  // of a query and a key, in one head
    double flops_per_key, bytes_per_key;           // to fetch a cached token, and expand it if it is latent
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

class StepModel {
public:
    StepModel(AttentionKernel kernel, std::vector<AttentionLayers> layers, std::vector<double> by_tokens,
              std::vector<double> by_sequences)
        : kernel_(kernel),
          layers_(std::move(layers)),
          by_tokens_(std::move(by_tokens)),
          by_sequences_(std::move(by_sequences)) {
        for (const AttentionLayers& layer : layers_) {
            const double fetch_s = layer.bytes_per_key / kernel.bytes_per_s;
            const double compute_s = layer.heads * layer.decode_flops_per_pair / kernel.flops_per_s;
            decode_key_s_.push_back(std::max(fetch_s, compute_s));
        }
    }

    double seconds(const Batch& batch) const {
        double tokens = batch.decodes;
        for (const Chunk& chunk : batch.prefills) tokens += chunk.tokens;
        const double sequences = batch.decodes + double(batch.prefills.size());

        double attention_s = 0;
        for (size_t i = 0; i < layers_.size(); ++i) {
            const AttentionLayers& layer = layers_[i];
            const double keys = std::min(batch.decode_keys, batch.decodes * layer.window);
            const double decode_s = batch.decodes * layer.heads * kernel_.decode_head_s + keys * decode_key_s_[i];
            // Decodes that share a step with a prefill share its launch too.
            const double rest_s = batch.prefills.empty() ? kernel_.decode_launch_s : prefill_s(batch, layer);
            attention_s += layer.count * (decode_s + rest_s);
        }
        return attention_s + look_up(by_tokens_, tokens) + look_up(by_sequences_, sequences);
    }

    // Data-parallel attention ranks step together, as they meet in every layer of experts. An idle one has an empty batch.
    double seconds(const std::vector<Batch>& ranks) const {
        double slowest_s = 0;
        for (const Batch& batch : ranks) slowest_s = std::max(slowest_s, seconds(batch));
        return slowest_s;
    }

private:
    // Past its end, a table goes on in a straight line.
    static double look_up(const std::vector<double>& table, double index) {
        const size_t last = table.size() - 1;
        if (index <= double(last)) return table[size_t(index)];
        return table[last] + (index - double(last)) * (table[last] - table[last - 1]);
    }

    // A tile of queries walks its keys on one of the GPU's slots, so few new tokens leave most slots idle.
    double prefill_s(const Batch& batch, const AttentionLayers& layer) const {
        const double tile = kernel_.tile_tokens;
        double tiles = 0, walked_keys = 0, longest_walk = 0, fetched_keys = 0;
        for (const auto [cached, tokens] : batch.prefills) {
            const bool has_prefix = cached > 0;
            const double chunk_tiles = layer.heads * std::ceil(tokens / tile);
            const double last_tile_keys = std::min(cached + tokens, layer.window + tile);
            // The causal mask lets the mean tile skip half of the chunk, but over a prefix some kernels skip less.
            const double skipped = std::max(tokens - tile, 0.0) / 2 * (has_prefix ? 1 - kernel_.masked_share : 1);
            const double slowdown = has_prefix ? kernel_.prefix_slowdown : 1;
            const double mean_tile_keys = std::min(cached + tokens - skipped, last_tile_keys) * slowdown;
            tiles += chunk_tiles;
            walked_keys += chunk_tiles * (mean_tile_keys + kernel_.setup_keys);
            longest_walk = std::max(longest_walk, last_tile_keys + kernel_.setup_keys);
            fetched_keys += std::min(cached, layer.window);
        }
        const double waves = std::ceil(tiles / kernel_.slots);
        const double slot_keys = std::max(waves * walked_keys / tiles, kernel_.slots > 1 ? longest_walk : 0);
        const double flops =
            slot_keys * kernel_.slots * tile * layer.flops_per_pair + fetched_keys * layer.flops_per_key;
        const double fetch_s = fetched_keys * layer.bytes_per_key / kernel_.bytes_per_s;
        return kernel_.launch_s + std::max(flops / kernel_.flops_per_s, fetch_s) + kernel_.refetches * fetch_s;
    }

    AttentionKernel kernel_;
    std::vector<AttentionLayers> layers_;
    std::vector<double> by_tokens_, by_sequences_;
    std::vector<double> decode_key_s_;  // for each of `layers_`, what one key costs a decode
};

}  // namespace sim
