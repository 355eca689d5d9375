"""A plan's operands against its kernels' signatures. It needs neither sizes nor a device."""

from collections.abc import Sequence

import numpy as np

from kernelrig.abi.dtypes import dtype_of, kind_of
from kernelrig.abi.signature import Binary, Parameter, Signature
from kernelrig.errors import ArgumentError, unknown
from kernelrig.launch import checks
from kernelrig.plan import model
from kernelrig.plan.model import Constant, Operand
from kernelrig.plan.terms import is_float_arithmetic, show

TENSOR_MAP_NBYTES = 128
_STREAM_POINTEE = "CUstream_st"


def signature_of(step: model.LaunchStep | model.CallStep, binaries: Sequence[Binary]) -> Signature:
    binary = binaries[step.binary]
    if isinstance(step, model.LaunchStep):
        what, name, signatures = "kernel", step.kernel, binary.kernels
    else:
        what, name = "host function", step.function
        signatures = binary.host.functions if binary.host else ()
    known = {signature.name: signature for signature in signatures}
    if name not in known:
        raise unknown(what, name, known)
    return known[name]


def numpy_value(constant: Constant) -> object:
    if constant.dtype is None:
        return np.void(constant.data)
    values = np.frombuffer(constant.data, dtype_of(constant.dtype))
    return values[0] if values.size == 1 else values


def check_step(step: model.Step, binaries: Sequence[Binary]) -> None:
    """Raise ArgumentError if no sizes could make `step` right."""
    for part in model.parts(step):
        if isinstance(part, model.Symbol):
            known = [variable.name for variable in binaries[part.binary].variables]
            if part.name not in known:
                raise unknown("symbol", part.name, known)
            _check_one_copy(binaries[part.binary], f"p.symbol({part.name!r})")
    if isinstance(step, model.LaunchStep):
        _check_one_copy(binaries[step.binary], f"p.launch({step.kernel!r})")
        if model.CallersStream() in step.args:
            raise ArgumentError(f"p.stream is for p.call: {step.kernel} is launched on it anyway")
    if isinstance(step, model.LaunchStep | model.CallStep):
        signature = signature_of(step, binaries)
        checks.check_count(signature, len(step.args))
        for parameter, operand in zip(checks.passed(signature), step.args, strict=True):
            with checks.naming_parameter(signature, parameter):
                _check_operand(parameter, operand)


def _check_one_copy(binary: Binary, use: str) -> None:
    if binary.host and binary.variables:
        raise ArgumentError(
            f"{use} and p.call would each have their own copy of the source's variable "
            f"{binary.variables[0].name!r}: do this step in a host function too"
        )


def _check_operand(parameter: Parameter, operand: Operand) -> None:
    is_stream = parameter.kind == "pointer" and parameter.type.spelling == _STREAM_POINTEE
    match operand:
        case model.CallersStream():
            if not is_stream and parameter.spelling != "void*":
                raise ArgumentError("got p.stream")
        case _ if is_stream and operand is not None:
            raise ArgumentError("which is a cudaStream_t: pass p.stream")
        case model.View(is_cast=True) if (parameter.kind, parameter.type.kind) == (
            "pointer",
            "struct",
        ):
            pass
        case model.View(dtype=dtype, shape=shape):
            sizes = tuple(size if isinstance(size, int) else 0 for size in shape)
            checks.check_elements(parameter, dtype_of(dtype), sizes, readonly=False)
        case None | model.Symbol():
            if parameter.kind != "pointer":
                raise ArgumentError("got a pointer")
        case model.Number(value=value) if is_float_arithmetic(value):
            if kind_of(checks.value_dtype(parameter)) != "float":
                raise ArgumentError(f"got the float `{show(value)}`")
        case model.Number(value=value):
            checks.value_bytes(parameter, value if isinstance(value, int | float) else 0)
        case model.ScalarArgument(name=name, dtype=dtype):
            if parameter.kind == "untyped":
                checks.value_bytes(parameter, np.zeros((), dtype_of(dtype)))
            elif parameter.kind != "value" or checks.value_dtype(parameter) != dtype_of(dtype):
                raise ArgumentError(f"got the {dtype} scalar {name!r}")
        case Constant():
            checks.value_bytes(parameter, numpy_value(operand))
        case model.TensorMap():
            checks.value_bytes(parameter, np.void(TENSOR_MAP_NBYTES))
        case model.StructValue(nbytes=nbytes):
            checks.value_bytes(parameter, np.void(nbytes))
