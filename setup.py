"""Builds the compiled launch path. Everything else is in pyproject.toml."""

from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

launch = Path("src/kernelrig/launch")
fast = Extension(
    "kernelrig.launch._fast",
    [str(launch / "_fast.pyx")],
    include_dirs=[str(launch)],
    depends=sorted(map(str, launch.glob("runtime/*"))),
    libraries=["m"],
    # Without fused multiply-adds, every machine finds the same distances between sizes.
    extra_compile_args=["-O2", "-g0", "-ffp-contract=off"],
)
setup(ext_modules=cythonize([fast], build_dir="build"))
