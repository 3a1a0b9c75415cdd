"""Mooncake traces: a request a line, as hashes of fixed-size blocks."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from sim._core import HashLines
from sim.errors import FieldError
from sim.trace.calls import CallBatch, Calls, Hashes
from sim.trace.io.records import Fields
from sim.trace.io.times import FIRST_DATE_S
from sim.trace.readers.base import Context, Reader
from sim.units import MAX_TOKENS, MICROS, Tokens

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

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._batch = HashLines()
        self._block_tokens = 0

    @staticmethod
    def recognises(record: Fields) -> bool:
        return "hash_ids" in record or "input_length" in record

    def read(self, record: bytes, line: int) -> Iterable[CallBatch]:
        request = _decode(record)
        self._batch.append(request.timestamp, request.input_length, request.output_length, request.hash_ids, line)
        return self.ready()

    def take_plain_lines(self, lines: bytes, start: int, line: int) -> tuple[int, int]:
        return self._batch.parse(lines, start, line, MAX_TOKENS)

    def ready(self) -> Iterable[CallBatch]:
        return [self._emptied()] if len(self._batch) >= _BATCH_HASHES else ()

    def finish(self) -> Iterator[CallBatch]:
        if len(self._batch):
            yield self._emptied()
        self.assume_well_placed(self._block_tokens)

    def _emptied(self) -> CallBatch:
        lines, ids = self._batch.lines(), self._batch.ids()
        self._batch.clear()
        lengths, depths = lines["input_length"], lines["depth"]
        each = self._block_tokens = self._block_tokens or block_size(lengths, depths)
        if len(wrong := lines[~fits(lengths, depths, each)]):
            raise misfit(wrong["input_length"][0], wrong["depth"][0], each).at(self.source.name, wrong["line"][0])
        times_us = np.rint(lines["timestamp"] * 1000)
        calls = Calls.filled(
            len(lines),
            time_us=times_us,
            dated=times_us >= FIRST_DATE_S * MICROS,
            file=self.source.number,
            line=lines["line"],
            prompt_tokens=lengths,
            output_tokens=lines["output_length"],
        )
        return CallBatch(calls, [], Hashes(ids, depths, each))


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
