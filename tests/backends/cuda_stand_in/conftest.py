"""The cases here run in a process of their own, which test_cuda.py starts."""

import ast
import contextlib
import ctypes

import pytest

import kernelrig as kr


class Driver:
    """The tests' view of the stand-in."""

    def __init__(self):
        self.library = ctypes.CDLL("libcuda.so.1")
        self.library.stand_in_take_records.restype = ctypes.c_char_p

    def take(self):
        """The records since the last time."""
        return [*map(ast.literal_eval, self.library.stand_in_take_records().decode().splitlines())]

    def steps(self):
        return [record for record in self.take() if record["call"] != "cuModuleLoadData"]

    @contextlib.contextmanager
    def version(self, number):
        self.library.stand_in_set_version(number)
        try:
            yield
        finally:
            self.library.stand_in_set_version(13000)

    def current_context(self):
        context = ctypes.c_void_p()
        self.library.cuCtxGetCurrent(ctypes.byref(context))
        return context.value


@pytest.fixture(scope="session")
def driver():
    return Driver()


@pytest.fixture(scope="session")
def dev():
    return kr.device("cuda:0")
