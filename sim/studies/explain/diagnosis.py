"""Names the kind and the place of each change: from the blocks alone where they tell, and else from the text."""

from collections import Counter, defaultdict

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from sim import _core
from sim.progress import Progress
from sim.prompt.blocks import MESSAGES, PARAMETERS, TIERS, TOOLS
from sim.prompt.bodies.pieces import Source
from sim.studies.explain.block_text import Sources, read_sources
from sim.studies.explain.difference import difference
from sim.trace.trace import Trace

_MOST_READ = 200  # of the changes that look the same without their text; the rest are taken to be like them


class Diagnosis(Struct, frozen=True):
    kind: str
    place: str
    character: int | None = None
    old: str | None = None  # prompt text
    new: str | None = None
    common_end: int | None = None


def diagnose(trace: Trace, changes: NDArray[np.void], progress: Progress) -> list[Diagnosis]:
    from_blocks = [_from_blocks(trace, change) for change in changes]
    alike: defaultdict[tuple[str, str, int], list[int]] = defaultdict(list)
    for index, (found, change) in enumerate(zip(from_blocks, changes, strict=True)):
        if found.kind != "model" and not trace.tree.block_tokens(trace.requests["tip"][change["request"]]):
            place = "messages" if _core.CAUSES[change["cause"]] == "messages_changed" else found.place
            alike[found.kind, place, int(trace.requests["route"][change["request"]])].append(index)
    samples = {key: indices[:: -(-len(indices) // _MOST_READ)] for key, indices in alike.items()}

    depths: defaultdict[int, set[int]] = defaultdict(set)
    for change in changes[[index for sample in samples.values() for index in sample]]:
        depths[int(change["request"])].add(int(change["depth"]))
        depths[int(change["predecessor"])].add(int(change["predecessor_depth"]))
    sources = read_sources(trace, depths, progress)

    diagnoses = list(from_blocks)
    for key, sample in samples.items():
        read = {index: full for index in sample if (full := _with_text(from_blocks[index], changes[index], sources))}
        if read:
            commonest = Counter((found.kind, found.place, found.character) for found in read.values()).most_common(1)
            for index in alike[key]:
                diagnoses[index] = read.get(index) or Diagnosis(*commonest[0][0])
    return diagnoses


def _from_blocks(trace: Trace, change: np.void) -> Diagnosis:
    ours, theirs = (trace.requests[change[name]] for name in ("request", "predecessor"))
    cause, at = _core.CAUSES[change["cause"]], int(change["depth"]) - 1
    if cause == "model_changed":
        return Diagnosis("model", f"{trace.models[theirs['model']].name} to {trace.models[ours['model']].name}")
    if cause == "params_changed":
        return Diagnosis("parameter", "parameters")
    new, old = trace.tree.blocks(ours["tip"]), trace.tree.blocks(theirs["tip"])
    tier = MESSAGES if trace.tree.block_tokens(ours["tip"]) else int(min(new["tier"][at], old["tier"][at]))
    index = int(((new["tier"][:at] == tier) & (new["kind"][:at] != PARAMETERS)).sum())
    place = f"block {at if trace.tree.block_tokens(ours['tip']) else index} of the {TIERS[tier]}"
    if tier == TOOLS:
        tools = [Counter(b["id"][(b["tier"] == TOOLS) & (b["kind"] != PARAMETERS)].tolist()) for b in (old, new)]
        if tools[0] == tools[1]:
            return Diagnosis("tool_order", place)
        if tools[0].total() != tools[1].total():
            return Diagnosis("tool_set", place)
    elif tier == MESSAGES:
        if new["id"][at] in old["id"][at + 1 :]:
            return Diagnosis("window", place)
        if len(new) < len(old) and ours["prompt_tokens"] < theirs["prompt_tokens"]:
            return Diagnosis("compaction", place)
    return Diagnosis("edit", place)


def _with_text(found: Diagnosis, change: np.void, sources: Sources) -> Diagnosis | None:
    new = sources.get((int(change["request"]), int(change["depth"])))
    old = sources.get((int(change["predecessor"]), int(change["predecessor_depth"])))
    if not old or not new:
        return None
    if found.kind == "parameter":
        return _in_parameters(old, new)
    if found.kind == "tool_set" and not (old.path.startswith("tools") and new.path.startswith("tools")):
        return Diagnosis(found.kind, next((s.path for s in (new, old) if s.path.startswith("tools")), "tools"))
    if "parameters" in (old.path, new.path):  # one prompt has a block more, before the next tier
        place = new.path if old.path == "parameters" else old.path
        return Diagnosis(found.kind, place)
    if old.label.endswith("thinking") and not new.label.endswith("thinking"):
        return Diagnosis("thinking", old.path)
    kind, path, character, before, after, common_end = difference(old, new)
    if all(source.path.startswith("tools") and source.label != "tool text" for source in (old, new)):
        before_name, after_name = (str(msgspec.json.decode(source.content).get("name")) for source in (old, new))
        if before_name != after_name:
            return Diagnosis(
                "tool_set" if found.kind == "edit" else found.kind, new.path, None, before_name, after_name
            )
    if found.kind == "window" or (found.kind == "compaction" and kind in ("edit", "id")):
        return Diagnosis(found.kind, new.path, None, before, after)
    return Diagnosis(kind, path, character, before, after, common_end)


def _in_parameters(old: Source, new: Source) -> Diagnosis:
    sides: list[dict[str, object]] = [
        msgspec.json.decode(source.content) if source.path == "parameters" else {} for source in (old, new)
    ]
    # With no value changed, what differs is the hidden prompt that comes with tools.
    names = [name for name in sides[0] | sides[1] if sides[0].get(name) != sides[1].get(name)] or ["tools"]
    before, after = (msgspec.json.encode({name: side.get(name) for name in names}).decode()[:200] for side in sides)
    return Diagnosis("beta" if names == ["betas"] else "parameter", ", ".join(names), None, before, after)
