// A fleet of engines.
#pragma once

#include "fleet/fleet.h"
#include "bindings/curve.h"

namespace sim::bindings {

const Engine& checked(const Array<Engine>& engines, const Array<Job>& jobs, const Paths& paths, int32_t replicas) {
    require(engines.size() == 1 && jobs.size() == paths.requests && replicas > 0, "one engine, and a job per path");
    const Engine& e = *engines.data();
    require(e.page_tokens > 0 && e.max_sequences > 0 && e.max_sequences <= e.batch_tokens && e.max_stretch > 0 &&
                e.capacity_pages >= 0 && e.sequence_pages >= 0 && e.host_pages >= 0 && e.host_page_s >= 0,
            "not an engine");
    return e;
}

// A Fleet with the arrays that it points into.
struct BoundFleet {
    Array<Job> jobs;
    Array<Served> served;
    Engine engine;
    Fleet fleet;

    BoundFleet(const BoundPaths& paths, Array<Job> jobs_, const Array<Engine>& engines, const StepModel& steps,
               const std::string& policy, int32_t replicas)
        : jobs(std::move(jobs_)),
          served(jobs.size()),
          engine(checked(engines, jobs, paths.paths, replicas)),
          fleet(paths.paths, jobs.data(), served.mutable_data(), engine, steps, policy_named(policy, paths.paths),
                replicas) {
        std::fill_n(served.mutable_data(), served.size(), Served{-1, -1, -1, -1, 0, 0, 0, 0, -1, 0, kNone});
    }

    int32_t known(int32_t request) const {
        require(request >= 0 && request < jobs.size(), "no such request");
        return request;
    }

    void send(int32_t request, int32_t replica, Nanos now) {
        const Job& job = jobs.data()[known(request)];
        require(replica >= 0 && size_t(replica) < fleet.replicas().size(), "no such replica");
        require(served.data()[request].sent < 0 && job.prompt_tokens > 0 && job.output_tokens > 0, "not a new job");
        const Tokens room = (engine.capacity_pages - engine.sequence_pages) * engine.page_tokens;
        require(Tokens{job.prompt_tokens} + job.output_tokens - 1 <= room, "this request could never end");
        fleet.send(request, replica, now);
    }

    template <class Getter>
    auto each(Getter get) {
        std::vector<decltype(get(0))> values;
        for (size_t i = 0; i < fleet.replicas().size(); ++i) values.push_back(get(int32_t(i)));
        return values;
    }
};

void bind_fleet(py::module_& m) {
    PYBIND11_NUMPY_DTYPE(Engine, page_tokens, batch_tokens, capacity_pages, sequence_pages, host_pages, ttl,
                         host_page_s, max_sequences, max_stretch, hits_when_scheduled, mixes_prefill, retracts_shortest,
                         whole_leaves, refreshes_waiting, shares_host);
    PYBIND11_NUMPY_DTYPE(Job, prompt_tokens, output_tokens);
    PYBIND11_NUMPY_DTYPE(Served, sent, admitted, first_token, end, read, read_from_host, lost, recomputed, replica,
                         preemptions, cause);
    m.attr("ENGINE") = py::dtype::of<Engine>();
    m.attr("JOB") = py::dtype::of<Job>();

    py::class_<BoundFleet>(m, "Fleet")
        .def(py::init<const BoundPaths&, Array<Job>, const Array<Engine>&, const StepModel&, std::string, int32_t>(),
             py::keep_alive<1, 2>())
        .def("advance", [](BoundFleet& self, Nanos until) { return self.fleet.advance(until); })
        .def("await_end", [](BoundFleet& self, int32_t request) { return self.fleet.await(self.known(request)); })
        .def("send", &BoundFleet::send)
        .def("loads",
             [](BoundFleet& self) {
                 return self.each([&](int32_t i) {
                     return self.fleet.replicas()[i].waiting() + self.fleet.replicas()[i].running();
                 });
             })
        .def("outlooks",
             [](BoundFleet& self, int32_t request, Nanos now) {
                 return self.each([&](int32_t i) {
                     const Outlook o = self.fleet.outlook(self.known(request), i, now);
                     return std::tuple{o.on_gpu, o.with_host, o.backlog, o.in_use};
                 });
             })
        .def("sample",
             [](BoundFleet& self, Nanos now) {
                 const Sample s = self.fleet.sample(now);
                 return std::tuple{s.in_use, s.cached, s.waiting, s.running};
             })
        .def("totals",
             [](BoundFleet& self) {
                 return self.each([&](int32_t i) {
                     return std::pair{self.fleet.replicas()[i].busy, self.fleet.replicas()[i].peak_pages};
                 });
             })
        .def_readonly("served", &BoundFleet::served);
}

}  // namespace sim::bindings
