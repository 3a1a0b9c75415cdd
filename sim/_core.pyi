"""The C++ data structures. A node is an opaque integer that names one prefix in one tree."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

NODE: np.dtype[np.void]
BLOCK: np.dtype[np.void]
RULES: np.dtype[np.void]
MARKER: np.dtype[np.void]
REQUEST: np.dtype[np.void]
SENT: np.dtype[np.void]
CHANGE: np.dtype[np.void]
REQUEST_LENGTHS: np.dtype[np.void]
CAUSES: tuple[str, ...]
POLICIES: tuple[str, ...]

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
    def find_changes(self, sent: NDArray[np.void], /) -> NDArray[np.void]:
        """From SENT records in order of arrival, the CHANGE of each request that differs from its predecessor."""
    def next_through(self, tips: ArrayLike, nodes: ArrayLike, /) -> NDArray[np.int32]:
        """For each request, the first later one whose prompt passes through its node, or -1."""
    # These take one node or many. The first three give a depth, as csrc/tree/places.h says.
    def nth_block(self, tips: ArrayLike, n: ArrayLike, /) -> Any: ...
    def end_of_tier(self, tips: ArrayLike, tier: ArrayLike, /) -> Any: ...
    def before_reply(self, tips: ArrayLike, n: ArrayLike, /) -> Any: ...
    def ancestor(self, tips: ArrayLike, depths: ArrayLike, /) -> Any: ...
    def end(self, nodes: ArrayLike, /) -> Any:
        """Tokens from the start of the prompt."""
    def blocks(self, tip: int, /) -> NDArray[np.void]:
        """A prompt as BLOCK records, with their fixed sizes."""
    def nodes(self, tip: int, /) -> NDArray[np.int64]:
        """The node that ends each block of a prompt."""
    def block_tokens(self, nodes: ArrayLike, /) -> Any:
        """Of one node or many; 0 for content blocks."""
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
        changes: NDArray[np.void],
        capacity_tokens: int,
        /,
    ) -> None: ...
    def admit(self, request: int, now_us: int, /) -> int:
        """Serve a request, and return the tokens that it read."""
    def racing(self, request: int, now_us: int, /) -> int:
        """The request whose write this one would race, or -1."""
    def publish(self, request: int, /) -> None:
        """Make what a request wrote readable."""
    @property
    def outcomes(self) -> NDArray[np.void]: ...

# A class that is declared as a dataclass here has only a dataclass's constructor and attributes.
@dataclass(frozen=True, kw_only=True)
class AttentionKernel:
    """The figures of `Attention` in sim/latency/profile.py."""

    launch_s: float
    flops_per_s: float
    tile_tokens: float
    slots: float
    setup_keys: float
    masked_share: float
    prefix_slowdown: float
    refetches: float
    decode_launch_s: float
    decode_head_s: float
    bytes_per_s: float

@dataclass(frozen=True, kw_only=True)
class AttentionLayers:
    """Layers whose attention has one shape. csrc/latency/step_model.h explains each field."""

    count: float
    heads: float
    window: float
    flops_per_pair: float
    decode_flops_per_pair: float
    flops_per_key: float
    bytes_per_key: float

class StepModel:
    def __init__(
        self, *, kernel: AttentionKernel, layers: list[AttentionLayers], by_tokens: ArrayLike, by_sequences: ArrayLike
    ) -> None:
        """The two tables give the seconds of all but attention, by a step's tokens and by its sequences."""
    def seconds(self, cached: ArrayLike, new: ArrayLike, sequences: ArrayLike) -> NDArray[np.float64]:
        """The time of a step in which each of `sequences` has these tokens. Arguments broadcast."""

class Paths:
    """Each request as runs of pages. Request i has runs[first[i] : first[i + 1]]."""

    def __init__(self, runs: NDArray[np.void], first: ArrayLike, strands: int, /) -> None: ...
    @staticmethod
    def in_tree(tree: PrefixTree, tips: ArrayLike, page_tokens: int, known: ArrayLike, pages: ArrayLike, /) -> Paths:
        """Up to `known` pages of each prompt, then pages of its own up to `pages`."""
    @property
    def runs(self) -> NDArray[np.void]: ...
    @property
    def first(self) -> NDArray[np.int64]: ...
    @property
    def strands(self) -> int: ...
    def reuses(self) -> NDArray[np.void]:
        """`Reuse` in csrc/curve/reuses.h, in order of request."""
    def hit_pages(self, policy: str, capacity_pages: int, /) -> NDArray[np.int32]: ...

class Reuses:
    def __init__(
        self, paths: Paths, times_us: ArrayLike, prompt_tokens: ArrayLike, page_tokens: int, first_counted: int, /
    ) -> None: ...
    @property
    def all(self) -> NDArray[np.void]: ...
    def ramps(self) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
        """The LRU sizes at which each reuse begins and ends. Then the end and shortfall of the short ones."""
    def at_ttls(self, ascending_us: list[int], /) -> NDArray[np.void]: ...
    def peak_pages(self, ttl_us: int, /) -> int: ...

@dataclass(frozen=True, kw_only=True)
class EngineConfig:
    """The settings that every replica has. csrc/fleet/records.h explains each field."""

    page_tokens: int
    batch_tokens: int
    max_sequences: int
    max_stretch: int
    capacity_pages: int
    window_pages: int
    ttl_ns: int
    host_pages: int
    host_page_s: float
    shares_host: bool
    hits_when_scheduled: bool
    mixes_prefill: bool
    retracts_shortest: bool
    whole_leaves: bool
    refreshes_waiting: bool
    @property
    def max_sequence_tokens(self) -> int:
        """The most tokens that a request with a replica to itself can have KV for."""

class ReplicaStates:
    """What a router can know as one request arrives. Each list has an item for each replica."""

    gpu_hit_tokens: list[int]
    host_hit_tokens: list[int]  # beyond those on the GPU
    backlog_tokens: list[int]  # still to be prefilled
    in_use_tokens: list[int]  # held by running requests

class Occupancy:
    """Memory and queues at one instant, summed over the replicas."""

    in_use_tokens: int
    cached_tokens: int
    waiting: int
    running: int

class Fleet:
    def __init__(
        self,
        *,
        paths: Paths,
        lengths: NDArray[np.void],
        config: EngineConfig,
        steps: StepModel,
        eviction_policy: str,
        replicas: int,
    ) -> None:
        """`lengths` has a REQUEST_LENGTHS record for each path."""
    def advance(self, until_ns: int, /) -> int:
        """Step the replicas, stopping early if an awaited request ends. Returns the time reached."""
    def await_end(self, request: int, /) -> bool:
        """Have `advance` stop when this request ends. Returns False if it has ended already."""
    def ended(self) -> list[int]:
        """The awaited requests that ended in the last `advance`."""
    def send(self, request: int, replica: int, now_ns: int, /) -> None: ...
    def loads(self) -> list[int]:
        """Each replica's waiting and running requests."""
    def replica_states(self, request: int, now_ns: int, /) -> ReplicaStates: ...
    def occupancy(self, now_ns: int, /) -> Occupancy: ...
    def busy_ns(self) -> list[int]:
        """How long each replica has spent in steps."""
    def peak_tokens(self) -> int:
        """The most that was ever in use on one replica."""
    @property
    def served(self) -> NDArray[np.void]:
        """For each request, `Served` in csrc/fleet/records.h."""

def estimate_tokens(text: bytes, /) -> float: ...
def sketch(text: bytes, /) -> int:
    """See csrc/tree/sketch.h."""

def json_extent(text: str | bytes, start: int, /) -> tuple[int, int]:
    """The byte offset past the object or array at `start` (-1 if it is unfinished), and its nesting depth."""
