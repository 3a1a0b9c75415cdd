// How the requests of a trace relate to each other, and prompts inferred from that.
#pragma once

#include <cctype>

#include "bindings/support.h"
#include "tree/changes.h"
#include "tree/inference.h"
#include "tree/paths.h"
#include "tree/turns.h"

namespace sim::bindings {

Array<Change> find_changes(const PrefixTree& tree, const py::object& columns, const py::array_t<Marker>& markers,
                           const py::object& placement) {
    const Requests requests = checked_requests(tree, columns, markers);
    const Table table(columns);
    const auto turn_of = table.column<int32_t>("turn_of");
    ChangeFinder finder(tree, requests, turn_of, table.column_of<int32_t>(placement));
    std::vector<Change> changes;
    for (int32_t i = 0; i < requests.count; ++i) {
        require(turn_of[i] >= kUnknown && turn_of[i] < i, "a turn follows the request that it continues");
        if (const auto change = finder.add(i)) changes.push_back(*change);
    }
    return owning(std::move(changes));
}

// The longest prefix of a request that had been sent before, and the latest request to send it.
struct SharedPrefix {
    int32_t tokens, last_sent_by;
};

Array<SharedPrefix> find_shared_prefixes(const PrefixTree& tree, const py::object& columns) {
    const Table table(columns);
    const auto tips = table.column<int64_t>("tip");
    const auto prompt_tokens = table.column<int32_t>("prompt_tokens");
    std::vector<SharedPrefix> found(table.rows(), {0, kUnknown});
    SentPrompts sent;
    std::vector<Run> path;  // in pages of one token
    for (int32_t i = 0; i < table.rows(); ++i) {
        path.clear();
        append_path(tree, unpack(tree, tips[i]), 1, prompt_tokens[i], 0, 0, path);
        if (path.empty()) continue;
        if (const Node shared = sent.longest_shared(path); shared.depth)
            found[i] = {shared.depth, sent.latest_through(shared)};
        sent.add(i, path);
    }
    return owning(std::move(found));
}

// InferredPrompt, with its tip as Python holds a node.
struct InferredRecord {
    int64_t tip;
    int32_t long_depth;
    bool is_long, opens;
};

Array<InferredRecord> infer_prompts(PrefixTree& tree, int64_t root, const py::object& calls, const Array<int32_t>& rows,
                                    const Array<uint64_t>& name_hashes, int32_t step_tokens, bool reports_writes,
                                    double token_ratio, uint64_t seed, const py::function& head_id) {
    const Node start = unpack(tree, root);
    require(!tree.block_tokens(start) && step_tokens > 0, "not a cache of content blocks");
    require(token_ratio > 0 && token_ratio <= 100, "not a ratio of tokenizers");
    const Table table(calls);
    const auto times = table.column<Micros>("time_us");
    const auto sessions = table.column<int32_t>("session"), routes = table.column<int32_t>("route");
    const auto prompts = table.column<int32_t>("recorded_prompt"), reads = table.column<int32_t>("recorded_read");
    const auto writes = table.column<int32_t>("recorded_written");
    const auto long_writes = table.column<int32_t>("recorded_written_long");
    const auto restarts = table.column<bool>("restarts");

    PromptInference inference(step_tokens, reports_writes, token_ratio, seed, rows.size());
    for (py::ssize_t i = 0; i < rows.size(); ++i) {
        const int32_t row = rows.data()[i];
        require(row >= 0 && row < table.rows() && sessions[row] >= kUnknown && sessions[row] < name_hashes.size(),
                "no such call");
        CountedCall call{};
        call.time = times[row];
        call.session = sessions[row];
        call.session_hash = call.session == kUnknown ? 0 : name_hashes.data()[call.session];
        call.route = routes[row];
        call.prompt = prompts[row];
        call.read = reads[row];
        call.written = writes[row];
        call.written_long = long_writes[row];
        call.restarts = restarts[row];
        require(std::min({call.read, call.written, call.written_long}) >= kUnknown &&
                    Tokens{std::max(call.read, 0)} + std::max(call.written, 0) <= call.prompt,
                "the counters contradict each other");
        inference.add(call);
    }
    std::vector<InferredRecord> found;
    found.reserve(rows.size());
    inference.finish(
        tree, start, [&](int32_t size, int32_t end) { return head_id(size, end).cast<uint64_t>(); },
        [&](const InferredPrompt& prompt) {
            found.push_back({pack(prompt.tip), prompt.long_depth, prompt.is_long, prompt.opens});
        });
    return owning(std::move(found));
}

void bind_causes(py::module_& m) {
    py::native_enum<Cause> causes(m, "Cause", "enum.IntEnum");
    py::list names;
    for (int code = 0; code < kCauseCount; ++code) {
        std::string member = kCauseNames[code];
        for (char& letter : member) letter = char(std::toupper(letter));
        causes.value(member.c_str(), Cause(code));
        names.append(kCauseNames[code]);
    }
    causes.finalize();
    m.attr("CAUSES") = py::tuple(names);
}

void bind_links(py::module_& m) {
    bind_causes(m);
    PYBIND11_NUMPY_DTYPE(Change, request, predecessor, depth, predecessor_depth, from_token, until_token, cause,
                         new_question);
    PYBIND11_NUMPY_DTYPE(SharedPrefix, tokens, last_sent_by);
    PYBIND11_NUMPY_DTYPE(InferredRecord, tip, long_depth, is_long, opens);
    m.attr("CHANGE") = py::dtype::of<Change>();
    m.def("find_turns", [](const PrefixTree& tree, const py::object& columns, const py::array_t<Marker>& markers) {
        return owning(find_turns(tree, checked_requests(tree, columns, markers)));
    });
    m.def("find_changes", find_changes);
    m.def("find_shared_prefixes", find_shared_prefixes);
    m.def("infer_prompts", infer_prompts, "tree"_a, "root"_a, "calls"_a, "rows"_a, py::kw_only(), "name_hashes"_a,
          "step_tokens"_a, "reports_writes"_a, "token_ratio"_a, "seed"_a, "head_id"_a);
}

}  // namespace sim::bindings
