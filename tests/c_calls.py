"""Calling a generated C library through ctypes, with kernelrig's own arrays."""

import ctypes
import functools

import kernelrig as kr
from kernelrig.memory import dlpack
from kernelrig.ship.c_library.compiling import shared_library
from kernelrig.ship.c_library.rendering import render_library

OK, BAD_ARGUMENT, NO_VARIANT, DEVICE_ERROR = range(4)
_library_of = functools.cache(shared_library)


def tensor(array):
    where = array.device._backend.dlpack_device
    return dlpack.tensor_of(array._span.address, where, array.dtype, array.shape, array.strides)


def _converted(value):
    if isinstance(value, kr.DeviceArray):
        value = tensor(value)
    if isinstance(value, dlpack.DLTensor):
        return ctypes.byref(value)
    if isinstance(value, str):
        return value.encode()
    return ctypes.c_float(value) if isinstance(value, float) else value


class Op:
    """Arguments come in C's order. A float is a `float`, and an int an `int32_t`."""

    def __init__(self, path, name, prefix="ops"):
        library = ctypes.CDLL(str(path))
        self._call, self._measure, self._explain = (
            library[f"{prefix}_{name}{suffix}"] for suffix in ("", "_workspace_nbytes", "_explain")
        )
        self._last_error = library[f"{prefix}_last_error"]
        self._explain.restype = self._last_error.restype = ctypes.c_char_p

    def __call__(self, *args, workspace=None, stream=0):
        address, nbytes = (
            (0, 0) if workspace is None else (workspace._span.address, workspace.nbytes)
        )
        further = ctypes.c_void_p(address), ctypes.c_size_t(nbytes), ctypes.c_void_p(stream)
        return self._call(*map(_converted, args), *further)

    def workspace_nbytes(self, *args):
        nbytes = ctypes.c_size_t()
        return None if self._measure(*map(_converted, args), ctypes.byref(nbytes)) else nbytes.value

    def explain(self, *args):
        return self._explain(*map(_converted, args)).decode()

    def last_error(self):
        return self._last_error().decode()


def compiled(contents, folder):
    """A bundle's first op."""
    path = folder / "libops.so"
    path.write_bytes(_library_of(render_library("ops", contents)[0], path.name))
    return Op(path, contents.ops[0].interface.name)
