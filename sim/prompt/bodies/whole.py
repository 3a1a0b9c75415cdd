"""A body with every field that it was sent with, of which a `Body` has only those that a cache depends on."""

from typing import Any

import msgspec
from msgspec import Raw, structs

from sim.prompt.bodies.body import ABSENT, Body

Fields = dict[str, Raw]

_NAMES = [(field.name, field.encode_name) for field in structs.fields(Body)]
_decode_body = msgspec.json.Decoder(Body, strict=False).decode


def fields_of(json: bytes | Raw | str) -> Fields:
    """Raises msgspec.DecodeError."""
    return msgspec.json.decode(json, type=Fields)


def body_of(fields: Fields) -> Body:
    """Raises msgspec.ValidationError."""
    return _decode_body(msgspec.json.encode(fields))


def edited_fields(whole: Fields, body: Body) -> Fields:
    """With those of `body` in place of its own, where they differ."""
    fields, own = dict(whole), body_of(whole)
    for name, key in _NAMES:
        value = getattr(body, name)
        if value == getattr(own, name):
            continue
        if value is None or value is ABSENT:
            del fields[key]
        else:
            fields[key] = as_raw(value)
    return fields


def object_in(fields: Fields, key: str) -> dict[str, Any]:
    value = msgspec.json.decode(fields.get(key, ABSENT))
    return value if isinstance(value, dict) else {}


def as_raw(value: object) -> Raw:
    return Raw(msgspec.json.encode(value))
