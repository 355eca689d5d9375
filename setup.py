"""Builds the compiled launch path. Everything else is in pyproject.toml."""

from Cython.Build import cythonize
from setuptools import Extension, setup

fast = Extension(
    "kernelrig.launch._fast", ["src/kernelrig/launch/_fast.pyx"], extra_compile_args=["-O2", "-g0"]
)
setup(ext_modules=cythonize([fast], build_dir="build"))
