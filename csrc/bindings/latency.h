// The time of a step.
#pragma once

#include "latency/step_model.h"
#include "bindings/keyword_class.h"
#include "bindings/support.h"

namespace sim::bindings {

StepModel make_step_model(const AttentionKernel& kernel, std::vector<AttentionLayers> layers,
                          const Array<double>& by_tokens, const Array<double>& by_sequences) {
    require(by_tokens.size() > 1 && by_sequences.size() > 1, "a table has at least two entries");
    return {kernel, std::move(layers), copied(by_tokens), copied(by_sequences)};
}

// The time of a step whose sequences are all alike. With one new token each, they are decodes.
double uniform_step_s(const StepModel* model, double cached, double tokens, double sequences) {
    require(cached >= 0 && tokens >= 0 && sequences >= 1 && sequences <= 1e6, "not a batch");
    Batch batch;
    if (tokens <= 1) {
        batch.decodes = sequences;
        batch.decode_keys = sequences * (cached + 1);
    } else {
        batch.prefills.assign(size_t(sequences), Chunk{cached, tokens});
    }
    return model->seconds(batch);
}

void bind_latency(py::module_& m) {
    bind_keyword_class(m, "AttentionKernel", Keyword("launch_s", &AttentionKernel::launch_s),
                       Keyword("flops_per_s", &AttentionKernel::flops_per_s),
                       Keyword("tile_tokens", &AttentionKernel::tile_tokens), Keyword("slots", &AttentionKernel::slots),
                       Keyword("setup_keys", &AttentionKernel::setup_keys),
                       Keyword("masked_share", &AttentionKernel::masked_share),
                       Keyword("prefix_slowdown", &AttentionKernel::prefix_slowdown),
                       Keyword("refetches", &AttentionKernel::refetches),
                       Keyword("decode_launch_s", &AttentionKernel::decode_launch_s),
                       Keyword("decode_head_s", &AttentionKernel::decode_head_s),
                       Keyword("bytes_per_s", &AttentionKernel::bytes_per_s));
    bind_keyword_class(m, "AttentionLayers", Keyword("count", &AttentionLayers::count),
                       Keyword("heads", &AttentionLayers::heads), Keyword("window", &AttentionLayers::window),
                       Keyword("flops_per_pair", &AttentionLayers::flops_per_pair),
                       Keyword("decode_flops_per_pair", &AttentionLayers::decode_flops_per_pair),
                       Keyword("flops_per_key", &AttentionLayers::flops_per_key),
                       Keyword("bytes_per_key", &AttentionLayers::bytes_per_key));

    py::class_<StepModel>(m, "StepModel")
        .def(py::init(&make_step_model), py::kw_only(), "kernel"_a, "layers"_a, "by_tokens"_a, "by_sequences"_a)
        .def("seconds", py::vectorize(uniform_step_s), "cached"_a, "new"_a, "sequences"_a);
}

}  // namespace sim::bindings
