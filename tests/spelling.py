"""Prompts spelled with a letter for each block."""

from support import native, run


def blocks(spelling, tier="messages"):
    """A letter for each block of 600 tokens, with . after it for a 5m marker and ! for a 1h one.

    A capital is a hidden block of parameters.
    """
    found = []
    for letter in spelling:
        if letter in ".!":
            found[-1]["cache"] = "5m" if letter == "." else "1h"
        else:
            found.append(
                {"id": letter, "tokens": 600, "tier": tier} | ({"kind": "parameters"} if letter.isupper() else {})
            )
    return found


def with_tools(time, tools, messages="", **fields):
    return native(time, **fields) | {"blocks": blocks(tools, "tools") + blocks(messages)}


def spelled(lines, *settings):
    """Each prompt as it is sent under these settings."""
    logged_trace, trace = run(lines).trace, run(lines, *settings).trace
    letters = {
        id: logged_block["id"]
        for line, tip in zip(lines, logged_trace.requests.tip, strict=True)
        for id, logged_block in zip(logged_trace.tree.blocks(tip)["id"], line["blocks"], strict=True)
    }
    prompts = []
    for number, tip in enumerate(trace.requests.tip):
        marks = {depth: "!" if is_long else "." for depth, is_long in trace.markers_of(number)}
        ids = trace.tree.blocks(tip)["id"]
        prompts.append("".join(letters[id] + marks.get(depth, "") for depth, id in enumerate(ids, 1)))
    return prompts
