"""A model as its kinds of layer, and the weights and caches that follow from them."""

import math
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, NamedTuple, get_args

from msgspec import Meta, Struct, structs

from sim.errors import InputError
from sim.model import precision
from sim.model.layers import Compressed, Experts, FeedForward, Latent, Matrix, Mixer, Recurrent, Role, Size
from sim.model.parallel import ONE_GPU, Parallel
from sim.model.precision import BF16, Format

QUANTIZED_ROLES: tuple[Role, ...] = tuple(role for role in get_args(Role) if role not in ("router", "head"))


class Quantized(Struct, frozen=True, forbid_unknown_fields=True):
    """The matrices of one role that have one format."""

    role: Role
    format: Format
    share: Annotated[float, Meta(gt=0, le=1)] = 1.0  # of the layers that have such matrices


class Weights(NamedTuple):
    """A matrix in as many layers as have it in one format."""

    matrix: Matrix
    format: Format
    layers: float
    copies: float = 1  # on each GPU: those of a routed expert
    padding: float = 1  # what an engine loads, over what the checkpoint has

    @property
    def total(self) -> float:
        return self.layers * self.copies * self.matrix.outputs * self.matrix.inputs


class Shape(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    name: str
    hidden: Size
    vocabulary: Size
    context_tokens: Size
    mixers: Annotated[tuple[Mixer, ...], Meta(min_length=1)]
    feed_forwards: tuple[FeedForward, ...]
    quantized: tuple[Quantized, ...] = ()  # all else has 16 bits
    tied_embeddings: bool = False
    residual_streams: Size = 1  # more with hyper-connections
    vision_weights: Annotated[float, Meta(ge=0, le=1e15)] = 0
    doubts: tuple[str, ...] = ()  # sentences on what its config says that is not modelled

    @property
    def experts(self) -> int:
        """In a layer that has them, and 0 for a dense model."""
        return max((block.experts for block in self.feed_forwards if isinstance(block, Experts)), default=0)

    @property
    def depth(self) -> float:
        """In pairs of a mixer and a feed-forward block."""
        return sum(block.layers for block in (*self.mixers, *self.feed_forwards)) / 2

    @property
    def family(self) -> str:
        """Its class when errors are scored: the kind of layer that is hardest to time."""
        if any(isinstance(mixer, Recurrent) for mixer in self.mixers):
            return "linear"
        if any(isinstance(mixer, Compressed) or getattr(mixer, "indexer", None) for mixer in self.mixers):
            return "sparse"
        if any(isinstance(mixer, Latent) for mixer in self.mixers):
            return "latent"
        return "experts" if self.experts else "dense"

    def splits_over(self, tensor: int) -> bool:
        return all(mixer.splits_over(tensor) for mixer in self.mixers)

    def formats(self, role: Role) -> list[tuple[Format, float]]:
        """Each format of the matrices with this role, and its share of them."""
        shares = [(part.format, part.share) for part in self.quantized if part.role == role]
        rest = 1 - sum(share for _, share in shares)
        return [*shares, (BF16, rest)] if rest > 1e-9 else shares

    def weights_of(self, block: Mixer | FeedForward, parallel: Parallel = ONE_GPU) -> Iterator[Weights]:
        """What each GPU holds of some of its layers."""
        for matrix in block.matrices(self.hidden, parallel):
            if not matrix.outputs or not matrix.inputs:
                continue
            for format, share in self.formats(matrix.role):
                if isinstance(block, Experts) and matrix.role == "routed":
                    padding = block.tile_padding(self.hidden, parallel) if format.kernel == "mxfp4" else 1
                    copies = math.ceil(block.experts / parallel.expert)
                    yield Weights(matrix, format, block.layers * share, copies, padding)
                else:
                    yield Weights(matrix, format, block.layers * share)

    def weights(self, parallel: Parallel = ONE_GPU) -> list[Weights]:
        """The matrices of the layers and the output head."""
        blocks: list[Mixer | FeedForward] = [*self.mixers, *self.feed_forwards]
        return [*(weights for block in blocks for weights in self.weights_of(block, parallel)), self.head(parallel)]

    def head(self, parallel: Parallel = ONE_GPU) -> Weights:
        (format, _), *_ = self.formats("head")
        return Weights(Matrix("head", outputs=self.vocabulary / parallel.tensor, inputs=self.hidden), format, layers=1)

    @property
    def parameters(self) -> float:
        """Without norms, biases and layers that only draft tokens."""
        return sum(weights.total for weights in self.weights()) + self._other_weights

    def weight_bytes(self, parallel: Parallel = ONE_GPU) -> float:
        """On each GPU, as an engine loads them."""
        matrix_bytes = sum(part.total * part.padding * part.format.bytes for part in self.weights(parallel))
        return matrix_bytes + self._other_weights * BF16.bytes / parallel.tensor

    @property
    def _other_weights(self) -> float:
        return self.vision_weights + (0 if self.tied_embeddings else self.vocabulary * self.hidden)

    @property
    def precision(self) -> str:
        """The formats that hold a thousandth of its weights or more, the commonest first: "nvfp4 and bf16"."""
        counts: Counter[str] = Counter()
        for weights in self.weights():
            if weights.matrix.role in QUANTIZED_ROLES:
                counts[weights.format.label] += round(weights.total)
        return " and ".join(label for label, count in counts.most_common() if count >= counts.total() / 1000)

    def kv_bytes_per_token(self, tensor: int = 1, element_bytes: int = 2) -> int:
        """On each GPU, in the layers that keep every token, or if none does in those with a window."""
        by_kind: dict[str, float] = {}
        for mixer in self.mixers:
            for cache in mixer.caches(tensor, element_bytes):
                by_kind[cache.kind] = by_kind.get(cache.kind, 0) + mixer.layers * cache.bytes
        return round(by_kind.get("full") or by_kind.get("window") or by_kind.get("chunked") or 0)

    def with_weights(self, dtype: str) -> "Shape":
        """The same model in another precision, quantized as published checkpoints usually are.

        A mixture of experts gets four bits in its routed experts alone, and eight with a scale for each block.
        """
        if self.precision.split()[0] == dtype and dtype != "bf16":
            return self
        if dtype not in precision.BY_LABEL:
            raise InputError(f"fleet.weights_dtype: expected one of {', '.join(precision.BY_LABEL)}")
        format = precision.FP8_BLOCK if dtype == "fp8" and self.experts else precision.BY_LABEL[dtype]
        if format == BF16:
            return structs.replace(self, quantized=())
        if self.experts and format.bytes < 1:
            kept = (part for part in self.quantized if part.role != "routed")
            return structs.replace(self, quantized=(*kept, Quantized("routed", format)))
        return structs.replace(self, quantized=tuple(Quantized(role, format) for role in QUANTIZED_ROLES))
