// The gaps between the tokens of every request, as a histogram, so that memory does not grow with the output.
//
// A bin is under 1% wide, and keeps the sum of its gaps, so the mean is exact and so is a bin of equal gaps.
#pragma once

#include <cstring>
#include <vector>

#include "tree/paths.h"

namespace sim {

struct GapBin {
    int64_t count = 0;
    double sum_ns = 0;
};

class Gaps {
public:
    void add(Nanos gap, int64_t count = 1) {
        GapBin& bin = bins_[bin_of(gap)];
        bin.count += count;
        bin.sum_ns += double(gap) * double(count);
    }

    // Those that are not empty, shortest first.
    std::vector<GapBin> bins() const {
        std::vector<GapBin> used;
        for (const GapBin& bin : bins_)
            if (bin.count) used.push_back(bin);
        return used;
    }

private:
    static constexpr int kOctaveBits = 7;

    // The exponent and first bits of a double are a logarithm that costs nothing.
    static size_t bin_of(Nanos gap) {
        const double value = double(gap) + 1;
        uint64_t bits;
        std::memcpy(&bits, &value, sizeof bits);
        return size_t(bits >> (52 - kOctaveBits)) - (size_t{1023} << kOctaveBits);
    }

    std::vector<GapBin> bins_ = std::vector<GapBin>(64 << kOctaveBits);
};

}  // namespace sim
