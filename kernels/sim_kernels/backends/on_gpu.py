"""The operators other than attention on an NVIDIA GPU, through CuPy."""

from typing import Any

from sim_kernels.backends.base import Array, Backend, BackendError, Launch


class OnGpu(Backend):
    matmul_bytes = 2  # float16, which tensor cores run as fast as bfloat16

    def matmul(self, x: Array, weights: Array) -> Launch:
        left, right = (_cupy().asarray(array).astype("float16") for array in (x, weights))
        return lambda: left @ right.T

    def add(self, x: Array, y: Array) -> Launch:
        left, right = (_cupy().asarray(array).astype("float16") for array in (x, y))
        return lambda: left + right

    def device(self) -> str:
        name: bytes = _cupy().cuda.runtime.getDeviceProperties(_cupy().cuda.Device().id)["name"]
        return name.decode()

    def memory_bytes(self) -> int:
        return int(_cupy().cuda.Device().mem_info[1])


def _cupy() -> Any:
    try:
        import cupy
    except ImportError:
        raise BackendError("timing a GPU needs CuPy; install the cuda extra") from None
    return cupy
