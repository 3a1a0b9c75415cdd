// Finds where a JSON object or array ends, and how deep it nests, without parsing it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <string_view>

namespace sim {

struct Extent {
    std::ptrdiff_t end;  // one past the closing bracket, or -1 if the text stops first
    int depth;
};

inline Extent json_extent(std::string_view text, size_t start) {
    int depth = 0, deepest = 0;
    for (size_t i = start; i < text.size(); ++i) {
        const char c = text[i];
        if (c == '"') {
            for (bool escaped = true; escaped;) {
                i = text.find('"', i + 1);
                if (i == text.npos) return {-1, deepest};
                size_t slashes = 0;
                while (text[i - 1 - slashes] == '\\') ++slashes;
                escaped = slashes % 2;
            }
        } else if (c == '{' || c == '[') {
            deepest = std::max(deepest, ++depth);
        } else if ((c == '}' || c == ']') && --depth <= 0) {
            return {static_cast<std::ptrdiff_t>(i + 1), deepest};
        }
    }
    return {-1, deepest};
}

}  // namespace sim
