"""What an application does differently from its log: the settings under `client` and `routes`."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from sim.files import Settings
from sim.prompt.edits import KEEPS, Keeps, Normalizations
from sim.prompt.edits.edit import Edit
from sim.prompt.edits.markers import AS_LOGGED, PlaceMarkers, Places
from sim.prompt.edits.ttl import LongMarkers, SetTtl
from sim.units import Duration


class Policy(Settings, frozen=True):
    """What an application does differently from its log. None is as logged."""

    ttl: Duration | None = None
    long_markers: Annotated[int, Meta(ge=0, le=100)] | None = None
    markers: Places | None = None
    keep_alive: Duration | None = None
    ping: Literal["last", "head"] | None = None
    hold_bursts: bool | None = None
    prewarm: bool | None = None
    keep: Keeps | None = None

    def __or__(self, other: "Policy") -> "Policy":
        """With what `other` sets laid over it."""
        values = self.settings()
        if other.ttl is not None:
            values.pop("long_markers", None)
        return Policy(**values | other.settings())

    def settings(self) -> dict[str, Any]:
        """The keys of a policy that this one sets."""
        return {key: getattr(self, key) for key in Policy.__struct_fields__ if getattr(self, key) is not None}

    def edits(self) -> list[Edit]:
        """What it does to each request, in the order in which that is done."""
        edits: list[Edit] = [edit for edit in KEEPS if edit in (self.keep or ())]
        places = None if self.markers == AS_LOGGED else self.markers
        if places is not None:
            edits.append(PlaceMarkers(places))
        if self.long_markers is not None:
            edits.append(LongMarkers(self.long_markers, places))
        elif self.ttl is not None:
            edits.append(SetTtl(self.ttl))
        return edits


class Client(Policy, frozen=True):
    normalize: Normalizations | None = None
