"""A request body, decoded only as far as its messages, which stay as JSON until they prove to be new."""

from typing import Any

from msgspec import Raw, Struct, structs

from sim.rules import Rules
from sim.trace.usage import Name, Usage

ABSENT = Raw(b"null")


class Body(Struct, gc=False):
    model: Name | None = None
    tools: Raw = ABSENT
    system: Raw = ABSENT
    messages: list[Raw] | None = None
    cache_control: dict[str, Any] | None = None
    tool_choice: dict[str, Any] | str | None = None
    thinking: dict[str, Any] | None = None
    output_config: dict[str, Any] | None = None
    output_format: Any = None
    context_management: Any = None
    speed: str | None = None
    inference_geo: Name | None = None
    max_tokens: int | None = None
    stream: bool | None = None

    def parameters(self, rules: Rules) -> dict[str, Any]:
        """The settings that can invalidate a cache, falsy where they are the default."""
        output = self.output_config or {}
        choice = self.tool_choice if isinstance(self.tool_choice, dict) else {"type": self.tool_choice}
        return {
            "speed": self.speed == "fast",
            "format": output.get("format") or self.output_format,
            "effort": output.get("effort") != rules.default_effort and output.get("effort"),
            "tool_choice": {key: value for key, value in sorted(choice.items()) if value and (key, value) != _AUTO},
            "thinking": self._thinking() != "disabled"
            and (self._thinking(), (self.thinking or {}).get("budget_tokens")),
            "context_management": self.context_management,
        }

    def forces_tool(self) -> bool:
        kind = self.tool_choice.get("type") if isinstance(self.tool_choice, dict) else self.tool_choice
        return kind not in (None, "auto", "none")

    def keeps_all_thinking(self) -> bool:
        edits = self.context_management.get("edits") if isinstance(self.context_management, dict) else None
        return isinstance(edits, list) and any(
            isinstance(edit, dict) and edit.get("keep") in ("all", {"type": "all"}) for edit in edits
        )

    def is_bad_prewarm(self) -> bool:
        """`max_tokens: 0` warms the cache, but not together with anything that needs output."""
        formatted = (self.output_config or {}).get("format") or self.output_format
        return self.max_tokens == 0 and bool(
            self.stream or self._thinking() == "enabled" or formatted or self.forces_tool()
        )

    def billed(self, usage: Usage) -> Usage:
        """`usage`, with what the request says where the response is silent."""
        return structs.replace(
            usage,
            fast=self.speed == "fast" if usage.fast is None else usage.fast,
            region=usage.region or self.inference_geo,
            output_tokens=0 if self.max_tokens == 0 else usage.output_tokens,
        )

    def _thinking(self) -> Any:
        return (self.thinking or {}).get("type", "disabled")


_AUTO = ("type", "auto")
