// A fleet of engines.
#pragma once

#include "fleet/fleet.h"
#include "bindings/curve.h"
#include "bindings/keyword_class.h"

namespace sim::bindings {

// A Fleet with the arrays that it points into.
struct BoundFleet {
    Array<RequestLengths> lengths;
    Array<Served> served;
    EngineConfig config;
    Fleet fleet;

    BoundFleet(const Paths& paths, Array<RequestLengths> lengths_, const EngineConfig& config_, const StepModel& steps,
               const std::string& eviction_policy, int32_t replicas)
        : lengths(std::move(lengths_)),
          served(lengths.size()),
          config(config_),
          fleet(paths, lengths.data(), served.mutable_data(), config, steps, policy_named(eviction_policy, paths),
                replicas) {
        std::fill_n(served.mutable_data(), served.size(), Served{});
    }

    void check_request(int32_t request) const { require(request >= 0 && request < lengths.size(), "no such request"); }

    bool await_end(int32_t request) {
        check_request(request);
        return fleet.await_end(request);
    }

    void send(int32_t request, int32_t replica, Nanos now) {
        check_request(request);
        require(replica >= 0 && size_t(replica) < fleet.replicas(), "no such replica");
        require(served.data()[request].sent == kNotYet, "this request has been sent");
        const RequestLengths& length = lengths.data()[request];
        require(length.prompt_tokens > 0 && length.output_tokens > 0, "a request has a prompt and an output");
        require(length.warm_tokens >= 0 && length.warm_tokens <= length.prompt_tokens, "only a prompt can be warm");
        const Tokens kv_tokens = Tokens{length.prompt_tokens} + length.output_tokens - 1;  // the last needs no KV
        require(kv_tokens <= config.max_sequence_tokens(), "this request could never end");
        fleet.send(request, replica, now);
    }

    ReplicaStates replica_states(int32_t request, Nanos now) {
        check_request(request);
        return fleet.replica_states(request, now);
    }
};

std::unique_ptr<BoundFleet> make_fleet(const BoundPaths& paths, Array<RequestLengths> lengths,
                                       const EngineConfig& config, const StepModel& steps,
                                       const std::string& eviction_policy, int32_t replicas) {
    require(lengths.size() == paths.paths.requests, "each path needs its lengths");
    require(replicas > 0, "a fleet has a replica");
    require(config.page_tokens > 0 && config.max_stretch > 0, "a page and a stretch cannot be empty");
    require(config.max_sequences > 0 && config.max_sequences <= config.batch_tokens, "every decode must fit a step");
    require(config.capacity_pages >= 0 && config.window_pages >= 0 && config.host_pages >= 0 && config.host_page_s >= 0,
            "sizes and times cannot be negative");
    return std::make_unique<BoundFleet>(paths.paths, std::move(lengths), config, steps, eviction_policy, replicas);
}

void bind_fleet_records(py::module_& m) {
    PYBIND11_NUMPY_DTYPE(RequestLengths, prompt_tokens, output_tokens, warm_tokens);
    PYBIND11_NUMPY_DTYPE(Served, sent, admitted, first_token, end, read, read_from_host, lost, recomputed, replica,
                         preemptions, cause);
    m.attr("REQUEST_LENGTHS") = py::dtype::of<RequestLengths>();

    bind_keyword_class(
        m, "EngineConfig", Keyword("page_tokens", &EngineConfig::page_tokens),
        Keyword("batch_tokens", &EngineConfig::batch_tokens), Keyword("max_sequences", &EngineConfig::max_sequences),
        Keyword("max_stretch", &EngineConfig::max_stretch), Keyword("capacity_pages", &EngineConfig::capacity_pages),
        Keyword("window_pages", &EngineConfig::window_pages), Keyword("ttl_ns", &EngineConfig::ttl_ns),
        Keyword("host_pages", &EngineConfig::host_pages), Keyword("host_page_s", &EngineConfig::host_page_s),
        Keyword("shares_host", &EngineConfig::shares_host),
        Keyword("hits_when_scheduled", &EngineConfig::hits_when_scheduled),
        Keyword("mixes_prefill", &EngineConfig::mixes_prefill),
        Keyword("retracts_shortest", &EngineConfig::retracts_shortest),
        Keyword("whole_leaves", &EngineConfig::whole_leaves),
        Keyword("refreshes_waiting", &EngineConfig::refreshes_waiting))
        .def_property_readonly("max_sequence_tokens", &EngineConfig::max_sequence_tokens);

    py::class_<ReplicaStates>(m, "ReplicaStates")
        .def_readonly("gpu_hit_tokens", &ReplicaStates::gpu_hit_tokens)
        .def_readonly("host_hit_tokens", &ReplicaStates::host_hit_tokens)
        .def_readonly("backlog_tokens", &ReplicaStates::backlog_tokens)
        .def_readonly("in_use_tokens", &ReplicaStates::in_use_tokens);

    py::class_<Occupancy>(m, "Occupancy")
        .def_readonly("in_use_tokens", &Occupancy::in_use_tokens)
        .def_readonly("cached_tokens", &Occupancy::cached_tokens)
        .def_readonly("waiting", &Occupancy::waiting)
        .def_readonly("running", &Occupancy::running);
}

void bind_fleet(py::module_& m) {
    bind_fleet_records(m);
    py::class_<BoundFleet>(m, "Fleet")
        .def(py::init(&make_fleet), py::keep_alive<1, 2>(), py::kw_only(), "paths"_a, "lengths"_a, "config"_a,
             "steps"_a, "eviction_policy"_a, "replicas"_a)
        .def("advance", [](BoundFleet& self, Nanos until) { return self.fleet.advance(until); })
        .def("await_end", &BoundFleet::await_end)
        .def("ended", [](const BoundFleet& self) { return self.fleet.ended(); })
        .def("send", &BoundFleet::send)
        .def("loads", [](const BoundFleet& self) { return self.fleet.loads(); })
        .def("replica_states", &BoundFleet::replica_states)
        .def("occupancy", [](BoundFleet& self, Nanos now) { return self.fleet.occupancy(now); })
        .def("busy_ns", [](const BoundFleet& self) { return self.fleet.busy_ns(); })
        .def("peak_tokens", [](const BoundFleet& self) { return self.fleet.peak_tokens(); })
        .def_readonly("served", &BoundFleet::served);
}

}  // namespace sim::bindings
