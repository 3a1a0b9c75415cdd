// The time of a step.
#pragma once

#include "latency/step_model.h"
#include "bindings/keyword_class.h"
#include "bindings/support.h"

namespace sim::bindings {

StepModel make_step_model(std::vector<AttentionLayers> layers, const Array<double>& by_tokens,
                          const Array<double>& by_sequences, const Array<double>& by_all_tokens, double ranks,
                          double decode_tokens, double graph_tokens, double launching_s) {
    require(by_tokens.size() > 1 && by_sequences.size() > 1 && by_all_tokens.size() > 1,
            "a table has at least two entries");
    require(ranks >= 1 && decode_tokens >= 1, "a step has a rank, and a decode has a token");
    StepTables tables{copied(by_tokens), copied(by_sequences), copied(by_all_tokens), ranks, decode_tokens,
                      graph_tokens,      launching_s};
    return {std::move(layers), std::move(tables)};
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
                       Keyword("decode_flops_per_s", &AttentionKernel::decode_flops_per_s),
                       Keyword("bytes_per_s", &AttentionKernel::bytes_per_s));
    bind_keyword_class(m, "AttentionLayers", Keyword("kernel", &AttentionLayers::kernel),
                       Keyword("count", &AttentionLayers::count), Keyword("heads", &AttentionLayers::heads),
                       Keyword("window", &AttentionLayers::window),
                       Keyword("flops_per_pair", &AttentionLayers::flops_per_pair),
                       Keyword("decode_flops_per_pair", &AttentionLayers::decode_flops_per_pair),
                       Keyword("flops_per_key", &AttentionLayers::flops_per_key),
                       Keyword("bytes_per_key", &AttentionLayers::bytes_per_key),
                       Keyword("state_bytes", &AttentionLayers::state_bytes));

    py::class_<StepModel>(m, "StepModel")
        .def(py::init(&make_step_model), py::kw_only(), "layers"_a, "by_tokens"_a, "by_sequences"_a,
             "by_all_tokens"_a = std::vector<double>{0, 0}, "ranks"_a = 1, "decode_tokens"_a = 1, "graph_tokens"_a = 0,
             "launching_s"_a = 0)
        .def("seconds", py::vectorize(uniform_step_s), "cached"_a, "new"_a, "sequences"_a);
}

}  // namespace sim::bindings
