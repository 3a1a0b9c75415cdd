// A batch of Mooncake requests, and a parser for lines in the plain form that nearly all of them take.
//
// Making a Python integer of every hash costs more than the rest of the reading together. The parser
// never judges a line: it stops at one that is not plain, and leaves it to the general decoder.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace sim {

struct HashLine {
    double timestamp;
    int64_t input_length, output_length, depth, line;
};

class HashLines {
public:
    std::vector<HashLine> lines;
    std::vector<uint64_t> ids;  // of each line in turn

    // Takes plain lines from `start`, numbering them from `line`, and returns where it stopped.
    size_t parse(std::string_view text, size_t start, int64_t line, uint64_t max_tokens) {
        for (;; ++line) {
            rest_ = text.substr(start);
            const size_t held = ids.size();
            if (!take_line(line, max_tokens)) return ids.resize(held), start;
            start = text.size() - rest_.size();
        }
    }

private:
    bool take_line(int64_t line, uint64_t max_tokens) {
        const size_t held = ids.size();
        uint64_t timestamp, input, output, id;
        if (!(take("{\"timestamp\":") && take(timestamp) && take(",") && take("\"input_length\":") && take(input) &&
              take(",") && take("\"output_length\":") && take(output) && take(",") && take("\"hash_ids\":") &&
              take("[")))
            return false;
        do {
            if (!take(id)) return false;
            ids.push_back(id);
        } while (take(","));
        if (!take("]}\n") || timestamp >= 10'000'000'000'000 || input > max_tokens || output > max_tokens) return false;
        lines.push_back({double(timestamp), int64_t(input), int64_t(output), int64_t(ids.size() - held), line});
        return true;
    }

    void skip_space() {
        if (!rest_.empty() && rest_[0] == ' ') rest_.remove_prefix(1);
    }

    bool take(std::string_view literal) {
        skip_space();
        if (rest_.substr(0, literal.size()) != literal) return false;
        rest_.remove_prefix(literal.size());
        return true;
    }

    bool take(uint64_t& number) {
        skip_space();
        size_t digits = 0;
        for (number = 0; digits < rest_.size() && rest_[digits] >= '0' && rest_[digits] <= '9'; ++digits)
            number = number * 10 + uint64_t(rest_[digits] - '0');
        if (digits == 0 || digits > 19 || (digits > 1 && rest_[0] == '0')) return false;
        rest_.remove_prefix(digits);
        return true;
    }

    std::string_view rest_;
};

}  // namespace sim
