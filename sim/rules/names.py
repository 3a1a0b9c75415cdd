"""One name for a model, however a platform or gateway spells it."""

import re

_PLATFORM = re.compile(r"^(.*/)?(([a-z-]+\.)?(anthropic|amazon)\.)?")
_VERSION = re.compile(r"(\[1m\]|-v\d+(:\d+)?|-latest)(?=@|$)")
_DATE = re.compile(r"[-@]20\d\d-?\d\d-?\d\d$")


def canonical(model: str) -> str:
    """`us.anthropic.claude-sonnet-4-5-20250929-v1:0` and `claude-sonnet-4.5` are both `claude-sonnet-4-5`."""
    name = _PLATFORM.sub("", model.strip().lower())
    if not name.startswith(("claude", "nova")):
        return name if name.startswith("gpt-4o-2") else _DATE.sub("", name)  # its snapshots differ in price
    name = _VERSION.sub("", name).replace(".", "-")
    if name.startswith("claude-3-5-sonnet"):
        return name.replace("@", "-")  # two models share this name
    return _DATE.sub("", name).removesuffix("-0")
