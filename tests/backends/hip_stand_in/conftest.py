"""The cases here run in a process of their own, which test_hip.py starts."""

import ast
import ctypes
import gc

import pytest

import kernelrig as kr
from kernelrig.backends import rocm


class Runtime:
    """The tests' view of the stand-in."""

    def __init__(self):
        self.library = rocm.library("amdhip64")
        self.library.stand_in_take_records.restype = ctypes.c_char_p

    def take(self, *calls):
        """The records since the last time: all, or those whose call starts with one of `calls`."""
        lines = self.library.stand_in_take_records().decode().splitlines()
        return [r for r in map(ast.literal_eval, lines) if r["call"].startswith(calls or "")]

    def launches(self):
        return self.take("hipModuleLaunchKernel")

    def fail_once(self, call, status):
        self.library.stand_in_fail_once(call.encode(), status)

    def current_device(self):
        device = ctypes.c_int()
        self.library.hipGetDevice(ctypes.byref(device))
        return device.value


@pytest.fixture
def runtime():
    """Collections are held off, so that no earlier test's frees turn up in the records."""
    stand_in = Runtime()
    stand_in.take()
    gc.disable()
    yield stand_in
    gc.enable()


@pytest.fixture(scope="session")
def dev():
    return kr.device("hip:0")
