"""What an edit remembers of earlier requests, in bounded memory."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")

MOST_BYTES = 64 << 20
_ENTRY_BYTES = 300


class Memory(Generic[Key, Value]):
    """What has gone unused for longest is forgotten first."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Key, tuple[Value, int]] = OrderedDict()
        self._bytes = 0

    def get(self, key: Key) -> Value | None:
        if (entry := self._entries.get(key)) is None:
            return None
        self._entries.move_to_end(key)
        return entry[0]

    def put(self, key: Key, value: Value, size: int = 0) -> None:
        """`size` is about the bytes that the value keeps alive."""
        if replaced := self._entries.pop(key, None):
            self._bytes -= replaced[1]
        self._entries[key] = (value, size + _ENTRY_BYTES)
        self._bytes += size + _ENTRY_BYTES
        while self._bytes > MOST_BYTES:
            self._bytes -= self._entries.popitem(last=False)[1][1]
