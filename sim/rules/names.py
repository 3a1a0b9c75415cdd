"""One name for a model, however a platform or gateway spells it."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from xxhash import xxh32_hexdigest

# What a gateway puts before a name, and the platform that it means.
_GATEWAY_PREFIXES = {
    "bedrock": "bedrock",
    "bedrock_converse": "bedrock",
    "amazon_bedrock": "bedrock",
    "bedrock_mantle": "bedrock_mantle",
    "vertex": "vertex_ai",
    "vertex_ai": "vertex_ai",
    "vertex_ai_beta": "vertex_ai",
    "google_vertex": "vertex_ai",
    "azure": "azure",
    "azure_ai": "azure",
    "azure_openai": "azure",
    "openrouter": "openrouter",
    "github_copilot": "github_copilot",
    "databricks": "databricks",
    "groq": "groq",
    "cerebras": "cerebras",
    "together": "together_ai",
    "together_ai": "together_ai",
    "fireworks": "fireworks_ai",
    "fireworks_ai": "fireworks_ai",
}
_PROXIES = re.compile(r"^(litellm_proxy/|litellm/)+")
_ON_BEDROCK = re.compile(
    r"([a-z-]+\.)?(ai21|amazon|anthropic|cohere|deepseek|google|meta|minimax|mistral|moonshot(?:ai)?|nvidia|openai|qwen"
    r"|writer|xai|zai)\.(?=[a-z])"
)
# Mantle's ids have no region and no version. Sonnet 4.6 has such an id on bedrock-runtime.
_ON_MANTLE = re.compile(r"anthropic\.claude-(?!sonnet-4-6)[a-z]+-(preview|\d(-\d)?)(\[1m\])?")
_ON_VERTEX = re.compile(r"(^|/)publishers/|@(default|latest|\d+)(\[1m\])?$")
_LOCATION = re.compile(r"/locations/([a-z0-9-]+)/")
_ROUTING = re.compile(r"(\[1m\]|:(thinking|nitro|floor|online|exacto|beta))+$")
_FINE_TUNED = re.compile(r"ft:([^:]+):?(.*)|(.+?)\.ft-(.+)")
_VERTEX_VERSION = re.compile(r"@(default|latest|\d{3})$")
_VERSION = re.compile(r"(-v\d+(:\d+)?(:\d+k)?|-latest|-thinking)(?=@|$)")
_DATE = re.compile(r"[-@]20\d\d-?\d\d-?\d\d$")
_FAMILY, _GENERATION = "(?P<family>opus|sonnet|haiku|fable|mythos)", r"(?P<generation>\d(-\d)?)"
_CLAUDE = [
    re.compile(rf"(databricks-|anthropic-)?(claude-)?{order}(?P<date>[-@]20\d\d-?\d\d-?\d\d)?")
    for order in (f"{_FAMILY}-{_GENERATION}", f"{_GENERATION}-{_FAMILY}")
]


class Spelling(NamedTuple):
    """What a name says of where its model is served."""

    platform: str  # empty for the vendor's own API, or if the name does not say
    own_name: str  # as that platform has it, without the gateway's additions
    region: str | None = None

    @classmethod
    def of(cls, model: str) -> "Spelling":
        name = _PROXIES.sub("", unquote(model).strip().lower().replace("\\", "/").rstrip("/"))
        first, slash, rest = name.partition("/")
        last = _ROUTING.sub("", name.rpartition("/")[2])
        platform = _GATEWAY_PREFIXES.get(first.replace("-", "_"), "") if slash else ""
        if _ON_MANTLE.fullmatch(name):
            return cls("bedrock_mantle", last)
        if platform.startswith("bedrock") or "arn:aws" in name or (not platform and _ON_BEDROCK.match(last)):
            is_mantle = platform == "bedrock_mantle" or "/mantle/" in name
            return cls("bedrock_mantle" if is_mantle else "bedrock", re.sub(r"^arn:.*:", "", last))
        if platform == "vertex_ai" or (not platform and _ON_VERTEX.search(name)):
            location = _LOCATION.search(name)
            return cls("vertex_ai", last, location[1] if location else None)
        if platform in ("", "azure", "github_copilot"):
            is_openrouters = first in ("x-ai", "z-ai") or name.endswith(":free")
            return cls("openrouter", _ROUTING.sub("", name)) if is_openrouters else cls(platform, last)
        return cls(platform, _ROUTING.sub("", rest))

    def with_model(self, model: str) -> str:
        """The name of another model on the same platform."""
        other = Spelling.of(model)
        if not self.platform or other.platform:
            return model
        if self.platform.startswith("bedrock") and (profile := _ON_BEDROCK.match(self.own_name)):
            return f"{self.platform}/{profile[0]}{other.own_name}"
        if self.region:
            return f"{self.platform}/locations/{self.region}/{other.own_name}"
        return f"{self.platform}/{model}"


def canonical(model: str) -> str:
    """`us.anthropic.claude-sonnet-4-5-20250929-v1:0` and `claude-4.5-sonnet` are both `claude-sonnet-4-5`.

    It holds no path, account or organisation.
    """
    name = _VERTEX_VERSION.sub("", Spelling.of(model).own_name.rpartition("/")[2])
    if tuned := _FINE_TUNED.fullmatch(name):
        return _fine_tuned(tuned[1] or tuned[3], tuned[2] or tuned[4])
    if vendor := _ON_BEDROCK.match(name):
        name = ("deepseek-" if vendor[2] == "deepseek" else "") + re.sub(r"-v?\d+:\d+$", "", name[vendor.end() :])
    plain = _VERSION.sub("", name).replace(".", "-")
    if claude := _CLAUDE[0].fullmatch(plain) or _CLAUDE[1].fullmatch(plain):
        return _claude(claude["family"], claude["generation"].removesuffix("-0"), claude["date"] or "")
    if name.startswith(("claude", "nova")):
        return _DATE.sub("", plain).removesuffix("-0")
    name = name.replace("gpt-35-", "gpt-3.5-")  # Azure's spelling
    return name if name.startswith("gpt-4o-2") else _DATE.sub("", name)  # its snapshots differ in price


def base_model(canonical_name: str) -> str:
    """The model that a fine-tuned one was made from. Any other is its own."""
    return canonical(canonical_name.split(":")[1]) if canonical_name.startswith("ft:") else canonical_name


def _claude(family: str, generation: str, date: str) -> str:
    if not generation.startswith("3"):
        return f"claude-{family}-{generation}"
    name = f"claude-{generation}-{family}"
    return name + date.replace("@", "-") if name == "claude-3-5-sonnet" else name  # two models share this name


def _fine_tuned(base: str, owner_and_id: str | None) -> str:
    """Each has a cache of its own, so a hash stands for the rest of its name."""
    if not owner_and_id:
        return f"ft:{base}"
    is_hashed = re.fullmatch(r"[0-9a-f]{8}", owner_and_id)
    return f"ft:{base}:{owner_and_id if is_hashed else xxh32_hexdigest(owner_and_id.encode(errors='replace'))}"
