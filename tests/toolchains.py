"""Skipping a test, with the reason, where a GPU compiler is not installed."""

import pytest

import kernelrig as kr
from kernelrig.abi import targets
from kernelrig.compilers import registry


def require(*archs):
    for arch in archs:
        try:
            registry.named(registry.default_name(targets.backend_of(arch))).version(arch)
        except kr.Error as error:
            pytest.skip(f"no compiler for {arch}: {error}")


def require_compiler(name):
    try:
        registry.named(name).version("sm_90")
    except kr.Error as error:
        pytest.skip(str(error))
