"""Makes each body follow the prompt that its replay priced, and adds the bodies of pings and warm-up calls."""

import numpy as np
from msgspec import structs

from sim._core import PrefixTree
from sim.columns import UNKNOWN
from sim.hosted.client.policies import Policies
from sim.hosted.client.prefixes import head, last_prefix
from sim.hosted.what_if import Simulation
from sim.prompt.bodies.whole import Fields, as_raw, body_of, edited_fields, fields_of
from sim.prompt.edits.edit import Stage, chained
from sim.prompt.request import Request
from sim.prompt.rewriting import Rewriter, with_prompt
from sim.prompt.rewriting.located import Located
from sim.prompt.rewriting.warm_up import warm_up_call
from sim.studies.apply.spool import Extent, Spool, Spooled
from sim.trace.trace import Trace


class Sender:
    """It takes the requests in order of arrival."""

    def __init__(self, trace: Trace, simulation: Simulation, spool: Spool, bodies: dict[int, Spooled]) -> None:
        self._trace, self._priced, self._spool, self._bodies = trace, simulation.trace, spool, bodies
        self._policies = Policies.of(trace, simulation.scenario).by_route
        self._predecessors = np.array(trace.requests.turn_of)
        self._predecessors[trace.changes.request] = trace.changes.predecessor
        self._rewriter = Rewriter()
        self._models = trace.requests.model.tolist()  # as each was sent
        self.not_as_priced = 0
        self.calls_with_output = 0

    def edit(self, number: int, logged: Request, priced: Request) -> None:
        """Replaces its spooled body."""
        assert logged.prompt
        assert priced.prompt
        edits = [edit for edit in self._policies[logged.route].edits() if edit.stage != Stage.TEXT]
        if not edits and not self._trace.read_under.model:
            return
        whole, own = self._located(number)
        assert own.request.body
        if own.request.body.previous_id():  # the rest of its prompt is with the provider, so only markers can change
            tree = PrefixTree()
            alone = with_prompt(own, tree, tree.add_root(0, False))
            marked = chained(edit for edit in edits if edit.stage == Stage.MARKERS)(alone)
            sent = self._rewriter.rewritten(own, marked, None)
            self.not_as_priced += priced.prompt.tip != logged.prompt.tip
        else:
            before = int(self._predecessors[number])
            needs_earlier = priced.prompt.tip != logged.prompt.tip and before != UNKNOWN and before in self._bodies
            sent = self._rewriter.rewritten(own, priced, self._request(before)[1] if needs_earlier else None)
            self.not_as_priced += not _is_as_priced(sent, priced)
            if sent.request.model is not logged.model:
                self._models[number], theirs = self._models[before], self._bodies[before]
                self._bodies[number] = structs.replace(self._bodies[number], model=theirs.model, scope=theirs.scope)
        assert sent.request.body
        fields = edited_fields(whole, sent.request.body)
        if self._trace.read_under.model:
            fields |= dict.fromkeys(fields.keys() & {"model", "modelId"}, as_raw(sent.request.model.name))
        if fields != whole:
            self._bodies[number].body = self._spool.add(fields)

    def prefix_call(self, number: int, priced: Request, is_warm_up: bool) -> Extent | None:
        """For a request that has been edited. None if its own body has no marker."""
        whole, sent = self._located(number)
        if not sent.packed.markers:
            return None
        is_head = is_warm_up or self._policies[priced.route].ping == "head"
        markers = (head(priced) if is_head else last_prefix(priced)).markers
        fields = warm_up_call(self._rewriter, sent, whole, markers)
        self.calls_with_output += body_of(fields).max_tokens != 0 and b"prewarm" not in _options(fields)
        return self._spool.add(fields)

    def _request(self, number: int) -> tuple[Fields, Request]:
        spooled = self._bodies[number]
        whole = fields_of(self._spool[spooled.body])
        model, api = self._trace.models[self._models[number]], int(self._trace.requests.api[number])
        return whole, Request(model=model, api=api, body=body_of(whole), sent_last=spooled.sent_last)

    def _located(self, number: int) -> tuple[Fields, Located]:
        whole, request = self._request(number)
        return whole, self._rewriter.located(request)


def _options(fields: Fields) -> bytes:
    return bytes(fields.get("prompt_cache_options", b""))


def _is_as_priced(sent: Located, priced: Request) -> bool:
    assert priced.prompt
    has_markers = sent.packed.markers == priced.prompt.markers or not sent.request.dialect.has_markers
    return has_markers and sent.request.model is priced.model and sent.has_blocks(priced.prompt.blocks())
