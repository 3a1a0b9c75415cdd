"""Builds the C++ extension. Everything else is in pyproject.toml."""

from glob import glob

from pybind11.setup_helpers import Pybind11Extension
from setuptools import setup

setup(
    ext_modules=[
        Pybind11Extension("sim._core", ["csrc/bindings.cpp"], depends=sorted(glob("csrc/*.h")), cxx_std=17),
    ]
)
