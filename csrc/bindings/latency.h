// The time of a step.
#pragma once

#include "latency/step_model.h"
#include "bindings/support.h"

namespace sim::bindings {

StepModel make_step_model(const Array<AttentionKernel>& kernel, const Array<AttentionLayers>& layers,
                          const Array<double>& by_tokens, const Array<double>& by_sequences) {
    require(kernel.size() == 1 && by_tokens.size() > 1 && by_sequences.size() > 1, "one kernel, and two tables");
    return {*kernel.data(), copied(layers), copied(by_tokens), copied(by_sequences)};
}

double uniform_step_s(const StepModel* model, double cached, double tokens, double sequences) {
    require(cached >= 0 && tokens >= 0 && sequences >= 1 && sequences <= 1e6, "not a batch");
    if (tokens <= 1) return model->seconds({{}, sequences, sequences * (cached + 1)});
    return model->seconds({std::vector<Chunk>(size_t(sequences), {cached, tokens})});
}

void bind_latency(py::module_& m) {
    PYBIND11_NUMPY_DTYPE(AttentionKernel, launch_s, flops_per_s, tile_tokens, slots, setup_keys, masked_share,
                         prefix_slowdown, refetches, decode_launch_s, decode_head_s, bytes_per_s);
    PYBIND11_NUMPY_DTYPE(AttentionLayers, count, heads, window, flops_per_pair, decode_flops_per_pair, flops_per_key,
                         bytes_per_key);
    m.attr("ATTENTION_KERNEL") = py::dtype::of<AttentionKernel>();
    m.attr("ATTENTION_LAYERS") = py::dtype::of<AttentionLayers>();

    py::class_<StepModel>(m, "StepModel").def(py::init(&make_step_model)).def("seconds", py::vectorize(uniform_step_s));
}

}  // namespace sim::bindings
