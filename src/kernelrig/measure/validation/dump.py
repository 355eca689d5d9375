"""Saving the arrays of a failure, for `--dump`."""

import io
from pathlib import Path
from typing import Any

import numpy as np

from kernelrig import _files
from kernelrig.abi.dtypes import HostArray, kind_of
from kernelrig.errors import Error
from kernelrig.measure.validation.verdict import Mismatch


def save(mismatch: Mismatch, path: Path) -> None:
    """An `.npz` of each input `x`, and each output's `got_y`, `expected_y` and any `masked_y`."""
    fixture = mismatch.fixture
    arrays = {name: fixture.input(name).numpy() for name in fixture.originals}
    for name, got in mismatch.outputs.items():
        expected = fixture.expected_on_host(name)
        arrays |= {f"got_{name}": got, f"expected_{name}": expected.data}
        if np.any(expected.mask):
            arrays[f"masked_{name}"] = np.ma.getmaskarray(expected)
    portable: dict[str, Any] = {name: _portable(array) for name, array in arrays.items()}
    np.savez(data := io.BytesIO(), **portable)
    try:
        _files.write_atomically(path, data.getvalue())
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None


def _portable(array: HostArray) -> HostArray:
    """NumPy's files have no bfloat16, fp8 or int4, so those are widened."""
    if array.dtype.isbuiltin == 1:
        return array
    return array.astype(np.float32 if kind_of(array.dtype) == "float" else np.int16)
