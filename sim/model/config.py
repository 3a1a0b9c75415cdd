"""Finds a model's Shape: by a built-in name, or in a Hugging Face config.json."""

import functools
import json
import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import structs

from sim.errors import FieldError, InputError, shown
from sim.files import check_not_output, read_toml, typed
from sim.model.architecture import context_tokens, layers_of, vision_weights
from sim.model.keys import read_keys, unread_keys
from sim.model.layers import Compressed, Experts, FeedForward, Latent, Mixer, Recurrent
from sim.model.quantization import quantized_parts
from sim.model.shape import Shape

DEFAULT_SHAPE = "llama-3.1-8b"

Block = TypeVar("Block", Mixer, FeedForward)

_MOST_BYTES = 32 << 20  # a config may name every expert of every layer
_FOLDER = Path(__file__).parent


@functools.cache
def built_in_shapes() -> dict[str, Shape]:
    return {name: shape_of_config(name, config) for name, config in read_toml(_FOLDER / "shapes.toml").items()}


def find_shape(model: str) -> Shape | None:
    """None if `model` is neither a path nor a built-in name. Raises InputError for a bad config."""
    path = Path(model[:4096].replace("\0", ""))  # the name may come from a log, and be no valid path
    if model.lower().endswith(".json"):
        return _read_config(path)
    if os.path.isfile(path / "config.json"):
        return _read_config(path / "config.json")
    # meta-llama/Meta-Llama-3.1-8B-Instruct is llama-3.1-8b. Any other suffix may be another model: a longer
    # context, other weights.
    name = model.strip().lower().rpartition("/")[2]
    name = re.sub(r"^(?:meta-)?(llama-3\.1-\d+b)(?:-instruct)?", r"\1", name)
    shape = built_in_shapes().get(name.removesuffix("-fp8"))
    if not shape or not name.endswith("-fp8") or shape.precision == "fp8":
        return shape
    return None if shape.quantized else structs.replace(shape.with_weights("fp8"), name=name)


def shape_of(model: str) -> Shape:
    """The shape that a name or a path stands for. Raises InputError if there is none."""
    if shape := find_shape(model):
        return shape
    raise InputError(
        f"the shape of the model {shown(model)} is not known. Give the path of its Hugging Face config.json, "
        f"or one of {', '.join(built_in_shapes())} (add -fp8 for 8-bit weights)"
    )


def shape_of_config(name: str, values: dict[str, Any], quantization: dict[str, Any] | None = None) -> Shape:
    """From a config.json, and what an hf_quant_config.json beside it says. Raises FieldError."""
    for nested in ("text_config", "llm_config", "language_config"):  # the language model of a multimodal one
        if isinstance(values.get(nested), dict):
            values = values | {key: value for key, value in values[nested].items() if value is not None}
    keys = read_keys(values)
    layers = layers_of(keys)
    mixers = _counted(layer.mixer for layer in layers)
    feed_forwards = _counted(layer.feed_forward for layer in layers)
    doubts = []
    if unread := unread_keys(values, _topics([*mixers, *feed_forwards])):
        listed = ", ".join(shown(key).strip("'") for key in unread[:8])
        doubts.append(f"The config of {name} has keys that are not read, and may change its size or speed: {listed}.")
    if keys.model_type and keys.model_type not in _checked_architectures():
        doubts.append(f"The architecture {shown(keys.model_type)} has not been checked: compare its weights below.")
    shape = Shape(
        name=name,
        hidden=keys.hidden_size,
        vocabulary=keys.vocab_size,
        context_tokens=context_tokens(keys),
        mixers=mixers,
        feed_forwards=feed_forwards,
        quantized=quantized_parts(keys, layers, quantization or {}),
        tied_embeddings=_ties_embeddings(keys.tie_word_embeddings, keys.model_type),
        residual_streams=keys.hc_mult,
        vision_weights=vision_weights(keys),
        doubts=tuple(doubts),
    )
    return typed(msgspec.to_builtins(shape), Shape)  # which checks each figure's range


def _ties_embeddings(stated: bool | None, model_type: str) -> bool:
    return model_type.startswith(("gemma", "cohere")) if stated is None else stated


@functools.cache
def _checked_architectures() -> set[str]:
    return set(read_toml(_FOLDER / "architectures.toml")["checked"])


def _counted(blocks: Iterable[Block | None]) -> tuple[Block, ...]:
    return tuple(structs.replace(block, layers=count) for block, count in Counter(filter(None, blocks)).items())


def _topics(blocks: list[Mixer | FeedForward]) -> set[str]:
    kinds = {"experts": Experts, "recurrent": Recurrent, "latent": Latent | Compressed}
    found = {topic for topic, kind in kinds.items() if any(isinstance(block, kind) for block in blocks)}
    return found | ({"sparse"} if any(getattr(block, "indexer", None) for block in blocks) else set())


def _read_config(path: Path) -> Shape:
    values, beside = _read_object(path), path.with_name("hf_quant_config.json")
    quantization = None
    if path.name == "config.json" and beside.is_file():
        stated = _read_object(beside)
        quantization = stated.get("quantization", stated)
        if not isinstance(quantization, dict):
            raise InputError(f"{beside}: quantization: expected an object")
    try:
        return shape_of_config(_name(path), values, quantization)
    except FieldError as error:
        raise InputError(f"{path}: {error}") from None


def _read_object(path: Path) -> dict[str, Any]:
    check_not_output(path)
    try:
        with open(path, "rb") as file:
            text = file.read(_MOST_BYTES + 1)
        if len(text) > _MOST_BYTES:
            raise InputError("a config is at most 32 MiB")
        return typed(json.loads(text), dict[str, Any])
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: {error}") from None


def _name(path: Path) -> str:
    if cached := re.search(r"models--[^/]*--([^/]*)/snapshots/", path.as_posix()):  # in Hugging Face's cache
        return cached[1]
    return path.absolute().parent.name if path.name == "config.json" else path.stem
