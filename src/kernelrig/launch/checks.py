"""Which values satisfy which kernel parameters.

Each check raises ArgumentError with the second half of a message. `naming_parameter` supplies the
first, such as "saxpy: parameter 'x' is const float*, ".
"""

import contextlib
import math
from collections.abc import Iterator

import numpy as np

from kernelrig.abi.dtypes import DType, dtype_of, kind_of, scalar_bytes
from kernelrig.abi.signature import POINTER_NBYTES, Parameter, Signature
from kernelrig.errors import ArgumentError
from kernelrig.memory.strides import Shape


def passed(signature: Signature) -> list[Parameter]:
    """The parameters that take an argument."""
    return [parameter for parameter in signature.parameters if parameter.kind != "local"]


def check_count(signature: Signature, count: int) -> None:
    if count != (expected := len(passed(signature))):
        has_local = expected < len(signature.parameters)
        hint = ": a __local pointer takes none, and gets its size from shared=" * has_local
        raise ArgumentError(f"{signature} takes {expected} arguments, got {count}{hint}")


@contextlib.contextmanager
def naming_parameter(signature: Signature, parameter: Parameter) -> Iterator[None]:
    """Begin a check's message with the kernel and the parameter."""
    try:
        yield
    except ArgumentError as error:
        name = parameter.name or signature.parameters.index(parameter) + 1
        raise ArgumentError(
            f"{signature.name}: parameter {name!r} is {parameter.spelling}, {error}"
        ) from None


def check_elements(parameter: Parameter, dtype: DType, shape: Shape, readonly: bool) -> None:
    """Check the type of an array that is passed as a pointer."""
    ctype = parameter.type
    if parameter.kind == "untyped" and ctype.nbytes == POINTER_NBYTES:
        return
    if parameter.kind != "pointer":
        raise ArgumentError("got an array")
    if readonly and not parameter.const:
        raise ArgumentError("got a read-only array: declare the pointer const, or pass a copy")
    is_struct = kind_of(dtype) == "struct"
    if ctype.kind == "scalar" or (ctype.kind == "vector" and not is_struct):
        if dtype.name not in ctype.dtypes:
            article = "an" if dtype.name[0] == "i" else "a"
            cure = ': in a plan, pass x.view("int8")' if ctype.spelling == "char" else ""
            raise ArgumentError(f"got {article} {dtype} array{cure}")
    elif ctype.nbytes not in (0, dtype.itemsize):
        # Frameworks have no struct types, so also accept rows of the struct's size, or uint8.
        is_row = shape[-1:] == (ctype.nbytes / dtype.itemsize,)
        is_raw = dtype == np.uint8 and math.prod(shape) % ctype.nbytes == 0
        if is_struct or not (is_row or is_raw):
            raise ArgumentError(
                f"whose elements have {ctype.nbytes} bytes, got elements of {dtype.itemsize}"
            )


def check_alignment(parameter: Parameter, alignment: int, base_alignment: int) -> None:
    if alignment < (needed := max(parameter.type.align, base_alignment)):
        whose = "this device's buffers" if needed == base_alignment else "it"
        raise ArgumentError(
            f"got an array aligned to {alignment} bytes, and {whose} must be aligned to {needed}"
        )


def value_dtype(parameter: Parameter) -> DType:
    """The type of the slot that holds the parameter."""
    if parameter.kind == "value" and parameter.type.kind == "scalar":
        return dtype_of(parameter.type.dtypes[0])
    return np.dtype(f"V{parameter.nbytes}")


def value_bytes(parameter: Parameter, value: object) -> bytes:
    """The bytes of an argument that is passed by value."""
    ctype = parameter.type
    if parameter.kind == "pointer":
        raise ArgumentError(f"got {type(value).__name__} {value!r:.40}")
    if ctype.kind == "scalar":
        return scalar_bytes(value, value_dtype(parameter))
    if not isinstance(value, np.generic | np.ndarray) or value.dtype.hasobject:
        advice = "pass a NumPy value of that size"
        if parameter.kind == "untyped":
            advice = "pass a typed NumPy scalar, or give the Source its signatures="
        raise ArgumentError(f"got {type(value).__name__} {value!r:.40}: {advice}")
    if ctype.dtypes and kind_of(value.dtype) != "struct" and value.dtype.name not in ctype.dtypes:
        raise ArgumentError(f"got {value.dtype} values")
    if value.nbytes != ctype.nbytes:
        raise ArgumentError(f"which has {ctype.nbytes} bytes, got a value of {value.nbytes}")
    return value.tobytes()
