import numpy as np
from numpy.typing import NDArray

def attend(
    q: NDArray[np.float32], k: NDArray[np.float32], v: NDArray[np.float32], path: str, threads: int, /
) -> NDArray[np.float32]: ...
def paths() -> list[str]:
    """The instruction sets that this processor can run, fastest first."""
