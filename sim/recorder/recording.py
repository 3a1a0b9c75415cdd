"""One file that lines are appended to, by this process and perhaps by others."""

import os
from typing import IO

from sim._core import PrefixTree
from sim.prompt.blocks import PackedPrompt
from sim.trace.native.format import Line
from sim.trace.native.writer import KeyedHash, PromptWriter, encoded

# Past this many, it forgets them all, and each conversation under way is written in full once more.
_REMEMBERED_BLOCKS = 200_000


class Recording:
    """A line extends only one that this object wrote, and that the file still holds."""

    def __init__(self, path: str, hash: KeyedHash) -> None:
        self._path, self._hash = path, hash
        self._last_line, self._last_end = b"", 0
        self._forget()

    def append(self, line: Line, prompt: PackedPrompt | None) -> None:
        """One write to a file opened for appending, so that the lines of several processes do not mix."""
        try:
            with open(self._path, "a+b", buffering=0) as file:
                if self._blocks > _REMEMBERED_BLOCKS or not self._holds_last_line(file):
                    self._forget()
                if prompt:
                    self._fill_in(line, prompt)
                text = encoded(line)
                after_torn_line = b"" if _ends_a_line(file) else b"\n"
                file.write(after_torn_line + text)
                self._last_line, self._last_end = text, file.tell()
        except BaseException:
            self._forget()
            raise

    def _forget(self) -> None:
        self._tree = PrefixTree()
        self._roots: dict[tuple[object, ...], int] = {}
        self._prompts = PromptWriter(self._tree, self._hash)
        self._blocks = 0

    def _holds_last_line(self, file: IO[bytes]) -> bool:
        """It does not after the file was rotated, emptied or deleted, or a write was cut short."""
        file.seek(max(self._last_end - len(self._last_line), 0))
        return file.read(len(self._last_line)) == self._last_line

    def _fill_in(self, line: Line, prompt: PackedPrompt) -> None:
        cache = (line.model, line.scope, line.upstream, line.cache_key)
        if cache not in self._roots:
            self._roots[cache] = self._tree.add_root(block_tokens=0, joins_tool_runs=False)
        tip = self._tree.insert_blocks(self._roots[cache], prompt.blocks, 0)
        self._prompts.write(line, tip, prompt.markers, prompt.unpacked())
        self._blocks += len(line.blocks or ()) + 1


def _ends_a_line(file: IO[bytes]) -> bool:
    if not file.seek(0, os.SEEK_END):
        return True
    file.seek(-1, os.SEEK_END)
    return file.read(1) == b"\n"
