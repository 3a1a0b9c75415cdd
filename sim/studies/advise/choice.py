"""Changes to the scenario that the user gave."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec import structs

from sim.policy import Policy, Routes, as_settings
from sim.scenario import Scenario


class Choice(NamedTuple):
    everywhere: Policy = Policy()
    routes: Routes = ()
    undiscounted: bool = False  # every hit that a longer life allows is to happen

    def __or__(self, other: "Choice") -> "Choice":
        """With what `other` sets laid over it, on every route."""
        own, others = dict(self.routes), dict(other.routes)
        everywhere = self.everywhere | other.everywhere
        routes = {name: self.on(name) | other.on(name) for name in own | others}
        return Choice(everywhere, tuple(route for route in routes.items() if route[1] != everywhere))

    def on(self, route: str) -> Policy:
        return self.everywhere | dict(self.routes).get(route, Policy())

    def policies(self) -> list[Policy]:
        return [self.everywhere, *(self.everywhere | policy for _, policy in self.routes)]

    def mapped(self, change: Callable[[Policy], Policy]) -> "Choice":
        routes = ((name, change(policy)) for name, policy in self.routes)
        return Choice(change(self.everywhere), tuple(route for route in routes if route[1] != Policy()))

    def only(self, keys: Iterable[str]) -> "Choice":
        return self.mapped(lambda policy: Policy(**{key: getattr(policy, key) for key in keys}))

    def tidied(self) -> "Choice":
        """The same, with nothing set on a route that is set everywhere."""
        routes = []
        for name, policy in self.routes:
            for key in policy.settings():
                if self.everywhere | (without := structs.replace(policy, **{key: None})) == self.on(name):
                    policy = without
            routes += [(name, policy)] if policy != Policy() else []
        return self._replace(routes=tuple(routes))

    @property
    def changes_prompt(self) -> bool:
        """Whether the model would see other text, or the same text in another order."""
        return any(
            policy.compact_at or policy.compact_before or any(edit.changes_prompt for edit in policy.edits())
            for policy in self.policies()
        )

    def settings(self) -> list[str]:
        """For --set."""
        return as_settings(self.everywhere, self.routes)

    def laid_over(self, base: Scenario) -> Scenario:
        logs = structs.replace(base.logs, survival=1.0) if self.undiscounted else base.logs
        return structs.replace(base.with_policies(self.everywhere, self.routes), logs=logs)


class Option(NamedTuple):
    """A line of advice, before it is priced."""

    name: str
    title: str | None  # None to be named after its steps
    choice: Choice
    fixes: tuple[str, ...] = ()  # kinds of finding
    built_on: str | None = None  # the title of a combination's edit of text
