"""Gemini's form, as Anthropic's blocks. The API takes both camelCase and snake_case."""

from typing import Any

from sim.errors import FieldError

Block = dict[str, Any]


def blocks(content: dict[str, Any]) -> list[Block]:
    parts = content.get("parts")
    parts = [parts] if isinstance(parts, dict) else parts
    if not isinstance(parts, list) or not all(isinstance(part, dict) for part in parts):
        raise FieldError("parts", "expected an array of objects")
    return [_block({key.replace("_", "").lower(): value for key, value in part.items()}) for part in parts]


def tool(fields: Block) -> Block:
    declarations = fields.get("functionDeclarations") or fields.get("function_declarations")
    return {"input_schema": declarations} if declarations else fields


def _block(part: Block) -> Block:
    if part.get("text") is not None:
        return {"type": "text", "text": part["text"]}
    if call := part.get("functioncall"):
        return {"type": "tool_use", "input": call}
    if response := part.get("functionresponse"):
        return {"type": "tool_result", "input": response}
    if isinstance(media := part.get("inlinedata") or part.get("filedata"), dict):
        is_image = str(media.get("mimeType") or media.get("mime_type")).startswith("image/")
        return {"type": "image" if is_image else "document", "source": media}
    return {"type": "part", "input": part}
