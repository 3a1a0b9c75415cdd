// A content block: the unit of a prompt that a provider hashes, and that a marker can end.
#pragma once

#include <cstdint>

namespace sim {

using Tokens = int64_t;
using Micros = int64_t;

// In the order in which a provider lays them out. A change loses its own tier and those after it.
enum Tier : uint8_t { kTools, kSystem, kMessages };

// kParameters is a hidden block that stands for the request's settings at the head of a tier.
enum Kind : uint8_t { kContent, kToolUse, kToolResult, kParameters };

enum Flag : uint8_t {
    kMarkable = 1,
    kJoined = 2,      // shares the lookback position of the block before it
    kReply = 4,       // written by the model
    kOpaque = 8,      // its token count is a guess, as for a file given by reference
    kContinues = 16,  // is of the same message as the block before it; said only where a lookup goes by messages
};

// The marker on a block, if any. A longer life compares greater.
enum Marking : uint8_t { kUnmarked, kShortTtl, kLongTtl };

struct Block {
    uint64_t id;
    double tokens;
    uint64_t sketch;
    uint8_t tier;
    uint8_t kind;
    uint8_t flags;
    uint8_t marking;  // it travels with the block through an edit, and is no part of the block's identity
};

// A marker as a request holds it, apart from the blocks that requests share.
struct Marker {
    int32_t depth;  // the number of blocks that it ends
    bool is_long;
};

}  // namespace sim
