"""Mooncake traces: a request a line, as hashes of fixed-size blocks."""

from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from sim.errors import InputError
from sim.trace.builder import Builder, Call
from sim.trace.readers.base import Reader
from sim.trace.times import FIRST_DATE_S
from sim.trace.usage import Tokens
from sim.units import MICROS

_BATCH_HASHES = 1 << 18
_USUAL_SIZES = [512, *(2**power for power in range(14))]


class _Line(Struct, gc=False):
    timestamp: Annotated[float, Meta(gt=-1e13, lt=1e13)]  # milliseconds
    input_length: Tokens
    output_length: Tokens
    hash_ids: list[int]


_decode = msgspec.json.Decoder(_Line, strict=False).decode


class MooncakeReader(Reader):
    """Works in batches: that is faster, and it takes several requests to reveal the block size."""

    name = "Mooncake traces"

    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self._batch: list[_Line] = []
        self._lines: list[int] = []
        self._hashes = 0
        self._block_tokens = 0

    @staticmethod
    def recognises(record: dict[str, Any]) -> bool:
        return "hash_ids" in record or "input_length" in record

    def add(self, record: bytes, line: int) -> None:
        request = _decode(record)
        self._batch.append(request)
        self._lines.append(line)
        self._hashes += len(request.hash_ids) + 1
        if self._hashes >= _BATCH_HASHES:
            self._flush()

    def end_file(self) -> None:
        if self._batch:
            self._flush()
        self.builder.assume(
            f"Hashes of {self._block_tokens:,}-token blocks have no markers, so they are replayed as if markers "
            "were well placed."
        )
        self._block_tokens = 0

    def _flush(self) -> None:
        batch = self._batch
        lengths = np.array([request.input_length for request in batch])
        depths = np.array([len(request.hash_ids) for request in batch])
        each = self._block_tokens = self._block_tokens or block_size(lengths, depths)
        if len(wrong := np.flatnonzero(~fits(lengths, depths, each))):
            first = wrong[0]
            raise InputError(
                f"{self.builder.file}, line {self._lines[first]}: hash_ids: {depths[first]:,} hashes do not match "
                f"an input_length of {lengths[first]:,} in blocks of {each:,} tokens"
            )
        call = Call(time=(0, False), line=0)
        root, insert = self.builder.root(call, each), self.builder.tree.insert_hashes
        times = np.rint(np.array([request.timestamp for request in batch]) * 1000).astype(np.int64)
        self.builder.add_like(
            call,
            depths,
            time_us=times,
            dated=times >= FIRST_DATE_S * MICROS,
            line=self._lines,
            tip=[insert(root, request.hash_ids) for request in batch],
            prompt_tokens=lengths,
            output_tokens=[request.output_length for request in batch],
        )
        self._batch, self._lines, self._hashes = [], [], 0


def fits(lengths: Any, depths: Any, block_tokens: int) -> Any:
    """Whether each prompt has a hash per block. Some producers leave out a short last block."""
    return (lengths // block_tokens <= depths) & (depths <= -(-lengths // block_tokens))


def block_size(lengths: NDArray[np.int64], depths: NDArray[np.int64]) -> int:
    """The size that most prompts agree with, preferring the usual ones and a hash for the short last block."""
    ratios = lengths / np.maximum(depths, 1)
    sizes = [*_USUAL_SIZES, max(int(np.ceil(ratios.max())), 1), max(int(ratios.min()), 1)]

    def agreement(size: int) -> tuple[int, bool, bool]:
        return fits(lengths, depths, size).sum(), size in _USUAL_SIZES, (depths == -(-lengths // size)).all()

    return max(sizes, key=agreement)
