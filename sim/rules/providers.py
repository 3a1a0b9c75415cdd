"""Reads rules files, and finds the one that serves a model."""

import datetime
import functools
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from msgspec import Struct

from sim.errors import FieldError, InputError, shown
from sim.files import merged, read_toml, typed
from sim.rules.engine import upgraded
from sim.rules.names import base_model, canonical
from sim.rules.schema import Rules

PROVIDERS = ("openai", "gemini", "deepseek", "unknown", "anthropic")  # the first that serves a model applies
ENGINES = ("vllm", "sglang")
_BUILT_IN = ("bedrock", "anthropic", "vertex", "openai", "gemini", "deepseek", "unknown", *ENGINES)

# A table that sets one of these keys drops what earlier tables added to it, so that the key means what it says.
_REFINEMENTS: dict[str, dict[str, Any]] = {
    "minimum_tokens": {"minimum_is_assumed": False},
    "step_tokens": {"hidden_tokens": 0},
    "lookback": {"lookup": "blocks"},
    "ttl": {"retention_ttls": {}},
}


class _RulesFile(Struct, forbid_unknown_fields=True):
    name: str = ""
    extends: str = ""
    as_of: datetime.date | None = None
    serves: list[str] = []
    defaults: dict[str, Any] = {}
    models: dict[str, dict[str, Any]] = {}


class Provider:
    """A rules file on top of the one that it extends."""

    def __init__(self, path: Path, extends: str = "") -> None:
        try:
            file = typed(read_toml(path), _RulesFile)
            extends = file.extends or extends
            if extends and extends not in _BUILT_IN:
                raise FieldError("extends", f"expected one of {', '.join(_BUILT_IN)}")
            base = built_in(extends) if extends else None
            self.name: str = file.name or f"{extends} + {path.name}"
            self._is_built_in = path.parent == Path(__file__).parent
            self.as_of = file.as_of
            self._serves = file.serves
            self._tables: list[tuple[str, dict[str, Any]]] = list(base._tables) if base else []
            for patterns, table in [("*", file.defaults), *file.models.items()]:
                for key in _REFINEMENTS.keys() & table.keys():
                    table = _REFINEMENTS[key] | table
                where = "defaults" if patterns == "*" else f"models.{patterns}"
                if isinstance(table.get("engine"), dict):
                    table = table | {"engine": self._engine(table["engine"], f"{where}.engine")}
                self._tables.append((patterns, table))
                _checked(merged(self._tables[0][1], table), where)
        except FieldError as error:
            raise InputError(f"{path}: {error}") from None

    def _engine(self, table: dict[str, Any], where: str) -> dict[str, Any]:
        """A table that changes the scheduler starts from the defaults of that scheduler's engine."""
        earlier = self._default_engines()
        inherited = earlier[-1]["scheduler"] if earlier else None
        table = upgraded(table, inherited, where)
        scheduler = table.get("scheduler", inherited)
        if scheduler == inherited or scheduler not in ENGINES or self._is_built_in:
            return table if scheduler is None else {"scheduler": scheduler} | table
        defaults: dict[str, Any] = {}
        for own in built_in(scheduler)._default_engines():
            defaults |= own
        return defaults | table

    def _default_engines(self) -> list[dict[str, Any]]:
        return [table["engine"] for patterns, table in self._tables if patterns == "*" and "engine" in table]

    def serves_model(self, model: str) -> bool:
        return any(fnmatchcase(model, pattern) for pattern in self._serves)

    def rules(self, model: str) -> Rules:
        values: dict[str, Any] = {}
        names = {model, base_model(model)}
        for patterns, table in self._tables:
            if any(fnmatchcase(n, p.strip()) or canonical(p) == n for p in patterns.split("|") for n in names):
                engine = values.get("engine", {}) | table.get("engine", {})  # it alone is laid over key by key
                values |= table
                if "engine" in table:
                    values["engine"] = engine
        return _checked(values)


def _checked(values: dict[str, Any], where: str = "") -> Rules:
    """TOML has no null, so `false` takes back a value that an earlier table gave."""
    absent = {key: None for key in ("long_ttl", "context_tokens") if values.get(key) is False}
    return typed(values | absent, Rules, where)


@functools.cache
def built_in(name: str) -> Provider:
    return Provider(Path(__file__).with_name(f"{name}.toml"))


def named(rules: str) -> Provider:
    """Those of `--rules`. Raises InputError."""
    if rules.lower() in _BUILT_IN:
        return built_in(rules.lower())
    if not Path(rules).is_file():
        raise InputError(f"--rules {shown(rules)}: expected a TOML file or one of {', '.join(_BUILT_IN)}")
    return Provider(Path(rules), extends="anthropic")


@functools.lru_cache(1024)
def vendor_of(model: str) -> Provider | None:
    """None if its canonical name says nothing, as a deployment's need not."""
    serving = (provider for provider in map(built_in, PROVIDERS) if provider.serves_model(base_model(model)))
    return next(serving, None)
