"""Turns each call's body into a prompt that holds no text."""

from sim.errors import FieldError
from sim.prompt.bodies.body import Body
from sim.prompt.bodies.encoder import BodyEncoder
from sim.prompt.edits.edit import chained
from sim.prompt.request import Request
from sim.rules import Catalog
from sim.scenario import Scenario
from sim.trace.calls import Call, LoggedBody
from sim.trace.clues import note_clues
from sim.trace.io.sources import Source
from sim.trace.notes import Notes
from sim.trace.usage import billed


class Hashing:
    def __init__(self, scenario: Scenario, catalog: Catalog, notes: Notes) -> None:
        self._catalog, self._notes = catalog, notes
        self._edit_text = chained(scenario.client.normalize or ())
        self._encoder = BodyEncoder()

    def edited(self, call: Call, body: Body) -> Request:
        """The request, with the scenario's edits made to its text."""
        return self._edit_text(Request(model=self._catalog.model(call.model), body=body))

    def hash_body(self, source: Source, call: Call, logged: LoggedBody) -> None:
        """Gives the call its prompt, if the body holds all of that. Raises FieldError."""
        if logged.body:
            call.usage = billed(call.usage, logged.body)
            note_clues(call, logged.body)
            try:
                request = self.edited(call, logged.body)
                assert request.body
                call.prompt = self._encoder.encode(request.body, request.model)
            except FieldError as error:
                if not call.failed:  # else that may be why it failed
                    raise error.under(logged.field) from None
            if call.prompt:
                call.prompt.moved_tokens = round(request.moved_tokens * request.model.rules.token_scale)
                self._notes.files_with_bodies.add(source.name)
        if not call.prompt and not call.failed and call.usage.prompt_tokens is not None:
            self._notes.count("The body is missing or cut short for {}, so only the usage is used.")
