"""The prompts of a trace as it is built: a tree for each cache, and every request's markers."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sim import _core
from sim.columns import UNKNOWN, Int32s, Int64s, Ints, group_rows
from sim.errors import FieldError
from sim.prompt.blocks import PackedPrompt
from sim.rules import Model
from sim.trace.calls import Calls, Hashes

_NAMESAKE = "another line has this id and a different prompt"
_MISFIT = "that line has fewer blocks, or is of another model or workspace"
_MISSING = (
    "the line that holds the start of this prompt is missing. Read the whole file that this line came from, "
    "or convert that with --whole-prompts before you cut it"
)


class _Arrival(NamedTuple):
    row: int
    prompt: PackedPrompt
    root: int
    time_us: int


class Forest:
    """Its `insert` methods return the columns that say where each call's prompt and markers are."""

    def __init__(self) -> None:
        self.tree = _core.PrefixTree()
        self._roots: dict[tuple[object, ...], int] = {}
        self._markers = bytearray()
        self._named_tips: dict[str, int] = {}
        # Lines can come in any order, so a prompt may have to wait for the one that it extends.
        self._waiting: defaultdict[str, list[_Arrival]] = defaultdict(list)
        self._late_tips: dict[int, int] = {}  # by row
        self._misfits: list[int] = []  # rows that cannot extend the prompt that they name
        self._namesakes: list[int] = []  # rows whose name another prompt has

    def root(self, model: Model, scope: int, block_tokens: int = 0) -> int:
        """The empty prompt of a cache."""
        key = (model.provider, model.rules.price_list, model.canonical, scope, block_tokens)
        if key not in self._roots:
            self._roots[key] = self.tree.add_root(block_tokens, model.rules.joins_tool_runs)
        return self._roots[key]

    def roots(self, models: list[Model], model: Ints, scope: Ints, block_tokens: int = 0) -> Int64s:
        """For columns of indices."""
        firsts, group = group_rows(model, scope)
        roots = [self.root(models[model[row]], int(scope[row]), block_tokens) for row in firsts]
        return np.array(roots, np.int64)[group]

    def add_markers(self, depths: ArrayLike, is_long: ArrayLike, counts: Ints) -> Int32s:
        """Those of many requests, one after another. Returns where each request's begin."""
        markers = np.zeros(int(counts.sum()), _core.MARKER)
        markers["depth"], markers["is_long"] = depths, is_long
        firsts: Int32s = counts.cumsum(dtype=np.int32) - counts + len(self._markers) // _core.MARKER.itemsize
        self._markers += markers.tobytes()
        return firsts

    def markers(self) -> NDArray[np.void]:
        markers = np.frombuffer(self._markers, _core.MARKER)
        markers.flags.writeable = False
        return markers

    def insert_hashes(self, hashes: Hashes, calls: Calls, models: list[Model]) -> dict[str, Any]:
        roots = self.roots(models, calls.model, calls.scope, hashes.block_tokens)
        return {
            "tip": self.tree.insert_hashes(roots, hashes.ids, hashes.counts),
            "first_marker": self.add_markers(hashes.counts, False, np.ones(len(calls), np.int32)),
            "marker_count": 1,
            "by_prefix": True,
        }

    def insert(
        self, prompts: Sequence[PackedPrompt | None], calls: Calls, models: list[Model], first_row: int
    ) -> dict[str, Any]:
        tips = []
        columns = (calls.model.tolist(), calls.scope.tolist(), calls.time_us.tolist())
        for row, (prompt, model, scope, time_us) in enumerate(zip(prompts, *columns, strict=True), first_row):
            if prompt:
                root = self.root(models[model], scope, prompt.block_tokens)
                tips.append(self._insert(_Arrival(row, prompt, root, time_us)))
                self._insert_waiting_for(prompt.name)
            else:
                tips.append(UNKNOWN)
        markers = [marker for prompt in prompts if prompt for marker in prompt.markers]
        counts = np.array([len(prompt.markers) if prompt else 0 for prompt in prompts], np.int32)
        return {
            "tip": tips,
            "first_marker": self.add_markers([at for at, _ in markers], [is_long for _, is_long in markers], counts),
            "marker_count": counts,
            "moved_tokens": list(map(_moved_tokens, prompts, calls.recorded_prompt.tolist())),
            "by_prefix": [prompt is not None and prompt.block_tokens > 0 for prompt in prompts],
        }

    def fill_in_late_tips(self, columns: dict[str, NDArray[Any]], file_names: list[str]) -> None:
        """Of the prompts that had to wait. Raises InputError if any could not be inserted."""
        missing = [arrival.row for arrivals in self._waiting.values() for arrival in arrivals]
        faults = (
            ("id", self._namesakes, _NAMESAKE),
            ("extends", self._misfits, _MISFIT),
            ("extends", missing, _MISSING),
        )
        for field, rows, problem in faults:
            if rows:
                file, line = columns["file"][min(rows)], columns["line"][min(rows)]
                raise FieldError(field, problem).at(file_names[file], line)
        if self._late_tips:
            columns["tip"] = columns["tip"].copy()
            columns["tip"][list(self._late_tips)] = list(self._late_tips.values())
        self._named_tips = {}

    def _insert(self, arrival: _Arrival) -> int:
        """Returns its tip, or UNKNOWN for now."""
        prompt, parent, tree = arrival.prompt, arrival.root, self.tree
        if prompt.extends:
            name, depth = prompt.extends
            if name not in self._named_tips:
                self._waiting[name].append(arrival)
                return UNKNOWN
            earlier = self._named_tips[name]
            if tree.root(earlier) != arrival.root or tree.depth(earlier) < depth:
                self._misfits.append(arrival.row)
                return UNKNOWN
            parent = tree.ancestor(earlier, depth)
        if prompt.block_tokens:
            ids = np.frombuffer(prompt.blocks, np.uint64)
            tip = int(tree.insert_hashes([parent], ids, [len(ids)])[0])
        else:
            tip = tree.insert_blocks(parent, prompt.blocks, arrival.time_us)
        if prompt.name and self._named_tips.setdefault(prompt.name, tip) != tip:
            self._namesakes.append(arrival.row)
        return tip

    def _insert_waiting_for(self, name: str | None) -> None:
        names = [name]
        while names:
            if (name := names.pop()) in self._named_tips:
                for arrival in self._waiting.pop(name, ()):
                    self._late_tips[arrival.row] = self._insert(arrival)
                    names.append(arrival.prompt.name)


def _moved_tokens(prompt: PackedPrompt | None, recorded: int) -> int:
    """Scaled to a recorded total, as the blocks are."""
    if not prompt or not prompt.moved_tokens:
        return 0
    if recorded == UNKNOWN:
        return prompt.moved_tokens
    estimate = prompt.moved_tokens + float(prompt.unpacked()["tokens"].sum())
    return round(recorded * prompt.moved_tokens / estimate)
