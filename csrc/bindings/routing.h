// What routers remember of the prompts that they have sent.
#pragma once

#include "routing/active_blocks.h"
#include "routing/block_owners.h"
#include "routing/sent_blocks.h"
#include "bindings/curve.h"

namespace sim::bindings {

template <class Index>
int32_t checked_request(const Index& index, int32_t request) {
    require(request >= 0 && request < index.prompts().requests(), "no such request");
    return request;
}

template <class Index>
int32_t checked_replica(const Index& index, int32_t replica) {
    require(replica >= 0 && replica < index.replicas(), "no such replica");
    return replica;
}

void bind_routing(py::module_& m) {
    py::class_<PromptBlocks>(m, "PromptBlocks")
        .def(py::init([](const BoundPaths& paths, const Array<int32_t>& lengths, int32_t pages_per_block) {
                 require(lengths.size() == paths.paths.requests, "each path needs its length");
                 require(pages_per_block > 0, "a block has a page");
                 return PromptBlocks(paths.paths, copied(lengths), pages_per_block);
             }),
             py::keep_alive<1, 2>());

    py::class_<SentBlocks>(m, "SentBlocks")
        .def(py::init([](const PromptBlocks& prompts, int32_t replicas, bool forgets_heads_first) {
                 require(replicas > 0, "a fleet has a replica");
                 return std::make_unique<SentBlocks>(prompts, replicas, forgets_heads_first);
             }),
             py::keep_alive<1, 2>(), "prompts"_a, "replicas"_a, py::kw_only(), "forgets_heads_first"_a)
        .def("matches",
             [](const SentBlocks& self, int32_t request) { return self.matches(checked_request(self, request)); })
        .def("add",
             [](SentBlocks& self, int32_t request, int32_t replica) {
                 self.add(checked_request(self, request), checked_replica(self, replica));
             })
        .def("trim", [](SentBlocks& self, int32_t replica, int64_t capacity) {
            require(capacity >= 0, "a capacity cannot be negative");
            self.trim(checked_replica(self, replica), capacity);
        });

    py::class_<BlockOwners>(m, "BlockOwners")
        .def(py::init<const PromptBlocks&>(), py::keep_alive<1, 2>())
        .def("owner", [](const BlockOwners& self, int32_t request,
                         int32_t depth) { return self.owner(checked_request(self, request), depth); })
        .def("claim", [](BlockOwners& self, int32_t request, int32_t depth, int32_t replica) {
            self.claim(checked_request(self, request), depth, replica);
        });

    py::class_<ActiveBlocks>(m, "ActiveBlocks")
        .def(py::init([](const PromptBlocks& prompts, int32_t replicas) {
                 require(replicas > 0, "a fleet has a replica");
                 return std::make_unique<ActiveBlocks>(prompts, replicas);
             }),
             py::keep_alive<1, 2>())
        .def("sizes", &ActiveBlocks::sizes)
        .def("matches",
             [](const ActiveBlocks& self, int32_t request) { return self.matches(checked_request(self, request)); })
        .def("add",
             [](ActiveBlocks& self, int32_t request, int32_t replica) {
                 require(!self.contains(checked_request(self, request)), "this request has been added");
                 self.add(request, checked_replica(self, replica));
             })
        .def("remove", [](ActiveBlocks& self, int32_t request) {
            require(self.contains(checked_request(self, request)), "this request has not been added");
            self.remove(request);
        });
}

}  // namespace sim::bindings
