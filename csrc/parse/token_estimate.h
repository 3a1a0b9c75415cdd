// Estimates how many tokens a byte-pair tokenizer makes of some UTF-8 text.
//
// Characters over four is off by half on prose with long words, and the other way on code. Such tokenizers
// first cut text into words, numbers and punctuation, and most pieces are one token, so count those.
#pragma once

#include <algorithm>
#include <string_view>

namespace sim {

inline double estimate_tokens(std::string_view text) {
    const auto lower = [](char c) { return c >= 'a' && c <= 'z'; };
    const auto upper = [](char c) { return c >= 'A' && c <= 'Z'; };
    const auto digit = [](char c) { return c >= '0' && c <= '9'; };
    const auto space = [](char c) { return c == ' ' || c == '\n' || c == '\t' || c == '\r'; };
    const auto mark = [&](char c) { return !(c & 0x80 || lower(c) || upper(c) || digit(c) || space(c)); };

    double tokens = 0;
    for (size_t at = 0; at < text.size();) {
        const size_t start = at;
        const auto take = [&](auto kind) {
            while (at < text.size() && kind(text[at])) ++at;
            return static_cast<double>(at - start);
        };
        const char c = text[at];
        if (lower(c) || upper(c)) {
            take(upper);
            tokens += std::max(1.0, (take(lower) - 5) / 4);
        } else if (digit(c)) {
            tokens += std::max(1.0, take(digit) / 3);
        } else if (space(c)) {
            const double length = take(space);
            tokens += length == 1 && c == ' ' ? 0 : std::max(1.0, length / 16);  // one space joins the next word
        } else if (mark(c)) {
            tokens += std::max(1.0, take(mark) / 2);
        } else {
            // By its first byte: accents and other alphabets, then CJK and symbols, then emoji.
            const auto byte = static_cast<unsigned char>(text[at++]);
            tokens += byte < 0xc0 ? 0 : byte < 0xe0 ? 0.4 : byte < 0xf0 ? 0.9 : 2;
        }
    }
    return tokens;
}

}  // namespace sim
