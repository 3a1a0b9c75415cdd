"""What a replay on a fleet cost. GPUs are rented by the hour, so a request costs a share of the rental."""

from dataclasses import dataclass

from sim.columns import Floats, Ints
from sim.figures import ratio
from sim.fleet.hardware import Hardware
from sim.fleet.replay import FleetReplay

_TYPICAL_BATCH = 32  # a decode is charged its part of a step with this many


@dataclass(frozen=True, kw_only=True)
class FleetCosts:
    """In dollars."""

    rental: float  # until the last request ends
    uncached: float  # the rental, and the GPU time that hits saved
    by_request: Floats  # the rental, shared out by each request's own work
    of_misses: Floats  # for each request, the GPU time that its lost tokens took


def fleet_costs(replayed: FleetReplay, hardware: Hardware) -> FleetCosts | None:
    """Prices a replay, or returns None if its GPU has no price. Work is timed as if each request ran alone."""
    if hardware.gpu_price is None or hardware.cost_per_hour is None:
        return None
    steps = hardware.steps()
    prompt, output = replayed.prompt_tokens, replayed.output_tokens
    read, lost = replayed.served["read"], replayed.served["lost"]

    def prefill_s(cached: Ints | int) -> Floats:
        new = (prompt - cached).clip(2)  # a single token would be timed as a decode
        return steps.seconds(cached, new, 1) * replayed.sent

    decodes = (output - 1).clip(0)  # the prefill gives the first token
    decode_s = decodes * steps.seconds(prompt + output / 2, 1, _TYPICAL_BATCH) / _TYPICAL_BATCH
    work_s = prefill_s(read) + decode_s

    rental = hardware.cost_per_hour * replayed.duration_s / 3600
    price_per_replica_s = hardware.gpu_price * hardware.tensor_parallel / 3600
    return FleetCosts(
        rental=rental,
        uncached=rental + float((prefill_s(0) - prefill_s(read)).sum()) * price_per_replica_s,
        by_request=work_s * (ratio(rental, work_s.sum()) or 0.0),
        of_misses=(prefill_s(read) - prefill_s(read + lost)) * price_per_replica_s,
    )
