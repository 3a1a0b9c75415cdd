"""A body as an application holds it, to JSON and back."""

import base64
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from sim.prompt.bodies.whole import Fields, fields_of


def as_fields(body: Mapping[str, Any]) -> Fields:
    """A reply that is sent back is often still one of the SDK's own objects."""
    return fields_of(
        msgspec.json.encode(
            dict(body), enc_hook=lambda model: model.model_dump(mode="json", exclude_unset=True, by_alias=True)
        )
    )


def as_objects(fields: Fields, body: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that did not change keep their objects."""
    logged = as_fields(body)
    if not (blobs := dict(_blobs(body))):
        return {key: body[key] if logged.get(key) == raw else msgspec.json.decode(raw) for key, raw in fields.items()}
    return {key: _with_blobs(msgspec.json.decode(raw), blobs) for key, raw in fields.items()}


def _blobs(value: object) -> Iterator[tuple[str, bytes]]:
    """boto3 and Google's SDK take images as bytes, which JSON has in base64."""
    if isinstance(value, bytes):
        yield base64.b64encode(value).decode(), value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _blobs(item)


def _with_blobs(value: Any, blobs: dict[str, bytes]) -> Any:
    if isinstance(value, dict):
        return {key: _with_blobs(item, blobs) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_blobs(item, blobs) for item in value]
    return blobs.get(value, value) if value and isinstance(value, str) else value
