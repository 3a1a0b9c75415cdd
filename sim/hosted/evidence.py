"""What a log's own counters may add to the rules. Nothing else in a replay looks at them.

Every log begins on a warm cache. And where prompts are inferred, a recorded miss is the only sign that
one changed: the rules cannot see it, so it must stay a miss whatever else is tried.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sim import _core
from sim.figures import Ints
from sim.scenario import Logs
from sim.trace.trace import UNKNOWN, Trace
from sim.units import counted

# Public Claude Code transcripts: 152 of 177 one-hour entries were read after a gap of 7 to 60 minutes.
PUBLIC_SURVIVAL = 0.86


@dataclass(frozen=True)
class Evidence:
    """Columns, or one value for every request. `Request` in csrc/hosted/hosted_cache.h says what each does."""

    warm_tokens: Any = 0
    sure_tokens: Any = 0
    gain_from: Any = 0
    survival: Any = 1.0
    assumptions: list[str] = field(default_factory=list)

    def of_calls(self, origin: Ints, real: NDArray[np.bool_]) -> "Evidence":
        """For requests with added calls among them, of which the log says nothing."""
        columns = (self.warm_tokens, self.sure_tokens, self.gain_from, self.survival)
        spread = (np.asarray(column)[origin] if np.ndim(column) else column for column in columns)
        warm, sure, gain_from, survival = spread
        return Evidence(warm * real, sure * real, gain_from * real, np.where(real, survival, 1.0))


RULES_ALONE = Evidence()

Replayer = Callable[[Trace, Evidence], NDArray[np.void]]


def weigh_evidence(trace: Trace, settings: Logs, as_logged: Replayer) -> Evidence:
    """`as_logged` gives a trace's outcomes with no setting changed."""
    rows = trace.requests
    inferred, recorded = rows["inferred"], rows["recorded_read"].astype(np.int64)
    may_be_warm = rows["opens"] & (recorded > 0) & settings.warm_start
    if not (inferred.any() or may_be_warm.any()):
        return RULES_ALONE
    baseline = as_logged(trace, RULES_ALONE)
    expected = baseline["read"]

    # A known prompt is warm only where the log never sent it. Its sizes are estimates, hence the margin.
    unsent = (baseline["cause"] == _core.CAUSES.index("none")) & (expected < 0.8 * recorded)
    warm = may_be_warm & np.where(inferred, expected < recorded, unsent)
    assumptions = []
    if warm.any():
        calls = counted(int(warm.sum()), "first call")
        assumptions.append(f"What {calls} read ({recorded[warm].sum():,} tokens) is taken as cached before the log.")
    if not inferred.any():
        return Evidence(recorded * warm, assumptions=assumptions)

    assumptions.append(
        f"The log has no prompts for {counted(int(inferred.sum()), 'request')}: their prefixes are inferred from "
        "how the counters grow."
    )
    if not settings.carry_misses:
        assumptions.append("Every hit that the rules allow is counted, even where the log shows a miss.")
        return Evidence(recorded * warm, assumptions=assumptions)
    warmed = Evidence(recorded * warm)
    if warm.any():
        expected = as_logged(trace, warmed)["read"]
    rate, basis = settings.survival, "as set"
    if rate is None:
        rate, basis = _survival(trace, expected, warmed, as_logged)
    unexplained = inferred & (recorded != UNKNOWN) & (recorded < expected)
    assumptions.append(
        f"Recorded misses that the rules cannot explain ({int(unexplained.sum()):,}) stay misses, and a hit gained "
        f"only by keeping an entry longer counts {rate:.0%} ({basis})."
    )
    survival = np.where(unexplained, 0.0, np.where(inferred, rate, 1.0))
    # Where the rules miss and the log hit, a change would seem to save what was never paid. It gets no credit.
    gain_from = np.where(recorded == UNKNOWN, expected, recorded) * inferred
    sure_tokens = np.where(warm, gain_from, np.minimum(expected, gain_from))
    return Evidence(recorded * warm, sure_tokens, gain_from, survival, assumptions)


def _survival(trace: Trace, expected: NDArray[np.int64], warmed: Evidence, as_logged: Replayer) -> tuple[float, str]:
    """How often the log's own long-lived entries were read, where a short-lived one would have lapsed."""
    rows = trace.requests
    if trace.markers["is_long"].any():
        markers = trace.markers.copy()
        markers["is_long"] = False
        anyway = as_logged(replace(trace, markers=markers), warmed)["read"]
        at_stake = rows["inferred"] & ~rows["opens"] & (rows["recorded_read"] != UNKNOWN) & (expected > anyway)
        if gaps := int(at_stake.sum()):
            hits = int((at_stake & (rows["recorded_read"] >= 0.9 * expected)).sum())
            return hits / gaps, f"the log's own rate, over {counted(gaps, 'such gap')}"
    return PUBLIC_SURVIVAL, "the rate in public transcripts"
