// A batch of Mooncake requests, and a parser for lines in the plain form that nearly all of them take.
//
// Making a Python integer of every hash costs more than the rest of the reading together. The parser
// never judges a line: it stops at one that is not plain, and leaves it to the general decoder.
#pragma once

#include <cstdint>
#include <cstring>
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
        // Nothing reads past a newline, so ending at the last one leaves no other bound to check.
        end_ = text.data() + (text.rfind('\n') + 1);
        for (; text.data() + start < end_; ++line) {
            at_ = text.data() + start;
            const size_t held = ids.size();
            if (!take_line(line, max_tokens)) {
                ids.resize(held);
                break;
            }
            start = at_ - text.data();
        }
        return start;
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

    template <size_t kSize>
    bool take(const char (&literal)[kSize]) {
        if (*at_ == ' ') ++at_;
        if (size_t(end_ - at_) < kSize - 1 || std::memcmp(at_, literal, kSize - 1)) return false;
        at_ += kSize - 1;
        return true;
    }

    bool take(uint64_t& number) {
        const char *first = at_ + (*at_ == ' '), *last = first;
        uint64_t value = 0;
        for (unsigned digit; (digit = unsigned(*last - '0')) < 10; ++last) value = value * 10 + digit;
        at_ = last;
        number = value;
        return last > first && last - first <= 19 && (*first != '0' || last - first == 1);
    }

    const char *at_, *end_;
};

}  // namespace sim
