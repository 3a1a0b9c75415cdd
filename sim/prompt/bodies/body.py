"""A request body, decoded only as far as its messages, which stay as JSON until they prove to be new.

One struct serves Anthropic's Messages, OpenAI's Chat and Responses, Gemini and Bedrock's Converse.
"""

import re
from typing import Any

import msgspec
from msgspec import Raw, Struct, field

from sim.errors import FieldError
from sim.rules import Catalog, Rules
from sim.units import Name

ABSENT = Raw(b"null")

_CACHE_CONTROL = re.compile(rb'"cache_control"\s*:\s*\{')
_Object = dict[str, Any] | None
_AUTOMATIC_CHOICE: tuple[tuple[str, object], ...] = (("type", "auto"), ("auto", {}))


class _ToolConfig(Struct, rename="camel", omit_defaults=True):
    tools: Raw = ABSENT
    tool_choice: _Object = None


class Body(Struct, gc=False):
    model: Name | None = None
    tools: Raw = ABSENT
    system: Raw = ABSENT
    messages: list[Raw] | None = None
    cache_control: _Object = None
    tool_choice: dict[str, Any] | str | None = None
    thinking: _Object = None
    output_config: _Object = None
    output_format: Any = None
    context_management: Any = None
    anthropic_beta: list[str] | str | None = None
    betas: list[str] | None = None
    speed: Name | None = None
    inference_geo: Name | None = None
    max_tokens: int | None = None
    stream: bool | None = None
    metadata: Any = None
    thread: Any = None
    # OpenAI
    max_completion_tokens: Any = None
    max_output_tokens: Any = None
    instructions: Raw = ABSENT
    input: list[Raw] | str | None = None
    previous_response_id: Any = None
    conversation: Any = None
    service_tier: Any = None
    prompt_cache_key: Name | None = None
    prompt_cache_options: _Object = None
    prompt_cache_retention: Any = None
    prompt: Any = None
    reasoning: _Object = None
    reasoning_effort: Any = None
    response_format: Any = None
    text: Any = None
    verbosity: Any = None
    parallel_tool_calls: bool | None = None
    # Gemini
    contents: list[Raw] | None = None
    system_instruction: Raw = ABSENT
    system_instruction_camel: Raw = field(default=ABSENT, name="systemInstruction")
    cached_content: Any = field(default=None, name="cachedContent")
    # Converse
    model_id: Name | None = field(default=None, name="modelId")
    tool_config: _ToolConfig | None = field(default=None, name="toolConfig")
    additional_fields: _Object = field(default=None, name="additionalModelRequestFields")

    def tool_list(self) -> Raw:
        return self.tool_config.tools if self.tool_config and self.tools is ABSENT else self.tools

    def system_prompt(self) -> Raw:
        given = (self.system, self.instructions, self.system_instruction, self.system_instruction_camel)
        return next((raw for raw in given if raw is not ABSENT), ABSENT)

    def system_field(self) -> str | None:
        names = ("system", "instructions", "system_instruction", "system_instruction_camel")
        return next((name for name in names if getattr(self, name) is not ABSENT), None)

    def turns(self) -> tuple[str, list[Raw]]:
        """The messages, and the name of their field."""
        if isinstance(self.input, str):
            return "input", [Raw(msgspec.json.encode({"role": "user", "content": self.input}))]
        for name, messages in (("messages", self.messages), ("input", self.input), ("contents", self.contents)):
            if messages is not None:
                return name, messages
        if self.previous_response_id:
            return "input", []
        raise FieldError("messages", "is missing")

    def refers_to_stored_prompt(self) -> bool:
        """Whether the provider holds a part of the prompt that no call in a log need show."""
        return bool(self.conversation or self.cached_content or isinstance(self.prompt, dict))

    def previous_id(self) -> str | None:
        """Of the response that it continues, if it has only the new turn."""
        if isinstance(self.thread, dict) and self.thread.get("type") == "continue":
            return str(self.thread.get("previous_message_id"))
        return str(self.previous_response_id) if self.previous_response_id else None

    def can_be_continued(self) -> bool:
        return bool(self.thread or self.previous_response_id) or self.input is not None

    def model_with_option(self, logged: str | None, catalog: Catalog) -> str | None:
        """The name of its model, with whatever it asks for that changes the rules."""
        if catalog.depends_on(logged, "cache_control") and self._has_cache_control():
            return catalog.with_option(logged, "cache_control")
        if self.prompt_cache_options and self.prompt_cache_options.get("mode") == "explicit":
            return catalog.with_option(logged, "explicit")
        if self.prompt_cache_retention in ("in_memory", "in-memory"):
            return catalog.with_option(logged, "in_memory")
        return catalog.with_option(logged, "24h") if self.prompt_cache_retention == "24h" else logged

    def parameters(self, rules: Rules) -> dict[str, Any]:
        """The settings that can invalidate a cache, falsy where they are the default."""
        output, thinking = self.output_config or {}, self._thinking()
        effort = output.get("effort") or (self.reasoning or {}).get("effort") or self.reasoning_effort
        betas = self.anthropic_beta or self.betas or []
        thinks = thinking.get("type") not in (None, "disabled")
        return {
            "speed": self.speed == "fast",
            "format": self._format() or self.text or self.verbosity,
            "effort": None if effort == rules.default_effort else effort,
            "tool_choice": self._tool_choice(),
            "tool_options": self.parallel_tool_calls is False,
            "thinking": (thinking["type"], thinking.get("budget_tokens")) if thinks else None,
            "context_management": self.context_management,
            "betas": sorted({beta.strip() for beta in (betas.split(",") if isinstance(betas, str) else betas)}),
        }

    def automatic_marker(self, rules: Rules) -> _Object:
        """The marker that the provider is to place itself, if any."""
        options = self.prompt_cache_options or {}
        if rules.automatic_caching == "default" and options.get("mode") != "explicit":
            return options
        return self.cache_control

    def forces_tool(self) -> bool:
        choice = self._tool_choice()
        return choice.get("type") not in (None, "none") or bool(choice.keys() & {"any", "tool"})

    def keeps_all_thinking(self) -> bool:
        edits = self.context_management.get("edits") if isinstance(self.context_management, dict) else None
        return isinstance(edits, list) and any(
            isinstance(edit, dict) and edit.get("keep") in ("all", {"type": "all"}) for edit in edits
        )

    def is_bad_prewarm(self) -> bool:
        """`max_tokens: 0` warms the cache, but not together with anything that needs output."""
        return self.max_tokens == 0 and bool(
            self.stream or self._thinking().get("type") == "enabled" or self._format() or self.forces_tool()
        )

    def _has_cache_control(self) -> bool:
        raws = (self.tools, self.system, *reversed(self.messages or ()))
        return self.cache_control is not None or any(_CACHE_CONTROL.search(raw) for raw in raws)

    def _format(self) -> Any:
        return (self.output_config or {}).get("format") or self.output_format or self.response_format

    def _thinking(self) -> dict[str, Any]:
        thinking = self.thinking or (self.additional_fields or {}).get("thinking")
        return thinking if isinstance(thinking, dict) else {}

    def _tool_choice(self) -> dict[str, Any]:
        choice = self.tool_choice or (self.tool_config.tool_choice if self.tool_config else None) or {}
        items = sorted(choice.items()) if isinstance(choice, dict) else [("type", choice)]
        return {
            key: value for key, value in items if value not in (None, False) and (key, value) not in _AUTOMATIC_CHOICE
        }
