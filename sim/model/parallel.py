"""How one replica of a model is spread over GPUs."""

from typing import NamedTuple


class Parallel(NamedTuple):
    """A replica has `data` attention ranks of `tensor` GPUs each, which may span nodes.

    Each rank runs attention for its own requests, and has its own KV cache. The routed experts are shared by all
    ranks: they are dealt out in `expert` sets, and each expert is split over the GPUs that hold its set.
    """

    tensor: int = 1
    data: int = 1
    expert: int = 1

    @property
    def gpus(self) -> int:
        return self.tensor * self.data


ONE_GPU = Parallel()
