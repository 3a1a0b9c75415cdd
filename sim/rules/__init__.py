"""Each provider's cache rules, as dated TOML data, and the lookup from a model's name to them."""

import re
from collections.abc import Collection, Mapping
from typing import Literal, get_args

from msgspec import structs

from sim.rules import providers
from sim.rules.engine import Engine
from sim.rules.names import Spelling, canonical
from sim.rules.providers import ENGINES, PROVIDERS, Provider, built_in, vendor_of
from sim.rules.schema import Model, Rules

__all__ = ["DEFAULT_MODEL", "ENGINES", "PROVIDERS", "Catalog", "Engine", "Model", "Option", "Rules"]

DEFAULT_MODEL = "claude-sonnet-4-6"

# What a request can ask for that changes the rules. It follows the model's name, as in `gpt-5.1:in_memory`.
Option = Literal["in_memory", "24h", "explicit", "cache_control"]

# By platform. Each has its own prices for the vendors' models.
_PRICE_LISTS = {
    "bedrock": "aws",
    "bedrock_mantle": "aws",
    "vertex_ai": "google",
    "azure": "azure",
    "openrouter": "openrouter",
    "github_copilot": "github-copilot",
    "databricks": "databricks",
}
# These run open models on their own engines, so the vendor's rules say nothing of them.
_HOSTS = {"groq": "groq", "cerebras": "cerebras", "together_ai": "together", "fireworks_ai": "fireworks"}
_SMALLER_MODEL = re.compile(r"-(mini|nano|lite)")


class Catalog:
    """Resolves the model names of a log under the settings `model`, `rules` and `aliases`."""

    def __init__(
        self,
        model: str | None = None,
        rules: str | None = None,
        aliases: Mapping[str, str] | None = None,
        priced: Collection[str] = (),
    ) -> None:
        """`priced` are the names that the user gives prices for."""
        self._replacement = model
        self._aliases = {name.lower(): target for name, target in (aliases or {}).items()}
        self._users_own = {*self._aliases, *(name.lower() for name in priced)}
        self._forced = None if rules is None else providers.named(rules)
        self._models: dict[str, Model] = {}
        self._billed: dict[tuple[str, str], str] = {}

    @property
    def on_engine(self) -> bool:
        return self.model(None).rules.engine is not None

    def model(self, logged: str | None) -> Model:
        """The model that serves a request whose log names `logged`."""
        if not self._replacement or not logged:
            return self.named(self._replacement or logged or DEFAULT_MODEL)
        replacement, option = self.named(self._replacement), _split(logged)[1]
        if option and not _split(self._replacement)[1] and self._changes_rules(replacement, option):
            return self.named(_joined(self._replacement, option))
        return replacement

    def depends_on(self, logged: str | None, option: Option) -> bool:
        """Whether asking for this changes the rules, of the model that was logged or of the one that replaces it."""
        model = self.model(logged)
        return self._changes_rules(model, option) or self._changes_rules(self.named(logged or model.name), option)

    def with_option(self, logged: str | None, option: Option | None) -> str | None:
        """A trace has one set of rules for each model, so an option that changes them goes into the model's name."""
        if not option or not self.depends_on(logged, option):
            return logged
        return _joined(logged or self.model(None).name, option)

    def billed_name(self, asked: str | None, served: str) -> str:
        """Of a call whose response names a model too."""
        if not asked:
            return served
        if (asked, served) not in self._billed:
            is_served = asked.lower() not in self._users_own and _is_another_model(asked, served)
            self._billed[asked, served] = Spelling.of(asked).with_model(served) if is_served else asked
        return self._billed[asked, served]

    def named(self, name: str) -> Model:
        if name not in self._models:
            plain, option = _split(name)
            target, aliased_option = _split(self._aliases.get(plain.lower(), plain).lower())
            option = option or aliased_option
            spelling, key = Spelling.of(target), canonical(target)
            provider = self._forced or _serving(spelling, key, option == "cache_control")
            rules = provider.rules(key)
            if not self._forced:
                rules = _on_platform(rules, spelling.platform)
            listed_as = _joined(target, option) if option else target
            self._models[name] = Model(
                plain,
                listed_as,
                key,
                provider.name,
                provider.as_of,
                _under(rules, option),
                spelling.own_name if spelling.platform else target,
                spelling.region,
            )
        return self._models[name]

    def _changes_rules(self, model: Model, option: Option) -> bool:
        if option == "cache_control":
            return model.rules.is_assumed and not self._forced and not vendor_of(model.canonical)
        return _under(model.rules, option) is not model.rules


def _joined(name: str, option: Option) -> str:
    return f"{_split(name)[0]}:{option}"


def _split(name: str) -> tuple[str, Option | None]:
    plain, _, last = name.rpartition(":")
    return next(((plain, option) for option in get_args(Option) if plain and last == option), (name, None))


def _serving(spelling: Spelling, model: str, has_cache_control: bool) -> Provider:
    vendor, anthropic = vendor_of(model), built_in("anthropic")
    if spelling.platform in _HOSTS:
        return built_in("unknown")
    if spelling.platform.startswith("bedrock") and vendor in (anthropic, None):
        return built_in("bedrock")  # Claude, Nova, or a profile that does not say which
    if vendor is anthropic and spelling.platform == "vertex_ai":
        return built_in("vertex")
    return vendor or (anthropic if has_cache_control else built_in("unknown"))


def _on_platform(rules: Rules, platform: str) -> Rules:
    if price_list := _PRICE_LISTS.get(platform) or _HOSTS.get(platform):
        rules = structs.replace(rules, price_list=price_list)
    if price_list == "aws":  # its regional profiles are listed with their premium
        rules = structs.replace(rules, region_multipliers={})
    if platform == "bedrock_mantle" and rules.automatic_caching == "refused":
        rules = structs.replace(rules, automatic_caching="on_request")
    return rules


def _under(rules: Rules, option: Option | None) -> Rules:
    """The same object, if the option changes nothing."""
    if option == "explicit" and rules.automatic_caching == "default":
        return structs.replace(rules, automatic_caching="on_request")
    if option in ("in_memory", "24h") and rules.retention_ttls.get(option, rules.ttl) != rules.ttl:
        return structs.replace(rules, ttl=rules.retention_ttls[option])
    return rules


def _is_another_model(asked: str, served: str) -> bool:
    """Whether a response says more of its model than which snapshot it is."""
    ours, theirs = canonical(asked), canonical(served)
    if ours == theirs or ours.startswith(("ft:", "nova")):
        return False
    if not vendor_of(ours) or not vendor_of(theirs):
        return not vendor_of(ours)
    if vendor_of(theirs) is built_in("anthropic") and not ours.startswith("claude-3"):
        return True  # claude-opus-5-5 is no snapshot of claude-opus-5
    return not theirs.startswith(f"{ours}-") or bool(_SMALLER_MODEL.match(theirs, len(ours)))
