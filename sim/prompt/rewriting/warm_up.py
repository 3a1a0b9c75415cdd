"""The body of a ping or a warm-up call: a request up to one of its markers, which asks for no output."""

from typing import Any

from msgspec import structs

from sim.prompt.bodies.whole import Fields, as_raw, edited_fields, object_in
from sim.prompt.dialect import Api
from sim.prompt.drafts import Draft
from sim.prompt.drafts.draft import Address
from sim.prompt.request import Request
from sim.prompt.rewriting import Rewriter
from sim.prompt.rewriting.located import Located
from sim.prompt.rewriting.marking import with_markers

_WORD = "ping"
_OF_OUTPUT = ("stream", "stream_options", "max_tokens", "max_completion_tokens", "max_output_tokens", "n")
_LEAST_RESPONSES_OUTPUT = 16


def warm_up_call(rewriter: Rewriter, own: Located, whole: Fields, markers: int) -> Fields:
    """For the prefix that its first `markers` markers end. `whole` has every field of its body."""
    kept = own.packed.markers[:markers]
    draft = Draft(own.request)
    end = own.address(kept[-1][0]) or Address(-1, len(draft.system))
    _cut_after(draft, end)
    if not draft.messages or draft.messages[-1].role != "user":
        draft.messages.append(draft.message("user", [draft.text(_WORD)]))
    cut = rewriter.located(structs.replace(draft.done(), sent_last=0))
    if cut.packed.automatic_depth and cut.request.dialect.has_breakpoints:  # explicit mode would look up less
        kept = sorted(({cut.packed.automatic_depth: False} | dict(kept)).items())
    request = with_markers(cut, kept, 0)
    assert request.body
    fields = edited_fields(whole, request.body)
    return {key: value for key, value in fields.items() if key not in _OF_OUTPUT} | {
        key: as_raw(value) for key, value in _least_output(request, fields).items()
    }


def _cut_after(draft: Draft, end: Address) -> None:
    """A tool call is never parted from its result, so the cut can come later."""
    if end.holder < 0:
        draft.messages = []
        draft.system = draft.system[: end.block + 1] if end.holder == -1 else []
        if end.holder < -1:  # the later tools stay, since a tool_choice may name one
            draft.tools[end.block + 1 :] = [tool.unmarked() for tool in draft.tools[end.block + 1 :]]
        return
    messages, later = draft.messages[: end.holder + 1], draft.messages[end.holder + 1 :]
    blocks = messages[-1].blocks
    results = [block for block in blocks[end.block + 1 :] if block.kind == "tool_result"]
    awaits_results = any(block.kind in ("tool_use", "tool_result") for block in blocks[: end.block + 1])
    if messages[-1].role != "assistant" or not awaits_results:
        messages[-1] = messages[-1].with_blocks([*blocks[: end.block + 1], *results])
    for message in later if awaits_results else ():
        if not (results := [block for block in message.blocks if block.kind == "tool_result"]):
            break
        messages.append(message.with_blocks(results))
    draft.messages = messages


def _least_output(request: Request, fields: Fields) -> dict[str, Any]:
    body, dialect = request.body, request.dialect
    assert body
    thinking = body.parameters(dialect.rules)["thinking"]
    # The limit must exceed a budget for thinking, which cannot be left out since the cache depends on it.
    least = (thinking[1] if thinking and isinstance(thinking[1], int) else 0) + 1
    if dialect.api == Api.CONVERSE:
        return {"inferenceConfig": object_in(fields, "inferenceConfig") | {"maxTokens": least}}
    if dialect.api == Api.CHAT:
        return {"max_completion_tokens": least}
    if dialect.api == Api.RESPONSES and dialect.has_breakpoints:
        return {"prompt_cache_options": (body.prompt_cache_options or {}) | {"prewarm": True}}
    if dialect.api == Api.RESPONSES:
        return {"max_output_tokens": _LEAST_RESPONSES_OUTPUT}
    return {"max_tokens": least if structs.replace(body, max_tokens=0, stream=None).is_bad_prewarm() else 0}
