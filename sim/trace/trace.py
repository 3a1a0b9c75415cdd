"""The Trace: all that a replay needs, with no prompt text and no JSON."""

import os
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sim._core import PrefixTree
from sim.prompt.blocks import Refusal
from sim.rules import Model
from sim.scenario import Scenario
from sim.units import MICROS

UNKNOWN = -1

ROW = np.dtype(
    [
        ("time_us", "i8"),  # since 1970 if the trace is dated
        ("tip", "i8"),  # the prompt, as a node of the tree
        ("first_marker", "i8"),  # index into Trace.markers
        ("prompt_tokens", "i8"),
        ("marker_count", "i4"),
        ("output_tokens", "i4"),  # or UNKNOWN
        ("model", "i4"),  # these two index Trace.models
        ("logged_model", "i4"),  # or UNKNOWN
        ("session", "i4"),  # these six index Trace.names, or are UNKNOWN
        ("route", "i4"),
        ("scope", "i4"),
        ("region", "i4"),
        ("speed", "i4"),
        ("file", "i4"),
        ("line", "i4"),
        ("turn_of", "i4"),  # the request that this one continues, or UNKNOWN
        ("recorded_ttft_us", "i8"),  # this and the next five are as logged, or UNKNOWN
        ("answered_us", "i8"),  # the delay to the first sign of the response
        ("recorded_prompt", "i4"),
        ("recorded_read", "i4"),
        ("recorded_written", "i4"),
        ("recorded_written_long", "i4"),
        ("moved_tokens", "i4"),  # as in Prompt
        ("refusal", "u1"),  # a Refusal
        ("dated", "?"),
        ("by_prefix", "?"),  # any live prefix hits, whether or not a marker ended it
        ("estimated", "?"),  # the blocks' sizes are estimates, scaled to recorded_prompt if that is known
        ("server_tools", "?"),
        ("batch", "?"),
        ("inferred", "?"),  # the log has no prompt, so the blocks are inferred from its counters
        ("opens", "?"),  # nothing earlier in its conversation was logged
        ("placeholder_output", "?"),
    ],
    align=True,  # columns go to C++ in place
)


@dataclass(frozen=True)
class Trace:
    requests: NDArray[np.void]  # ROW records in order of arrival, ties in file order
    markers: NDArray[np.void]
    changes: NDArray[np.void]  # `Change` in csrc/tree/changes.h, in order of request
    tree: PrefixTree
    models: list[Model]
    names: list[str]
    assumptions: list[str]
    skipped_lines: dict[str, list[int]]  # by file
    files_with_bodies: frozenset[str]
    # What is hashed, and how big it is, depends on the model and its rules.
    read_under: Scenario

    def __len__(self) -> int:
        return len(self.requests)

    def name(self, index: int) -> str | None:
        return None if index == UNKNOWN else self.names[index]

    @property
    def on_engine(self) -> bool:
        return self.models[0].rules.engine is not None

    @property
    def files(self) -> list[str]:
        """Those that hold its requests."""
        return [self.names[index] for index in np.unique(self.requests["file"])]

    @property
    def can_reread(self) -> bool:
        """Whether it has prompt text that can be read a second time."""
        return bool(self.files_with_bodies) and all(map(os.path.isfile, self.files))

    @property
    def duration_s(self) -> float:
        return int(self.requests["time_us"][-1] - self.requests["time_us"][0]) / MICROS

    def times_s(self) -> NDArray[np.float64]:
        """From the first request."""
        return np.asarray((self.requests["time_us"] - self.requests["time_us"][0]) / MICROS)

    def sent_tokens(self) -> NDArray[np.int64]:
        """Prompt sizes where markers do not matter, so that only a logged error stops a request."""
        return np.where(self.requests["refusal"] == Refusal.LOGGED_ERROR, 0, self.requests["prompt_tokens"])

    def models_in_use(self) -> dict[int, Model]:
        return {index: self.models[index] for index in np.unique(self.requests["model"]).tolist()}
