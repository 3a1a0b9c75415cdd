"""Gives a request's markers other TTLs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from msgspec import structs

from sim.errors import InputError
from sim.prompt.blocks import Refusal
from sim.prompt.dialect import Dialect
from sim.prompt.edits.edit import Edit, Editor, Stage
from sim.prompt.edits.markers import Places
from sim.prompt.request import Prompt, Request
from sim.rules import Model
from sim.units import Duration, counted

_FOR_ITS_TTLS = (Refusal.UNKNOWN_TTL, Refusal.TTL_ORDER, Refusal.TTL_CONFLICT)


@dataclass(frozen=True)
class SetTtl(Edit):
    """For every marker, on the models that offer this TTL."""

    stage = Stage.MARKERS
    changes_prompt = False
    ttl: Duration

    def described(self, dialect: Dialect) -> str:
        return f'Set "ttl": "{self.ttl}" in every cache_control.'

    def caveats(self, models: Iterable[Model], covered: Mapping[Model, int]) -> list[str]:
        models = list(models)
        if not any(map(self._is_offered, models)):
            offers = dict.fromkeys(f"{model.provider} offers {model.rules.ttls()}" for model in models)
            raise InputError(f"client.ttl={self.ttl}: {'; '.join(offers)}. Another lifetime needs a --rules file.")
        left = sum(requests for model, requests in covered.items() if not self._is_offered(model))
        return [f"A TTL of {self.ttl} is not offered to {counted(left, 'request')}."] if left else []

    def start(self) -> Editor:
        return self._set

    def _is_offered(self, model: Model) -> bool:
        return self.ttl in (model.rules.ttl, model.rules.long_ttl)

    def _set(self, request: Request) -> Request:
        if not request.prompt or not self._is_offered(request.model):
            return request
        return _long_until(request, request.prompt, -1 if self.ttl == request.model.rules.ttl else float("inf"))


@dataclass(frozen=True)
class LongMarkers(Edit):
    """The long TTL for the first `count` markers, and the short one for the rest."""

    stage = Stage.MARKERS
    changes_prompt = False
    count: int
    # If the markers were placed, it is these that are counted, so that a place keeps its TTL in a prompt that lacks
    # an earlier one.
    places: Places | None = None

    def described(self, dialect: Dialect) -> str:
        if not self.count:
            return "Give every marker the short ttl."
        first = "the first marker" if self.count == 1 else f"the first {self.count} markers"
        return f"Give {first} the long ttl, and the rest the short one."

    def start(self) -> Editor:
        return self._set

    def _set(self, request: Request) -> Request:
        prompt, rules = request.prompt, request.model.rules
        if not prompt:
            return request
        if self.places is not None and rules.mechanism == "markers":
            depths = [place.depth_in(prompt.tree, prompt.tip) for place in self.places[: self.count]]
        else:
            depths = [depth for depth, _ in prompt.markers[: self.count]]
        return _long_until(request, prompt, max(depths) if depths and rules.long_ttl else -1)


def _long_until(request: Request, prompt: Prompt, last_long: float) -> Request:
    """With the long TTL on the markers up to that depth, and the short one after it."""
    markers = [(depth, depth <= last_long) for depth, _ in prompt.markers]
    refusal = Refusal.NONE if prompt.refusal in _FOR_ITS_TTLS else prompt.refusal
    if markers == prompt.markers and refusal == prompt.refusal:
        return request
    return structs.replace(request, prompt=structs.replace(prompt, markers=markers, refusal=refusal))
