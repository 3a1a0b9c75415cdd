"""Names the packages and builds their C++ extensions. Everything else is in pyproject.toml."""

from glob import glob

from pybind11.setup_helpers import Pybind11Extension
from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["sim", "sim.*"]), "sim_kernels", "sim_kernels.backends"],
    package_dir={"sim": "sim", "sim_kernels": "kernels/sim_kernels"},
    ext_modules=[
        Pybind11Extension(
            "sim._core",
            ["csrc/bindings/module.cpp"],
            include_dirs=["csrc"],
            depends=sorted(glob("csrc/**/*.h", recursive=True)),
            cxx_std=17,
        ),
        Pybind11Extension(
            "sim_kernels._cpu",
            ["kernels/csrc/bindings.cpp"],
            depends=sorted(glob("kernels/csrc/*.h")),
            cxx_std=17,
            extra_compile_args=["-O3", "-ffp-contract=fast", "-pthread"],
            extra_link_args=["-pthread"],
        ),
    ],
)
