"""Labels from the fields of a log: stand-ins for identities, hosts, platforms and versions."""

import functools
import hashlib
import re

_HOST = re.compile(r"(?:\w+://)?(?:[^/@]*@)?([^/?#]*)")
_PUBLIC_HOST = re.compile(
    r"api\.(anthropic|openai|deepseek|groq)\.com|api\.(x|mistral|fireworks)\.ai|api\.together\.xyz|openrouter\.ai"
    r"|bedrock-(runtime|mantle)\.[a-z0-9-]+\.(amazonaws\.com|api\.aws)"
    r"|(([a-z0-9-]+-)?aiplatform|generativelanguage)\.googleapis\.com"
)
# As OpenTelemetry, LiteLLM, Helicone, pi and OpenCode name providers, and as their hosts are called.
_PLATFORMS = {
    "openrouter": re.compile(r"openrouter"),
    "bedrock": re.compile(r"bedrock|^aws$"),
    "vertex_ai": re.compile(r"(?<!gcp\.)vertex|vertex_ai|aiplatform"),  # ADK is gcp.vertex.agent on any API
    "azure": re.compile(r"azure|^az\.ai|foundry"),
}
_PRODUCT_VERSION = re.compile(r"[/ ]v?(\d{1,9}\.\d{1,9}\.\d{1,9})")


def stand_in(kind: str, private: str) -> str:
    """The same in every process. An account's is too short to be traced back among the 10^12 that there can be."""
    digest = hashlib.blake2s(private.encode(errors="replace"), digest_size=3 if kind == "account" else 6)
    return f"{kind}-{digest.hexdigest()}"


def as_name(value: object) -> str | None:
    """A name from JSON that has no schema, or None if the value cannot be one."""
    return value if isinstance(value, str) and 0 < len(value) <= 2048 else None


def host_of(url: str) -> str:
    found = _HOST.match(url)
    assert found
    return found[1].lower()


@functools.lru_cache(256)
def host_label(url: str) -> str:
    host = host_of(url)
    return host if _PUBLIC_HOST.fullmatch(host) else stand_in("host", host)


@functools.lru_cache(256)
def platform_of(provider: str | None) -> str | None:
    """The reseller that a provider's name or host shows, as it is written before a model's name."""
    return next((name for name, shows in _PLATFORMS.items() if shows.search((provider or "").lower())), None)


def version_in(user_agent: object) -> str | None:
    """Of the first product that it names: the client, or else its SDK."""
    found = _PRODUCT_VERSION.search(user_agent[:200]) if isinstance(user_agent, str) else None
    return found[1] if found else None
