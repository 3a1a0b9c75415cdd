"""Collects calls from the readers in any order, and compiles them into a Trace."""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from sim import _core
from sim.rules import DEFAULT_MODEL, Catalog, Model
from sim.scenario import Scenario
from sim.trace.blocks import Marker, Prompt, Refusal
from sim.trace.compiled import ROW, UNKNOWN, Trace
from sim.trace.times import Time
from sim.trace.usage import NO_USAGE, Usage
from sim.units import MICROS, counted

_CODES = {"i8": "q", "i4": "i", "u1": "B", "b1": "?"}
_pack_row = struct.Struct("=" + "".join(_CODES[ROW[name].str[1:]] for name in ROW.names or ())).pack
_pack_marker = struct.Struct("=i?3x").pack


class Call(Struct, kw_only=True, gc=False):
    """What a log says of one request, apart from its prompt."""

    time: Time
    line: int
    model: str | None = None  # as logged
    session: str | int | None = None
    route: str | int | None = None
    scope: str | int | None = None
    usage: Usage = NO_USAGE
    ttft_s: float | None = None
    answered_s: float | None = None
    failed: bool = False


class Builder:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.catalog = Catalog(scenario)
        self.tree = _core.PrefixTree()
        self.file = ""  # the one being read
        self.assumptions: list[str] = []
        self.skipped_lines: dict[str, list[int]] = {}
        self._rows = bytearray()
        self._markers = bytearray()
        self._marker_count = 0
        self._models: dict[Model, int] = {}
        self._names: dict[str, int] = {}
        self._roots: dict[tuple[object, ...], int] = {}

    def assume(self, sentence: str) -> None:
        if sentence not in self.assumptions:
            self.assumptions.append(sentence)

    def root(self, call: Call, block_tokens: int = 0, family: object = None) -> int:
        """The empty prompt of a call's cache. Ids are compared only within one `family`."""
        model = self.catalog.model(call.model)
        key = (model.provider, model.canonical, self._name(call.scope), block_tokens, family)
        if key not in self._roots:
            self._roots[key] = self.tree.add_root(block_tokens, model.rules.joins_tool_runs)
        return self._roots[key]

    def add(self, call: Call, prompt: Prompt, prompt_tokens: int | None = None) -> None:
        """Add a call with content blocks. Without `prompt_tokens`, its size comes from usage or the blocks."""
        tip = self.tree.insert_blocks(self.root(call), prompt.blocks, call.time[0])
        by_prefix = self.catalog.model(call.model).rules.mechanism == "prefix"
        size = UNKNOWN if prompt_tokens is None else prompt_tokens
        self.add_tip(call, tip, size, prompt.markers, by_prefix, prompt.refusal, prompt.estimated)

    def add_tip(
        self,
        call: Call,
        tip: int,
        prompt_tokens: int,
        markers: Sequence[Marker],
        by_prefix: bool = True,
        refusal: Refusal = Refusal.NONE,
        estimated: bool = False,
    ) -> None:
        """Add a call whose prompt is already in the tree."""
        usage, name = call.usage, self._name
        written_long = usage.written_long
        if written_long is None:
            written_long = usage.written if all(is_long for _, is_long in markers) and markers else 0
        self._rows += _pack_row(
            call.time[0],
            tip,
            self._marker_count,
            len(markers),
            prompt_tokens,
            _known(usage.output_tokens),
            self._model(self.catalog.model(call.model)),
            self._model(self.catalog.named(call.model)) if call.model else UNKNOWN,
            name(call.session),
            name(call.route),
            name(call.scope),
            name(usage.region),
            name(self.file),
            call.line,
            UNKNOWN,
            _micros(call.ttft_s),
            _micros(call.answered_s),
            _known(usage.prompt_tokens),
            _known(usage.read),
            usage.written,
            written_long,
            refusal or (Refusal.LOGGED_ERROR if call.failed else Refusal.NONE),
            call.time[1],
            by_prefix,
            estimated,
            usage.server_tools,
            usage.batch,
            bool(usage.fast),
        )
        for marker in markers:
            self._markers += _pack_marker(*marker)
        self._marker_count += len(markers)

    def add_like(self, call: Call, depths: NDArray[Any], **columns: NDArray[Any]) -> None:
        """Add many prompts of `depths` hashes, which differ from `call` only in `columns`."""
        self.add_tip(call, 0, 0, [])
        rows = np.frombuffer(self._rows[-ROW.itemsize :], ROW).repeat(len(depths))
        del self._rows[-ROW.itemsize :]
        for name, values in columns.items():
            rows[name] = values
        rows["first_marker"] += np.arange(len(rows))
        rows["marker_count"] = 1
        markers = np.zeros(len(rows), _core.MARKER)
        markers["depth"] = depths
        self._rows += rows.data
        self._markers += markers.tobytes()
        self._marker_count += len(rows)

    def __len__(self) -> int:
        return len(self._rows) // ROW.itemsize

    def finish(self) -> Trace:
        rows = np.frombuffer(self._rows, ROW)
        self._align_clocks(rows)
        if (np.diff(rows["time_us"]) < 0).any():
            rows = rows[np.argsort(rows["time_us"], kind="stable")]
        models = list(self._models)
        self._fix_sizes(rows, np.array([model.rules.tail_tokens for model in models])[rows["model"]])
        self._find_turns(rows)
        if not self.scenario.model and (unnamed := int((rows["logged_model"] == UNKNOWN).sum())):
            who = "The trace names no model" if unnamed == len(rows) else f"No model on {counted(unnamed, 'request')}"
            self.assume(f"{who}: {DEFAULT_MODEL} is assumed (choose with --model).")
        markers = np.frombuffer(self._markers, _core.MARKER)
        return Trace(
            rows, markers, self.tree, models, list(self._names), self.assumptions, self.skipped_lines, self.scenario
        )

    def _align_clocks(self, rows: NDArray[np.void]) -> None:
        dated, times = rows["dated"], rows["time_us"]
        if dated.any() and not dated.all():
            times[~dated] += times[dated].min() - times[~dated].min()
            self.assume(f"{counted(int((~dated).sum()), 'request')} with no date start with the first dated one.")

    def _fix_sizes(self, rows: NDArray[np.void], tail_tokens: NDArray[np.int64]) -> None:
        """One prefix, one size: that of its first request with a recorded total, or else of its first."""
        tips, size, recorded = rows["tip"], rows["prompt_tokens"], rows["recorded_prompt"]
        unsized = size == UNKNOWN
        has_total = unsized & (recorded != UNKNOWN)
        exact = has_total & ~rows["server_tools"]
        self.tree.fix_sizes(tips[exact], np.maximum(recorded[exact] - tail_tokens[exact], 0))
        ends = self.tree.fix_sizes(tips, np.full(len(rows), UNKNOWN))
        size[unsized] = (ends + tail_tokens)[unsized]
        size[has_total] = recorded[has_total]
        if self.tree.restated:
            self.assume("Some block ids come with several sizes: each keeps its first, and any excess is plain input.")

    def _find_turns(self, rows: NDArray[np.void]) -> None:
        served = np.flatnonzero(rows["refusal"] == Refusal.NONE)
        earlier = self.tree.find_turns(rows["tip"][served], rows["prompt_tokens"][served], rows["session"][served])
        rows["turn_of"][served] = np.where(earlier == UNKNOWN, UNKNOWN, served[earlier])

    def _model(self, model: Model) -> int:
        return self._models.setdefault(model, len(self._models))

    def _name(self, name: str | int | None) -> int:
        return UNKNOWN if name is None or name == "" else self._names.setdefault(str(name), len(self._names))


def _known(count: int | None) -> int:
    return UNKNOWN if count is None else count


def _micros(seconds: float | None) -> int:
    return UNKNOWN if seconds is None else round(seconds * MICROS)
