"""Gives a body the model or the parameters of an earlier one."""

from msgspec import structs

from sim.prompt.bodies.body import ABSENT, Body
from sim.prompt.request import Request

# The fields behind each of `Body.parameters`.
_FIELDS = {
    "speed": ("speed",),
    "format": ("output_config", "output_format", "response_format", "text", "verbosity"),
    "effort": ("output_config", "reasoning", "reasoning_effort"),
    "tool_choice": ("tool_choice",),
    "tool_options": ("parallel_tool_calls",),
    "thinking": ("thinking", "additional_fields"),
    "context_management": ("context_management",),
    "betas": ("anthropic_beta", "betas"),
}


def with_model(request: Request, earlier: Request) -> Request:
    body, before = request.body, earlier.body
    assert body
    assert before
    named = structs.replace(body, model=body.model and before.model, model_id=body.model_id and before.model_id)
    return structs.replace(request, body=named, model=earlier.model, scope=earlier.scope)


def with_parameters_of(request: Request, earlier: Request) -> Request:
    """Those that the cache depends on, unless the provider would refuse one in this body."""
    body, before, rules = request.body, earlier.body, request.model.rules
    assert body
    assert before
    ours, theirs = body.parameters(rules), before.parameters(rules)
    matter = {*rules.system_parameters, *rules.message_parameters}
    differing = {name for name in _FIELDS if name in matter and ours[name] != theirs[name]}
    if not _has_chosen_tool(body, before):
        differing -= {"tool_choice", "tool_options"}
    if request.api != earlier.api or not differing:
        return request
    fields = {field: getattr(before, field) for name in differing for field in _FIELDS[name]}
    if "tool_choice" in differing and body.tool_config:
        choice = before.tool_config.tool_choice if before.tool_config else None
        fields["tool_config"] = structs.replace(body.tool_config, tool_choice=choice)
    budget = theirs["thinking"][1] if "thinking" in differing and theirs["thinking"] else None
    if isinstance(budget, int) and body.max_tokens is not None and body.max_tokens <= budget:
        fields["max_tokens"] = budget + body.max_tokens  # the budget must be less
    return structs.replace(request, body=structs.replace(body, **fields))


def _has_chosen_tool(body: Body, before: Body) -> bool:
    """Whether the earlier choice of a tool is sure to be valid among this body's tools."""
    tools = body.tool_list()
    return tools is not ABSENT and (not before.forces_tool() or tools == before.tool_list())
