"""Mooncake traces: a request a line, as hashes of fixed-size blocks."""

from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from sim._core import HashLines
from sim.errors import FieldError, InputError
from sim.trace.builder import Builder, Call
from sim.trace.io.times import FIRST_DATE_S
from sim.trace.readers.base import Fields, Reader
from sim.trace.usage import Tokens
from sim.units import MAX_TOKENS, MICROS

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
        self._batch = HashLines()
        self._block_tokens = 0

    @staticmethod
    def recognises(record: Fields) -> bool:
        return "hash_ids" in record or "input_length" in record

    def add(self, record: bytes, line: int) -> None:
        request = _decode(record)
        self._batch.append(request.timestamp, request.input_length, request.output_length, request.hash_ids, line)
        self._flush(_BATCH_HASHES)

    def add_plain(self, lines: bytes, start: int, line: int) -> tuple[int, int]:
        taken = self._batch.parse(lines, start, line, MAX_TOKENS)
        self._flush(_BATCH_HASHES)
        return taken

    def end_file(self) -> None:
        self._flush(1)
        self.builder.assume_well_placed(self._block_tokens)
        self._block_tokens = 0

    def _flush(self, least: int) -> None:
        if len(self._batch) < least:
            return
        batch = self._batch.lines()
        lengths, depths = batch["input_length"], batch["depth"]
        each = self._block_tokens = self._block_tokens or block_size(lengths, depths)
        if len(wrong := batch[~fits(lengths, depths, each)]):
            problem = misfit(wrong["input_length"][0], wrong["depth"][0], each)
            raise InputError(f"{self.builder.file}, line {wrong['line'][0]}: {problem}")
        call = Call(time=(0, False), line=0)
        times = np.rint(batch["timestamp"] * 1000).astype(np.int64)
        self.builder.add_like(
            call,
            depths,
            time_us=times,
            dated=times >= FIRST_DATE_S * MICROS,
            line=batch["line"],
            tip=self._batch.move_into(self.builder.tree, self.builder.root(call, each)),
            prompt_tokens=lengths,
            output_tokens=batch["output_length"],
        )


def misfit(length: int, depth: int, block_tokens: int) -> FieldError:
    return FieldError("hash_ids", f"{depth:,} hashes do not make {length:,} tokens in blocks of {block_tokens:,}")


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
