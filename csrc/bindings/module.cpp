// The module `sim._core`. sim/_core.pyi documents it. Everything that Python passes in is checked in
// bindings/, so that the other files can trust their arguments.
#include "bindings/curve.h"
#include "bindings/fleet.h"
#include "bindings/hosted.h"
#include "bindings/latency.h"
#include "bindings/prompts.h"
#include "bindings/trace.h"

PYBIND11_MODULE(_core, m) {
    using namespace sim::bindings;
    bind_trace(m);
    bind_prompts(m);
    bind_hosted(m);
    bind_latency(m);
    bind_curve(m);
    bind_fleet(m);
}
