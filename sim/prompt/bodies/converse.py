"""Bedrock's Converse form, as Anthropic's blocks. Its blocks have no `type`: their one key names it."""

from typing import Any

Block = dict[str, Any]


def block(fields: Block) -> Block:
    if "type" in fields or len(fields) != 1:
        return fields
    ((kind, value),) = fields.items()
    if kind == "text":
        return {"type": "text", "text": value}
    if kind == "json" or not isinstance(value, dict):
        return {"type": kind, "input": value}
    if kind == "cachePoint":
        return {"type": "cache_point", "cache_control": value}
    if kind == "toolUse":
        return {
            "type": "tool_use",
            "id": value.get("toolUseId"),
            "name": value.get("name"),
            "input": value.get("input"),
        }
    if kind == "toolResult":
        content = value.get("content")
        if isinstance(content, list):
            content = [block(item) if isinstance(item, dict) else item for item in content]
        failed = value.get("status") == "error"
        return {"type": "tool_result", "tool_use_id": value.get("toolUseId"), "content": content, "is_error": failed}
    if kind in ("image", "document", "video") and isinstance(source := value.get("source"), dict):
        data = source.get("bytes")
        return {"type": "image" if kind == "image" else "document", "source": {"data": data} if data else source}
    return {"type": "thinking" if kind == "reasoningContent" else kind, "value": value}


def tool(fields: Block) -> Block:
    if "cachePoint" in fields:
        return block(fields)
    if isinstance(spec := fields.get("toolSpec"), dict):
        return spec | {"inputSchema": None, "input_schema": spec.get("inputSchema")}
    return fields
