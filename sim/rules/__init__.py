"""Each provider's cache rules, as dated TOML data, and the lookup from a model's name to them."""

import datetime
import functools
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from sim.errors import FieldError, InputError, shown
from sim.files import merged, read_toml, typed
from sim.rules.names import canonical
from sim.units import MAX_TOKENS, Duration, Tokens

PROVIDERS = ("bedrock", "anthropic", "openai", "gemini", "deepseek")  # the first that serves a model applies
ENGINES = ("vllm", "sglang")
_BUILT_IN = PROVIDERS + ENGINES
DEFAULT_MODEL = "claude-sonnet-4-6"

Positive = Annotated[int, Meta(ge=1, le=MAX_TOKENS)]
Multiplier = Annotated[float, Meta(ge=0, le=1000)]
Parameter = Literal[
    "speed",
    "citations",
    "format",
    "tool_choice",
    "images",
    "thinking",
    "effort",
    "context_management",
    "betas",
    "tool_options",
]


class Engine(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Where self-hosted engines differ. docs/fleets.md explains each key."""

    page_tokens: Positive
    hits_when_scheduled: bool
    mixes_prefill: bool
    retracts_shortest: bool
    whole_leaves: bool
    refreshes_waiting: bool


class Rules(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How a provider treats one model."""

    price_list: str
    mechanism: Literal["markers", "prefix"]
    ttl: Duration
    long_ttl: Duration | None = None
    minimum_tokens: Tokens
    minimum_is_assumed: bool = False
    max_markers: Positive = 4
    excess_markers: Literal["refused", "ignored"] = "refused"
    automatic_caching: Literal["on_request", "default", "refused"] = "on_request"
    lookback: Positive = 20
    joins_tool_runs: bool = False
    step_tokens: Positive = 1
    reports_writes: bool = True
    best_effort: bool = False
    reads_count_to_limits: bool = True
    engine: Engine | None = None

    keeps_thinking: bool = True
    default_effort: str | None = None
    strips_attribution: bool = False
    system_parameters: tuple[Parameter, ...] = ()
    message_parameters: tuple[Parameter, ...] = ()

    batch_multiplier: Multiplier = 1.0
    region_multipliers: dict[str, Multiplier] = {}
    speed_multipliers: dict[str, Multiplier] = {}
    read_multiplier: Multiplier = 1.0
    write_multiplier: Multiplier = 1.0
    long_write_multiplier: Multiplier = 1.0
    latency_profile: str

    token_scale: Annotated[float, Meta(ge=0.1, le=10)] = 1.0
    image_max_edge: Positive = 1568
    image_max_tokens: Positive = 1568
    tool_prompt_tokens: tuple[Tokens, Tokens] = (0, 0)
    tool_prompt_after_system: Tokens = 0
    tail_tokens: Tokens = 0

    def is_long(self, ttl: object) -> bool | None:
        """Whether a marker's TTL is the long one, or None if there is no such TTL.

        `5m` and `1h` stand for short and long everywhere, so that one trace replays under any rules.
        """
        try:
            seconds = ttl if isinstance(ttl, Duration) else Duration.parse(ttl)
        except ValueError:
            return None
        if seconds in (self.ttl, self.long_ttl):
            return seconds != self.ttl
        return {300.0: False, 3600.0: self.long_ttl is not None}.get(seconds)

    @property
    def longest_ttl(self) -> Duration:
        return self.long_ttl or self.ttl

    def ttls(self) -> str:
        return f"{self.ttl} or {self.long_ttl}" if self.long_ttl else str(self.ttl)


class Model(Struct, frozen=True, eq=False):
    """A model as a log names it, with the rules that it is served under."""

    name: str
    listed_as: str  # the name, or what the user says that it stands for
    canonical: str
    provider: str
    as_of: datetime.date | None
    rules: Rules


class _RulesFile(Struct, forbid_unknown_fields=True):
    name: str = ""
    extends: str = ""
    as_of: datetime.date | None = None
    serves: list[str] = []
    defaults: dict[str, Any] = {}
    models: dict[str, dict[str, Any]] = {}


class _Provider:
    """A rules file on top of the one that it extends."""

    def __init__(self, path: Path, extends: str = "") -> None:
        try:
            file = typed(read_toml(path), _RulesFile)
            extends = file.extends or extends
            if extends and extends not in _BUILT_IN:
                raise FieldError("extends", f"expected one of {', '.join(_BUILT_IN)}")
            base = _built_in(extends) if extends else None
            self.name: str = file.name or f"{extends} + {path.name}"
            self.as_of = file.as_of
            self.serves = file.serves
            self._tables: list[tuple[str, dict[str, Any]]] = list(base._tables) if base else []
            for patterns, table in [("*", file.defaults), *file.models.items()]:
                if "minimum_tokens" in table:
                    table = {"minimum_is_assumed": False} | table
                self._tables.append((patterns, table))
                where = "defaults" if patterns == "*" else f"models.{patterns}"
                typed(merged(self._tables[0][1], table), Rules, where)
        except FieldError as error:
            raise InputError(f"{path}: {error}") from None

    def rules(self, model: str) -> Rules:
        values: dict[str, Any] = {}
        for patterns, table in self._tables:
            if any(fnmatchcase(model, p.strip()) or canonical(p) == model for p in patterns.split("|")):
                engine = values.get("engine", {}) | table.get("engine", {})  # it alone is laid over key by key
                values |= table
                if "engine" in table:
                    values["engine"] = engine
        return typed(values, Rules)


@functools.cache
def _built_in(name: str) -> _Provider:
    return _Provider(Path(__file__).with_name(f"{name}.toml"))


class Catalog:
    """Resolves the model names of a log under the settings `model`, `rules` and `aliases`."""

    def __init__(
        self, model: str | None = None, rules: str | None = None, aliases: Mapping[str, str] | None = None
    ) -> None:
        self._replacement = model
        self._aliases = {name.lower(): target for name, target in (aliases or {}).items()}
        self._forced = None if rules is None else _named(rules)
        self._models: dict[str, Model] = {}

    @property
    def on_engine(self) -> bool:
        return self.model(None).rules.engine is not None

    def model(self, logged: str | None) -> Model:
        """The model that serves a request whose log names `logged`."""
        return self.named(self._replacement or logged or DEFAULT_MODEL)

    def billed_name(self, asked: str | None, served: str) -> str:
        """Of a call whose response names a model too."""
        return asked or served

    def named(self, name: str) -> Model:
        if name not in self._models:
            target = self._aliases.get(name.lower(), name).lower()
            provider = self._forced or _serving(target)
            key = canonical(target)
            self._models[name] = Model(name, target, key, provider.name, provider.as_of, provider.rules(key))
        return self._models[name]


def _named(rules: str) -> _Provider:
    if rules.lower() in _BUILT_IN:
        return _built_in(rules.lower())
    if not Path(rules).is_file():
        raise InputError(f"--rules {shown(rules)}: expected a TOML file or one of {', '.join(_BUILT_IN)}")
    return _Provider(Path(rules), extends="anthropic")


def _serving(model: str) -> _Provider:
    for provider in map(_built_in, PROVIDERS):
        if any(fnmatchcase(name, pattern) for pattern in provider.serves for name in (model, canonical(model))):
            return provider
    return _built_in("anthropic")
