"""One module per back end. A new one is one file and one line here."""

import functools
import importlib

from sim_kernels.backends.base import Backend, BackendError

# Each is imported on first use, since most need a library that is slow to load or optional.
BACKENDS = {
    "cpp": ("cpp.Cpp", "prefixsim again"),
    "numba": ("numba.Numba", "numba"),
    "cupy": ("cupy.Cupy", "the cuda extra"),
    "numba-cuda": ("numba_cuda.NumbaCuda", "the cuda extra"),
    "torch": ("torch.Torch", "torch"),
}


@functools.cache
def load_backend(name: str) -> Backend:
    """Raises BackendError."""
    if name not in BACKENDS:
        raise BackendError(f"no back end is called {name!r}; expected one of {', '.join(BACKENDS)}")
    where, package = BACKENDS[name]
    module, kind = where.split(".")
    try:
        backend: Backend = getattr(importlib.import_module(f"{__name__}.{module}"), kind)()
    except ImportError as error:
        raise BackendError(f"the {name} back end cannot load ({error}); install {package}") from None
    return backend


def best_backend() -> str:
    """The fastest of our own kernels that runs here."""
    try:
        load_backend("cupy")
    except BackendError:
        return "cpp"
    return "cupy"
