"""The C++ kernel in kernels/csrc, on the widest instruction set that the processor has."""

from sim_kernels import _cpu
from sim_kernels.backends.base import Array, Backend, Launch, cores


class Cpp(Backend):
    def attention(self, q: Array, k: Array, v: Array) -> Launch:
        path, threads = _cpu.paths()[0], cores()
        return lambda: _cpu.attend(q, k, v, path, threads)

    def device(self) -> str:
        return f"{super().device()}, {_cpu.paths()[0]}"
