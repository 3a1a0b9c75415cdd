// Prompts as a router hashes them: in whole blocks of one or more pages, and without their outputs.
#pragma once

#include <algorithm>
#include <vector>

#include "tree/paths.h"

namespace sim {

class PromptBlocks {
public:
    PromptBlocks(const Paths& paths, std::vector<int32_t> lengths, int32_t pages_per_block)
        : paths_(paths), lengths_(std::move(lengths)), pages_per_block_(pages_per_block) {}

    int32_t requests() const { return paths_.requests; }

    // A prompt's runs, head first, with depths in blocks. A block belongs to the strand that holds its last page.
    std::vector<Run> of(int32_t request) const {
        std::vector<Run> runs;
        for (const Run& run : paths_.of(request)) {
            const int32_t from = run.from / pages_per_block_;
            const int32_t to = std::min(run.to / pages_per_block_, lengths_[request]);
            if (to > from) runs.push_back({run.strand, from, to});
        }
        return runs;
    }

private:
    const Paths& paths_;
    std::vector<int32_t> lengths_;  // in blocks
    int32_t pages_per_block_;
};

}  // namespace sim
