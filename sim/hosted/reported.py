"""The causes that a provider's own cache diagnostics give."""

import numpy as np
from numpy.typing import NDArray

from sim._core import Cause
from sim.columns import distinct
from sim.trace.trace import Trace

# Anthropic's four, and then OpenAI's others. Any other reason says only that nothing could be compared.
REPORTED_CAUSES = {
    "model_changed": Cause.MODEL_CHANGED,
    "tools_changed": Cause.TOOLS_CHANGED,
    "system_changed": Cause.SYSTEM_CHANGED,
    "messages_changed": Cause.MESSAGES_CHANGED,
    "input_changed": Cause.MESSAGES_CHANGED,
    "context_compacted": Cause.MESSAGES_CHANGED,
    "text_format_changed": Cause.PARAMS_CHANGED,
    "reasoning_effort_changed": Cause.PARAMS_CHANGED,
    "verbosity_changed": Cause.PARAMS_CHANGED,
    "service_tier_changed": Cause.PARAMS_CHANGED,
    "prompt_cache_key_changed": Cause.ROUTED_AWAY,
}


def name_reported_causes(trace: Trace, outcomes: NDArray[np.void]) -> None:
    """Where the rules do not explain a miss, the provider's word does. `outcomes` are `_core.OUTCOME` records."""
    reasons = trace.requests.miss_reason
    for index in distinct(reasons):
        if cause := REPORTED_CAUSES.get(trace.name(index) or ""):
            outcomes["cause"][(reasons == index) & (outcomes["cause"] == Cause.UNEXPLAINED)] = cause
