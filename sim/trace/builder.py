"""Collects calls from the readers in any order, and compiles them into a Trace."""

import struct
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from sim import _core
from sim.prompt.blocks import Prompt, Refusal
from sim.prompt.bodies.pieces import Source
from sim.rules import DEFAULT_MODEL, Catalog, Model
from sim.scenario import Scenario
from sim.trace.io.times import Time
from sim.trace.links import link_requests
from sim.trace.trace import ROW, UNKNOWN, Trace
from sim.trace.usage import NO_USAGE, Usage
from sim.units import MICROS, counted

_CODES = {"i8": "q", "i4": "i", "u1": "B", "b1": "?"}
_pack_row = struct.Struct("".join(_CODES[ROW[name].str[1:]] for name in ROW.names or ()) + "0q").pack  # 0q pads the end
_pack_marker = struct.Struct("=i?3x").pack


class Call(Struct, kw_only=True, gc=False):
    """What a log says of one request, apart from its prompt."""

    time: Time
    line: int
    model: str | None = None  # as logged
    logged_model: str | None = None  # if the trace was converted under another
    session: str | int | None = None
    route: str | int | None = None
    scope: str | int | None = None
    usage: Usage = NO_USAGE
    ttft_s: float | None = None
    answered_s: float | None = None
    failed: bool = False
    opens: bool = False
    placeholder_output: bool = False
    restarts: bool = False  # the conversation was compacted before it
    file: str | None = None  # if it is added after its file was read


# Hears of each body: its file, its line, its prompt, and a way to get the text of its blocks.
BodyListener = Callable[[str, int, Prompt, Callable[[], list[Source]]], None]


class Builder:
    def __init__(self, scenario: Scenario, on_body: BodyListener | None = None) -> None:
        self.on_body = on_body
        self.files_with_bodies: set[str] = set()
        self.scenario = scenario
        self.catalog = Catalog(scenario)
        self.hosted = not self.catalog.on_engine
        self.tree = _core.PrefixTree()
        self.file = ""  # the one being read
        self.usage_only: list[Call] = []
        self.assumptions: list[str] = []
        self.unused_fields: set[str] = set()
        self.skipped_lines: dict[str, list[int]] = {}
        self._counts: Counter[tuple[str, str]] = Counter()
        self._rows = bytearray()
        self._markers = bytearray()
        self._marker_count = 0
        self._models: dict[Model, int] = {}
        self._names: dict[str, int] = {}
        self._roots: dict[tuple[object, ...], int] = {}

    def assume(self, sentence: str) -> None:
        if sentence not in self.assumptions:
            self.assumptions.append(sentence)

    def assume_well_placed(self, block_tokens: int) -> None:
        if self.hosted:
            self.assume(
                f"Hashes of {block_tokens:,}-token blocks have no markers; they replay as if markers were well placed."
            )

    def begin_file(self, name: str) -> None:
        self.file = name
        self._name(name)  # ties are broken by this index

    def count(self, sentence: str, noun: str = "request") -> None:
        """Report something left out or guessed. `sentence` has a {} for the number of times."""
        self._counts[sentence, noun] += 1

    def root(self, call: Call, block_tokens: int = 0) -> int:
        """The empty prompt of a call's cache."""
        model = self.catalog.model(call.model)
        key = (model.provider, model.canonical, self._name(call.scope), block_tokens)
        if key not in self._roots:
            self._roots[key] = self.tree.add_root(block_tokens, model.rules.joins_tool_runs)
        return self._roots[key]

    def add(self, call: Call, prompt: Prompt, prompt_tokens: int | None = None) -> None:
        """Add a call with content blocks. Without `prompt_tokens`, its size comes from usage or the blocks."""
        tip = self.tree.insert_blocks(self.root(call), prompt.blocks, call.time[0])
        by_prefix = prompt.inferred or self.catalog.model(call.model).rules.mechanism == "prefix"
        self.add_tip(call, tip, _known(prompt_tokens), prompt, by_prefix)

    def add_hashes(self, call: Call, ids: list[int], block_tokens: int, prompt_tokens: int) -> None:
        tip = self.tree.insert_hashes(self.root(call, block_tokens), ids)
        self.add_tip(call, tip, prompt_tokens, Prompt(b"", [(len(ids), False)]))

    def add_usage_only(self, call: Call) -> None:
        """Keep a call whose prompt is not in the log, until its conversation can be inferred."""
        if call.usage.prompt_tokens is not None or call.failed:
            call.file = call.file or self.file
            call.session, call.route, call.scope = (
                None if label is None else str(label) for label in (call.session, call.route, call.scope)
            )
            self.usage_only.append(call)
        else:
            self.count("Left out {} with neither a whole body nor usage.")

    def add_tip(self, call: Call, tip: int, prompt_tokens: int, prompt: Prompt, by_prefix: bool = True) -> None:
        """Add a call whose blocks are already in the tree."""
        usage, name, markers, logged = call.usage, self._name, prompt.markers, call.logged_model or call.model
        written_long = usage.written_long
        if written_long is None:
            written_long = usage.written if markers and all(is_long for _, is_long in markers) else 0
        self._rows += _pack_row(
            call.time[0],
            tip,
            self._marker_count,
            prompt_tokens,
            len(markers),
            _known(usage.output_tokens),
            self._model(self.catalog.model(call.model)),
            self._model(self.catalog.named(logged)) if logged else UNKNOWN,
            name(call.session),
            name(call.route),
            name(call.scope),
            name(usage.region),
            name(usage.speed if usage.speed != "standard" else None),
            name(call.file or self.file),
            call.line,
            UNKNOWN,
            _micros(call.ttft_s),
            _micros(call.answered_s),
            _known(usage.prompt_tokens),
            _known(usage.read),
            usage.written or 0,
            written_long or 0,
            _moved_tokens(prompt, usage.prompt_tokens),
            prompt.refusal or (Refusal.LOGGED_ERROR if call.failed else Refusal.NONE),
            call.time[1],
            by_prefix,
            prompt.estimated,
            usage.server_tools,
            usage.batch,
            prompt.inferred,
            call.opens,
            call.placeholder_output,
        )
        for marker in markers:
            self._markers += _pack_marker(*marker)
        self._marker_count += len(markers)

    def add_like(self, call: Call, depths: NDArray[Any], **columns: NDArray[Any]) -> None:
        """Add many prompts of `depths` hashes, which differ from `call` only in `columns`."""
        self.add_tip(call, 0, 0, Prompt(b"", []))
        rows = np.frombuffer(self._rows[-ROW.itemsize :] * len(depths), ROW)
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

    def notes(self) -> list[str]:
        return self.assumptions + [text.format(counted(n, noun)) for (text, noun), n in self._counts.items()]

    def __len__(self) -> int:
        return len(self._rows) // ROW.itemsize

    def finish(self) -> Trace:
        rows = np.frombuffer(self._rows, ROW)
        self._align_clocks(rows)
        order = np.lexsort((rows["line"], rows["file"], rows["time_us"]))
        if (np.diff(order) < 0).any():
            rows = rows[order]
        models = list(self._models)
        tail_tokens = np.array([model.rules.tail_tokens for model in models])[rows["model"]]
        self._fix_sizes(rows, tail_tokens + rows["moved_tokens"])
        markers = np.frombuffer(self._markers, _core.MARKER)
        changes = link_requests(rows, markers, self.tree, self.hosted)
        _mark_openings(rows)
        if self.hosted and not self.scenario.model and (unnamed := int((rows["logged_model"] == UNKNOWN).sum())):
            who = "The trace names no model" if unnamed == len(rows) else f"No model on {counted(unnamed, 'request')}"
            self.assume(f"{who}: {DEFAULT_MODEL} is assumed (choose with --model).")
        return Trace(
            requests=rows,
            markers=markers,
            changes=changes,
            tree=self.tree,
            models=models,
            names=list(self._names),
            assumptions=self.notes(),
            skipped_lines=self.skipped_lines,
            files_with_bodies=frozenset(self.files_with_bodies),
            read_under=self.scenario,
        )

    def _align_clocks(self, rows: NDArray[np.void]) -> None:
        dated, times = rows["dated"], rows["time_us"]
        if dated.any() and not dated.all():
            times[~dated] += times[dated].min() - times[~dated].min()
            self.assume(f"{counted(int((~dated).sum()), 'request')} with no date start with the first dated one.")
            dated[:] = True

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

    def _model(self, model: Model) -> int:
        return self._models.setdefault(model, len(self._models))

    def _name(self, name: str | int | None) -> int:
        return UNKNOWN if name is None or name == "" else self._names.setdefault(str(name), len(self._names))


def _mark_openings(rows: NDArray[np.void]) -> None:
    """Mark the first call of each session and route in a file's first hour: it may read older entries."""
    known = np.flatnonzero((rows["recorded_read"] != UNKNOWN) & ~rows["inferred"] & (rows["refusal"] == Refusal.NONE))
    if not len(known):
        return
    _, firsts, file = np.unique(rows["file"], return_index=True, return_inverse=True)
    early = known[(rows["time_us"] - rows["time_us"][firsts][file])[known] < 3600 * MICROS]
    keys = np.stack([rows[name][early] for name in ("file", "model", "scope", "session", "route")], axis=1)
    rows["opens"][early[np.unique(keys, axis=0, return_index=True)[1]]] = True


def _moved_tokens(prompt: Prompt, recorded: int | None) -> int:
    """Scaled to a recorded total, as the blocks are."""
    if not prompt.moved_tokens or recorded is None:
        return prompt.moved_tokens
    estimate = prompt.moved_tokens + float(np.frombuffer(prompt.blocks, _core.BLOCK)["tokens"].sum())
    return round(recorded * prompt.moved_tokens / estimate)


def _known(count: int | None) -> int:
    return UNKNOWN if count is None else count


def _micros(seconds: float | None) -> int:
    return UNKNOWN if seconds is None else round(seconds * MICROS)
