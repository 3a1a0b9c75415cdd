"""What a rules file can say of a self-hosted engine. docs/engines.md explains each key."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from sim.errors import FieldError
from sim.units import MAX_TOKENS, Tokens

Positive = Annotated[int, Meta(ge=1, le=MAX_TOKENS)]
Share = Annotated[float, Meta(ge=0, le=1)]
Ratio = Annotated[float, Meta(ge=0, le=100)]

# Version 1 had these flags in place of a scheduler. Each is given with its value under vLLM.
_FLAGS = {
    "mixes_prefill": True,
    "hits_when_scheduled": True,
    "retracts_shortest": False,
    "whole_leaves": False,
    "refreshes_waiting": False,
}


class StepLimits(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """An engine's defaults on the GPUs that have so much memory, and this in their name."""

    from_gib: float = 0
    gpu: str = ""
    batch_tokens: Positive
    max_sequences: Positive


class Engine(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    scheduler: Literal["vllm", "sglang"]
    page_tokens: Positive
    schedules_ahead: bool
    needs_full_context: bool
    offloads_replies: bool
    rank_router: Literal["round_robin", "least_loaded"]
    state_copies: Annotated[int, Meta(ge=1, le=100)]
    step_limits: Annotated[tuple[StepLimits, ...], Meta(min_length=1)]
    ranks_share_batch: bool = False

    reserved_tokens: Tokens = 0
    reserved_share: Share = 0
    reserved_share_with_ranks: Share = 0

    window_pool_ratio: Ratio = 0
    state_pool_ratio: Ratio = 0
    state_grid_tokens: Tokens = 0
    reply_state_grid_tokens: Tokens = 0

    overruled_flags: tuple[str, ...] = ()  # of a file of version 1, that its scheduler does not follow

    def limits_on(self, gpu: str, memory_gib: float) -> StepLimits:
        """The first that applies, or else the last."""
        applying = (row for row in self.step_limits if row.gpu.lower() in gpu.lower() and memory_gib >= row.from_gib)
        return next(applying, self.step_limits[-1])


def upgraded(table: dict[str, Any], inherited: str | None, where: str) -> dict[str, Any]:
    """An `engine` table, with the scheduler that most of its flags describe in their place, if it has any."""
    flags = {key: table[key] for key in _FLAGS if key in table}
    if not flags:
        return table
    for key, value in flags.items():
        if not isinstance(value, bool):
            raise FieldError(f"{where}.{key}", "expected true or false")
    like_vllm = {key: flags[key] == _FLAGS[key] if key in flags else inherited != "sglang" for key in _FLAGS}
    scheduler = table.get("scheduler", "vllm" if 2 * sum(like_vllm.values()) > len(_FLAGS) else "sglang")
    overruled = [key for key in _FLAGS if like_vllm[key] != (scheduler == "vllm")]
    others = {key: value for key, value in table.items() if key not in flags}
    return others | {"scheduler": scheduler, "overruled_flags": overruled}
