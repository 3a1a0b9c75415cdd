"""Applies `client.keep`: prompts as they would be if the application held something steady.

Each rule uses only the requests before the one in hand, and works on blocks, so it needs no text.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from sim import _core
from sim.errors import InputError, shown
from sim.hosted.policies import Following
from sim.prompt.blocks import MESSAGES, PARAMETERS, TOOLS, Refusal
from sim.trace.links import link_requests
from sim.trace.trace import UNKNOWN, Trace

KEEPS = ("tool_order", "tools", "parameters", "history", "model")

Blocks = NDArray[np.void]

_MODEL_CHANGED = _core.CAUSES.index("model_changed")
_MOST_GROWTH = 2  # of tools or history, over what was logged; past it the application starts afresh


def rewritten(trace: Trace, following: Following) -> Trace:
    """Adds the new prompts to the trace's tree. Raises InputError."""
    keeping = [(_parsed(policy.keep), which) for policy, which in following if policy.keep]
    if not keeping:
        return trace
    rewriter = _Rewriter(trace)
    rows = trace.requests
    known = ~rows["inferred"] & (rows["refusal"] == Refusal.NONE) & (trace.tree.block_tokens(rows["tip"]) == 0)
    for request in np.flatnonzero(known).tolist():
        if keeps := next((keeps for keeps, which in keeping if which[request]), None):
            rewriter.rewrite(request, keeps)
    changes = link_requests(rewriter.rows, rewriter.markers, trace.tree)
    return replace(trace, requests=rewriter.rows, markers=rewriter.markers, changes=changes)


def _parsed(setting: str) -> set[str]:
    keeps = {name.strip().lower() for name in setting.split(",")}
    if unknown := keeps - set(KEEPS):
        raise InputError(f"client.keep: {shown(min(unknown))} is not one of {', '.join(KEEPS)}")
    return keeps


class _Rewriter:
    def __init__(self, trace: Trace) -> None:
        self._trace, self._tree = trace, trace.tree
        self.rows, self.markers = trace.requests.copy(), trace.markers.copy()
        self._changes = {int(change["request"]): change for change in trace.changes}
        self._tools: dict[tuple[int, int], Blocks] = {}  # the last sent, by cache and route

    def rewrite(self, request: int, keeps: set[str]) -> None:
        tree, row, change = self._tree, self.rows[request], self._changes.get(request)
        earlier = int(row["turn_of"] if change is None else change["predecessor"])
        blocks = logged = tree.blocks(row["tip"])
        root = tree.ancestor(row["tip"], 0)
        if earlier != UNKNOWN:
            before = tree.blocks(self.rows["tip"][earlier])
            if "model" in keeps and (change is None or change["cause"] == _MODEL_CHANGED):
                root, row["model"] = tree.ancestor(self.rows["tip"][earlier], 0), self.rows["model"][earlier]
            if "parameters" in keeps or row["model"] != self._trace.requests["model"][request]:
                blocks = _with_parameters(blocks, before)
            if "history" in keeps and not (change is not None and change["new_question"]):
                blocks = _with_history(blocks, before)
        if keeps & {"tools", "tool_order"}:
            blocks = self._with_tools(blocks, (root, int(row["route"])), "tools" in keeps)

        tip = tree.insert_blocks(root, blocks.tobytes(), np.iinfo(np.int64).max)
        row["prompt_tokens"] = max(row["prompt_tokens"] + tree.fix_sizes([tip], [UNKNOWN])[0] - tree.end(row["tip"]), 0)
        row["tip"] = tip
        markers = self.markers[row["first_marker"] :][: row["marker_count"]]
        depths = sorted({_moved(depth, logged, blocks) for depth in markers["depth"].tolist() if depth} - {0})
        markers["depth"][: len(depths)], row["marker_count"] = depths, len(depths)

    def _with_tools(self, blocks: Blocks, key: tuple[int, int], accumulates: bool) -> Blocks:
        """Tools in a fixed order, and if it `accumulates`, all those that the route has used."""
        at = np.flatnonzero((blocks["tier"] == TOOLS) & (blocks["kind"] != PARAMETERS))
        if not len(at) or at[-1] - at[0] >= len(at):
            return blocks
        tools, known = blocks[at], self._tools.get(key, blocks[:0])
        if accumulates:
            union = np.concatenate([known, tools[~np.isin(tools["id"], known["id"])]], dtype=_core.BLOCK)
            shares = np.isin(tools["id"], known["id"]).any()
            tools = self._tools[key] = union if shares and len(union) <= _MOST_GROWTH * len(tools) + 8 else tools
        return _joined(blocks[: at[0]], tools[np.argsort(tools["id"])], blocks[at[-1] + 1 :])


def _joined(*parts: Blocks) -> Blocks:
    return np.concatenate(parts, dtype=_core.BLOCK)


def _with_parameters(blocks: Blocks, before: Blocks) -> Blocks:
    """The hidden blocks of the earlier request, each at the head of its tier."""
    visible = blocks[blocks["kind"] != PARAMETERS]
    hidden = before[before["kind"] == PARAMETERS]
    return np.insert(visible, np.searchsorted(np.maximum.accumulate(visible["tier"]), hidden["tier"]), hidden)


def _with_history(blocks: Blocks, before: Blocks) -> Blocks:
    """The messages that a sliding window or a summary dropped, put back until they have doubled the prompt."""
    shortest = min(len(blocks), len(before))
    fork = int(np.argmax(np.append(blocks["id"][:shortest] != before["id"][:shortest], True)))
    if fork == shortest or blocks["tier"][fork] != MESSAGES:
        return blocks
    tail, whole = blocks[fork:], blocks
    for resumes in np.flatnonzero(before["id"][fork:] == tail["id"][0]) + fork:
        if np.array_equal(before["id"][resumes:], tail["id"][: len(before) - resumes]):
            whole = _joined(before[:resumes], tail)
            break
    else:
        if len(blocks) < len(before):  # the summary stays, as the log may hold the latest reply nowhere else
            whole = _joined(before, tail[~np.isin(tail["id"], before["id"][fork:])])
    return whole if whole["tokens"].sum() <= _MOST_GROWTH * blocks["tokens"].sum() else blocks


def _moved(depth: int, logged: Blocks, blocks: Blocks) -> int:
    """A marker stays on its block, counted from the end, or else at the end of the tools."""
    block = logged[depth - 1]
    if block["tier"] == TOOLS:
        return int(np.flatnonzero(blocks["tier"] == TOOLS).max(initial=-1)) + 1
    copies_after = int((logged["id"][depth:] == block["id"]).sum())
    places = np.flatnonzero(blocks["id"] == block["id"])
    return int(places[-1 - copies_after]) + 1 if len(places) > copies_after else min(depth, len(blocks))
