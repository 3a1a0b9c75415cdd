// The time of one batch step. docs/calibration.md explains the model.
//
// Everything but attention depends only on how many tokens and sequences a step has, so sim/latency/steps.py
// works that out once, as two tables. Attention depends on each request's cached and new tokens.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

namespace sim {

// `Attention` in sim/latency/profile.py.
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
        for (const AttentionLayers& l : layers_)
            decode_key_s_.push_back(
                std::max(l.bytes_per_key / kernel.bytes_per_s, l.heads * l.decode_flops_per_pair / kernel.flops_per_s));
    }

    double seconds(const Batch& batch) const {
        double tokens = batch.decodes, attention = 0;
        for (const Chunk& chunk : batch.prefills) tokens += chunk.tokens;
        for (size_t i = 0; i < layers_.size(); ++i) {
            const AttentionLayers& l = layers_[i];
            const double decode = batch.decodes * l.heads * kernel_.decode_head_s +
                                  std::min(batch.decode_keys, batch.decodes * l.window) * decode_key_s_[i];
            attention += l.count * (decode + (batch.prefills.empty() ? kernel_.decode_launch_s : prefill(batch, l)));
        }
        return attention + at(by_tokens_, tokens) + at(by_sequences_, batch.decodes + double(batch.prefills.size()));
    }

private:
    // A table goes on in a straight line.
    static double at(const std::vector<double>& table, double index) {
        const size_t last = table.size() - 1;
        if (index <= double(last)) return table[size_t(index)];
        return table[last] + (index - double(last)) * (table[last] - table[last - 1]);
    }

    // A tile of queries walks its keys on one of the GPU's slots, so few new tokens leave most slots idle.
    double prefill(const Batch& batch, const AttentionLayers& l) const {
        const double tile = kernel_.tile_tokens;
        double tiles = 0, walked = 0, longest = 0, fetched = 0;
        for (const auto [cached, tokens] : batch.prefills) {
            const double count = l.heads * std::ceil(tokens / tile), all = std::min(cached + tokens, l.window + tile);
            const double hidden = std::max(tokens - tile, 0.0) / 2 * (cached ? 1 - kernel_.masked_share : 1);
            const double keys = std::min(cached + tokens - hidden, all) * (cached ? kernel_.prefix_slowdown : 1);
            tiles += count;
            walked += count * (keys + kernel_.setup_keys);
            longest = std::max(longest, all + kernel_.setup_keys);
            fetched += std::min(cached, l.window);
        }
        const double waves = std::ceil(tiles / kernel_.slots);
        const double slot_keys = std::max(waves * walked / tiles, kernel_.slots > 1 ? longest : 0);
        const double flops = slot_keys * kernel_.slots * tile * l.flops_per_pair + fetched * l.flops_per_key;
        const double fetch_s = fetched * l.bytes_per_key / kernel_.bytes_per_s;
        return kernel_.launch_s + std::max(flops / kernel_.flops_per_s, fetch_s) + kernel_.refetches * fetch_s;
    }

    AttentionKernel kernel_;
    std::vector<AttentionLayers> layers_;
    std::vector<double> by_tokens_, by_sequences_, decode_key_s_;
};

}  // namespace sim
