// Why a request read less than it could have. docs/results.md defines each cause.
#pragma once

#include <cstdint>

namespace sim {

enum Cause : uint8_t {
    kNone,
    kRejected,
    kBelowMinimum,
    kNoMarker,
    kRace,
    kExpired,
    kEvicted,
    kLookback,
    kLongerTtl,
    kUnexplained,
    kRoutedAway,
    kNotCheckpointed,
    kModelChanged,
    kParamsChanged,
    kToolsChanged,
    kSystemChanged,
    kMessagesChanged,
    kCauseCount
};

constexpr const char* kCauseNames[kCauseCount] = {
    "none",           "rejected",         "below_minimum", "no_marker",      "race",
    "expired",        "evicted",          "lookback",      "longer_ttl",     "unexplained",
    "routed_away",    "not_checkpointed", "model_changed", "params_changed", "tools_changed",
    "system_changed", "messages_changed",
};

}  // namespace sim
