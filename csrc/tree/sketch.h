// Eight bytes that tell whether two texts are mostly the same, and hold none of either.
//
// Each byte is a MinHash of the text's pairs of words. A pair that recurs is numbered, so that it counts each
// time. Two sketches then agree in a byte about as often as the texts share a pair.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

namespace sim {

// 0 for a text that is too short to judge.
inline uint64_t sketch(std::string_view text) {
    if (text.size() < 64) return 0;
    constexpr uint32_t kSalts[8] = {0x9e3779b1, 0x85ebca6b, 0xc2b2ae35, 0x27d4eb2f,
                                    0x165667b1, 0xd3a2646d, 0xfd7046c5, 0xb55a4f09};
    static const auto kInWord = [] {
        std::array<bool, 256> table{};
        for (int c = 0; c < 256; ++c)
            table[c] = c >= 0x80 || (c >= '0' && c <= '9') || ((c | 32) >= 'a' && (c | 32) <= 'z');
        return table;
    }();
    std::array<uint16_t, 2048> seen{};
    std::array<uint32_t, 8> least;
    least.fill(UINT32_MAX);
    uint64_t previous = 0;
    for (size_t at = 0; at < text.size();) {
        // A word ends at 12 bytes, which is four characters in scripts that have no spaces.
        uint64_t word = 0;
        const size_t start = at, stop = std::min(at + 12, text.size());
        for (; at < stop && kInWord[uint8_t(text[at])]; ++at) word = word * 131 + uint8_t(text[at]);
        if (at == start) {
            ++at;
            continue;
        }
        uint64_t pair = (previous * 0x9e3779b97f4a7c15 + word) * 0xbf58476d1ce4e5b9;
        pair = ((pair ^ pair >> 31) + seen[pair >> 53]++) * 0x94d049bb133111eb;
        for (int lane = 0; lane < 8; ++lane) least[lane] = std::min(least[lane], uint32_t(pair >> 32) * kSalts[lane]);
        previous = word;
    }
    uint64_t bytes = 0;
    for (uint32_t value : least) bytes = bytes << 8 | (value * kSalts[0]) >> 24;
    return previous ? bytes : 0;
}

inline bool alike(uint64_t a, uint64_t b) {
    int equal = 0;
    for (int shift = 0; shift < 64; shift += 8) equal += !((a ^ b) >> shift & 0xff);
    return a && b && equal >= 6;
}

}  // namespace sim
