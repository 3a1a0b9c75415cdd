"""Turns each call's body into a prompt that holds no text."""

from msgspec import structs

from sim._core import Flag, Tier
from sim.errors import FieldError
from sim.prompt.blocks import PackedPrompt, Refusal, as_served
from sim.prompt.bodies.body import Body
from sim.prompt.bodies.encoder import BodyEncoder
from sim.prompt.bodies.pieces import BlockText
from sim.prompt.bodies.threads import Reply
from sim.prompt.edits.edit import chained
from sim.prompt.request import Request
from sim.rules import Catalog, Rules
from sim.scenario import Scenario
from sim.trace.calls import Call, LoggedBody
from sim.trace.clues import note_clues
from sim.trace.io.sources import Source
from sim.trace.notes import Notes
from sim.trace.usage import billed

# A second pass at least doubles the count, and few estimates are a third too low.
_SEVERAL_PASSES = 1.5


class Hashing:
    def __init__(self, scenario: Scenario, catalog: Catalog, notes: Notes) -> None:
        self._catalog, self._notes = catalog, notes
        self._edit_text = chained(scenario.client.normalize or ())
        self._encoder = BodyEncoder()
        self._source: Source | None = None

    def hash_body(self, source: Source, call: Call, logged: LoggedBody) -> None:
        """Gives the call its prompt, if the body and the file's earlier ones hold all of that. Raises FieldError."""
        if source is not self._source:  # any process can read any file, so none may depend on another
            self._source = source
            self._encoder.forget_threads()
        if logged.body:
            call.usage = billed(call.usage, logged.body)
            note_clues(call, logged.body)
            call.model = logged.body.model_with_option(call.model, self._catalog)
            try:
                self._encode(call, logged.body)
            except FieldError as error:
                if not call.failed:  # else that may be why it failed
                    raise error.under(logged.field) from None
        if call.prompt:
            self._notes.files_with_bodies.add(source.name)
        elif not call.failed and call.usage.prompt_tokens is not None:
            if logged.body and logged.body.previous_id():
                self._notes.count("The earlier turns are missing or cut short for {}, so only the usage is used.")
            else:
                self._notes.count("The body is missing or cut short for {}, so only the usage is used.")

    def block_texts(self, call: Call, body: Body) -> list[BlockText | None]:
        """Of the call that was hashed last. None is a block whose text is not in its body."""
        request = self._edited(call, body)
        assert request.body
        return self._encoder.block_texts(request.body, request.model)

    def _edited(self, call: Call, body: Body) -> Request:
        return self._edit_text(Request(model=self._catalog.model(call.model), body=body))

    def _encode(self, call: Call, body: Body) -> None:
        request, usage = self._edited(call, body), call.usage
        assert request.body
        reply = Reply(call.response_id, usage.output_tokens or 0) if call.response_id else None
        prompt = call.prompt = self._encoder.encode(request.body, request.model, reply)
        if not prompt:
            return
        rules = request.model.rules
        prompt.is_from_body = True
        prompt.moved_tokens = round(request.moved_tokens * rules.token_scale)
        if usage.prompt_tokens and not call.failed:
            if prompt.refusal:
                self._serve_anyway(prompt, rules)
            if prompt.offers_code_tool and _exceeds_one_pass(prompt, usage.prompt_tokens):
                call.usage = structs.replace(usage, server_tools=True)

    def _serve_anyway(self, prompt: PackedPrompt, rules: Rules) -> None:
        """A gateway may have mended it, or the rules may be out of date."""
        self._notes.count(f"The rules would refuse {{}} that the log shows as served ({prompt.refusal.reason}).")
        prompt.markers, prompt.refusal = as_served(prompt.markers, rules), Refusal.NONE


def _exceeds_one_pass(prompt: PackedPrompt, recorded_tokens: int) -> bool:
    blocks = prompt.unpacked()
    is_guess = (blocks["tier"] == Tier.MESSAGES) & (blocks["flags"] & Flag.OPAQUE > 0)
    return not is_guess.any() and recorded_tokens > _SEVERAL_PASSES * float(blocks["tokens"].sum())
