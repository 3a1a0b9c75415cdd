"""What each kind of miss is called, what to do about it, and the setting that tries that."""

import re
from typing import NamedTuple

from sim.prompt.bodies.normalizing import KINDS
from sim.prompt.bodies.volatile import REWORDINGS
from sim.studies.explain.diagnosis import Diagnosis


class Remedy(NamedTuple):
    title: str
    fix: str
    keep: str | None = None  # for `client.keep`
    advice: str | None = None  # the title of that, where the usual one reads badly


REMEDIES = {
    "rejected": Remedy("Requests are refused", "Mend the request; the assumptions say what is wrong with it."),
    "below_minimum": Remedy(
        "The marked prefix is too short to cache",
        "Mark a later block, put more stable content before the marker, or use a model with a lower minimum.",
    ),
    "no_marker": Remedy(
        "A shared prefix has no marker", "Put cache_control on the last block that the requests have in common."
    ),
    "race": Remedy(
        "Requests race to write the same prefix",
        "Send one first and hold the rest until its response starts, or warm the prefix with max_tokens 0.",
    ),
    "expired": Remedy(
        "Entries lapse between uses", "Try a longer TTL or keep-alive pings. Either can lose money: see sim advise."
    ),
    "evicted": Remedy("Entries are pushed out for space", "Raise cache.capacity; sim curve shows what each size buys."),
    "lookback": Remedy(
        "The last entry is too far behind the marker", "Keep a marker on the block where the previous request ended."
    ),
    "longer_ttl": Remedy(
        "A later marker asks for a longer TTL than the entry has", "Give a prefix the same TTL in every request."
    ),
    "unexplained": Remedy(
        "The log shows misses that the rules do not explain",
        "The prompt changed, or the provider dropped the entry. Counters cannot tell which: log the bodies, "
        "or use sim.record.",
    ),
    "clock": Remedy("A clock or date changes", "Move it after the last marker, into the newest message."),
    "id": Remedy("An id changes", "Move it after the last marker, or into the request's metadata."),
    "version": Remedy("A version number changes", "Take it out of the prompt, or move it after the last marker."),
    "whitespace": Remedy("Whitespace changes", "Build the text in one way, with the same line ends and spacing."),
    "unicode": Remedy("The Unicode form changes", "Normalise the text to NFC before you send it."),
    "key_order": Remedy("The order of keys changes", "Serialise with sorted keys."),
    "tool_order": Remedy("The order of tools changes", "Sort the tools by name.", "tool_order"),
    "tool_set": Remedy(
        "The set of tools changes", "Send the same tools every time, or load the rare ones with defer_loading.", "tools"
    ),
    "window": Remedy(
        "A sliding window drops the oldest messages",
        "Trim rarely and by much: let the prompt double before you cut it back.",
        "history",
    ),
    "compaction": Remedy(
        "The history is compacted",
        "Compact less often, and keep a marker before the history.",
        "history",
        "Compacting less often",
    ),
    "thinking": Remedy("Earlier thinking is dropped", "Send thinking blocks back, on a model that keeps them."),
    "model": Remedy(
        "The model changes", "Keep a conversation on the model that it began with.", "model", "Pinning the model"
    ),
    "parameter": Remedy("A parameter changes", "Keep it the same for the whole conversation.", "parameters"),
    "beta": Remedy("A beta header changes", "Send the same betas on every request.", "parameters"),
    "edit": Remedy(
        "The content changes",
        "Put what varies after what does not, with a marker between them.",
        advice="Moving the text that varies",
    ),
}

_LEAST_VERSIONS = 3  # of a text; fewer are a deploy, not a value that varies


def normalization(diagnoses: list[Diagnosis]) -> str | None:
    """The one `client.normalize` that takes out these changes of one kind, if their places were read from bodies."""
    kind, places = diagnoses[0].kind, set()
    for diagnosis in diagnoses:
        if found := re.match(r"(tools|system|messages|input|contents)(\[\d+\])?", diagnosis.place):
            part = found[1] if found[1] in ("tools", "system") else "messages"
            # An id elsewhere may be what the request is about, so only the one block loses its own.
            places.add(part if kind in REWORDINGS else part + (found[2] or ""))
    # Moving a value out of one block is a fix. Doing so all over a conversation is not.
    if kind not in KINDS or len(places) != 1:
        return None
    if kind != "edit":
        return f"{kind}@{places.pop()}"
    texts = [diagnosis for diagnosis in diagnoses if diagnosis.common_end is not None]
    if len({text for diagnosis in texts for text in (diagnosis.old, diagnosis.new)}) < _LEAST_VERSIONS:
        return None
    start, end = min(d.character or 0 for d in texts), min(d.common_end or 0 for d in texts)
    return f"edit@{places.pop()}[{start}:{-end or ''}]"
