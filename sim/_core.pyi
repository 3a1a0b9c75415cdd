"""The C++ data structures. A node is an opaque integer that names one prefix in one tree."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

NODE: np.dtype[np.void]
BLOCK: np.dtype[np.void]
RULES: np.dtype[np.void]
MARKER: np.dtype[np.void]
REQUEST: np.dtype[np.void]
ATTENTION_KERNEL: np.dtype[np.void]
ATTENTION_LAYERS: np.dtype[np.void]
CAUSES: tuple[str, ...]

class PrefixTree:
    def add_root(self, block_tokens: int, joins_tool_runs: bool) -> int:
        """Start an empty prompt, for hashes of `block_tokens` each, or for content blocks if that is 0."""
    def insert_blocks(self, parent: int, blocks: bytes, time_us: int, /) -> int:
        """Extend a prefix by packed BLOCK records, and return the new tip."""
    def insert_hashes(self, parent: int, ids: list[int], /) -> int: ...
    def fix_sizes(self, tips: ArrayLike, totals: ArrayLike, /) -> NDArray[np.int64]:
        """Size each prompt's unsized blocks to fit its total (-1: as stated), and return its end offset."""
    def find_turns(self, tips: ArrayLike, prompt_tokens: ArrayLike, sessions: ArrayLike, /) -> NDArray[np.int32]:
        """For requests in order of arrival, the index of the one that each continues, or -1."""
    def blocks(self, tip: int, /) -> NDArray[np.void]:
        """A prompt as BLOCK records, with their fixed sizes."""
    def nodes(self, tip: int, /) -> NDArray[np.int64]:
        """The node that ends each block of a prompt."""
    def block_tokens(self, node: int, /) -> int: ...
    @property
    def restated(self) -> bool:
        """Whether some block was inserted with two different sizes."""
    def __len__(self) -> int:
        """The number of strands."""

class HashLines:
    def parse(self, text: bytes, start: int, line: int, max_tokens: int, /) -> tuple[int, int]:
        """Take Mooncake lines while they are plain. Returns the offset reached, and how many it took."""
    def append(self, timestamp: float, input_length: int, output_length: int, ids: list[int], line: int, /) -> None: ...
    def lines(self) -> NDArray[np.void]: ...
    def move_into(self, tree: PrefixTree, root: int, /) -> NDArray[np.int64]:
        """Insert every prompt, empty the batch, and return the tips."""
    def __len__(self) -> int:
        """Lines and hashes together."""

class HostedCache:
    def __init__(
        self,
        tree: PrefixTree,
        rules: NDArray[np.void],
        requests: NDArray[np.void],
        markers: NDArray[np.void],
        capacity_tokens: int,
        /,
    ) -> None: ...
    def admit(self, now_us: int, /) -> int:
        """Serve the next request, and return the tokens that it read."""
    def publish(self, request: int, /) -> None:
        """Make what a request wrote readable."""
    @property
    def outcomes(self) -> NDArray[np.void]: ...

class StepModel:
    def __init__(
        self, kernel: NDArray[np.void], layers: NDArray[np.void], by_tokens: ArrayLike, by_sequences: ArrayLike, /
    ) -> None: ...
    def seconds(self, cached: ArrayLike, new: ArrayLike, sequences: ArrayLike, /) -> NDArray[np.float64]:
        """The time of a step in which each of `sequences` has these tokens. Arguments broadcast."""

def estimate_tokens(text: bytes, /) -> float: ...
def json_extent(text: str | bytes, start: int, /) -> tuple[int, int]:
    """The byte offset past the object or array at `start` (-1 if it is unfinished), and its nesting depth."""
