"""What an application does differently from its log: the settings under `client` and `routes`."""

from typing import Annotated, Any, Literal, Self

from msgspec import Meta, structs

from sim.files import Settings
from sim.prompt.edits import KEEPS, Keeps, Normalizations
from sim.prompt.edits.arrange import Arrangement
from sim.prompt.edits.edit import Edit
from sim.prompt.edits.markers import AS_LOGGED, PlaceMarkers, Places
from sim.prompt.edits.ttl import LongMarkers, SetTtl
from sim.units import Count, Duration

_TEXT_SETTINGS = ("arrange", "normalize")  # each lists edits of the TEXT stage


class Policy(Settings, frozen=True):
    """What an application does differently from its log. None is as logged."""

    ttl: Duration | None = None
    long_markers: Annotated[int, Meta(ge=0, le=100)] | None = None
    markers: Places | None = None
    keep_alive: Duration | None = None
    ping: Literal["last", "head"] | None = None
    hold_bursts: bool | None = None
    prewarm: bool | None = None
    batch: Duration | None = None  # the user's word that requests may wait this long, and go in any order
    order_batch: bool | None = None
    keep: Keeps | None = None
    arrange: Arrangement | None = None
    normalize: Normalizations | None = None
    compact_at: Count | None = None
    compact_before: Duration | None = None

    def __or__(self, other: "Policy") -> "Policy":
        """With what `other` sets laid over it."""
        values = self.settings()
        if other.ttl is not None:
            values.pop("long_markers", None)
        return Policy(**values | other.settings())

    def settings(self) -> dict[str, Any]:
        """The keys of a policy that this one sets."""
        return {key: getattr(self, key) for key in Policy.__struct_fields__ if getattr(self, key) is not None}

    def text_edits(self) -> list[Edit]:
        """What it does to each body as a log is read, in the order in which that is done."""
        return [edit for key in _TEXT_SETTINGS for edit in getattr(self, key) or ()]

    def without_text_edits(self) -> Self:
        return structs.replace(self, **dict.fromkeys(_TEXT_SETTINGS))

    def edits(self) -> list[Edit]:
        """What it does to each request, in the order in which that is done."""
        edits: list[Edit] = self.text_edits() + [edit for edit in KEEPS if edit in (self.keep or ())]
        places = None if self.markers == AS_LOGGED else self.markers
        if places is not None:
            edits.append(PlaceMarkers(places))
        if self.long_markers is not None:
            edits.append(LongMarkers(self.long_markers, places))
        elif self.ttl is not None:
            edits.append(SetTtl(self.ttl))
        return edits


Routes = tuple[tuple[str, Policy], ...]


def as_settings(everywhere: Policy, routes: Routes) -> list[str]:
    """For --set."""
    sections = {"client": everywhere} | {f"routes.{route}": policy for route, policy in routes}
    return [
        f"{section}.{key}={str(value).lower() if isinstance(value, bool) else value}"
        for section, policy in sections.items()
        for key, value in policy.settings().items()
    ]


class Client(Policy, frozen=True):
    """The policy of every route, under each one's own."""
