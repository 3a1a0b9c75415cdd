"""OpenAI's Chat and Responses forms, as Anthropic's blocks. What is in that form already passes through."""

from typing import Any

import msgspec

from sim.errors import FieldError, field_error

Block = dict[str, Any]


def message(fields: dict[str, Any]) -> tuple[Any, str | list[Block]]:
    """The role and content of a Chat message or a Responses item."""
    if "role" not in fields:
        return _item(fields)
    if fields.get("type") == "additional_tools":
        return fields["role"], [{"type": "additional_tools", "input": fields.get("tools")}]
    calls = _typed(fields, "tool_calls", list[Block]) if fields.get("tool_calls") is not None else []
    content = fields.get("content")
    if not isinstance(content, list) or not all(isinstance(item, dict) for item in content):
        content = _typed(fields, "content", str | list[Block] | None)
    if content is None and fields["role"] == "user":
        raise FieldError("content", "is missing")
    if isinstance(content, str) and not calls and not fields.keys() & {"tool_call_id", "cache_control"}:
        return fields["role"], content
    blocks = [{"type": "text", "text": content}] if content and isinstance(content, str) else list(content or [])
    if "tool_call_id" in fields:
        blocks = [_result(fields["tool_call_id"], blocks)]
    blocks += [_call(call) for call in calls]
    if blocks and fields.get("cache_control"):  # LiteLLM lets a whole message be marked
        blocks[-1] = blocks[-1] | {"cache_control": fields["cache_control"]}
    return fields["role"], blocks


def block(fields: Block) -> Block:
    if (marker := fields.get("prompt_cache_breakpoint")) is not None:
        fields = fields | {"prompt_cache_breakpoint": None, "cache_control": marker}
    kind = fields.get("type")
    if kind in ("input_text", "output_text"):
        return fields | {"type": "text"}
    if kind in ("image_url", "input_image"):
        url = fields.get("image_url") or fields.get("file_id")
        return _media("image", url.get("url") if isinstance(url, dict) else url, fields)
    if kind in ("file", "input_file", "input_audio"):
        file = fields[kind] if isinstance(fields.get(kind), dict) else fields
        keys = ("file_data", "data", "file_id", "file_url")
        return _media("document", next((file[key] for key in keys if file.get(key)), None), fields)
    return fields


def tool(fields: Block) -> Block:
    if fields.get("type") != "function":
        return fields
    function = fields["function"] if isinstance(fields.get("function"), dict) else fields
    renamed = {"type": None, "parameters": None, "input_schema": function.get("parameters")}
    return {"cache_control": fields.get("cache_control")} | function | renamed


def _typed(fields: dict[str, Any], key: str, kind: Any) -> Any:
    try:
        return msgspec.convert(fields.get(key), kind)
    except msgspec.ValidationError as error:
        raise field_error(error, key) from None


def _item(fields: dict[str, Any]) -> tuple[str, list[Block]]:
    kind = fields.get("type")
    if not isinstance(kind, str):
        raise FieldError("role", "is missing")
    if kind.endswith("_output"):
        return "user", [_result(fields.get("call_id"), fields.get("output"))]
    if kind == "function_call":
        return "assistant", [_call({"id": fields.get("call_id"), "function": fields})]
    return "system" if kind == "configuration_update" else "assistant", [fields]


def _call(call: Block) -> Block:
    function = call["function"] if isinstance(call.get("function"), dict) else {"arguments": call.get("custom")}
    use = {"type": "tool_use", "id": call.get("id"), "name": function.get("name"), "input": function.get("arguments")}
    return use | {"cache_control": call.get("cache_control")}


def _result(id: object, output: object) -> Block:
    if isinstance(output, list):
        output = [block(item) if isinstance(item, dict) else item for item in output]
    return {"type": "tool_result", "tool_use_id": id, "content": output}


def _media(kind: str, address: object, fields: Block) -> Block:
    inline = isinstance(address, str) and address.startswith("data:")
    source = {"data": str(address).partition(",")[2]} if inline else {"url": address}
    return {"type": kind, "source": source, "cache_control": fields.get("cache_control")}
