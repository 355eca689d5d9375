"""A plan's operands against its kernels' signatures. It needs neither sizes nor a device."""

from collections.abc import Sequence

import numpy as np

from kernelrig.abi.dtypes import dtype_of
from kernelrig.abi.signature import Binary, Parameter, Signature
from kernelrig.errors import ArgumentError, unknown
from kernelrig.launch import checks
from kernelrig.plan import model
from kernelrig.plan.model import Constant, Operand

TENSOR_MAP_NBYTES = 128


def signature_of(step: model.LaunchStep, binaries: Sequence[Binary]) -> Signature:
    known = {signature.name: signature for signature in binaries[step.binary].kernels}
    if step.kernel not in known:
        raise unknown("kernel", step.kernel, known)
    return known[step.kernel]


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
    if isinstance(step, model.LaunchStep):
        signature = signature_of(step, binaries)
        checks.check_count(signature, len(step.args))
        for parameter, operand in zip(checks.passed(signature), step.args, strict=True):
            with checks.naming_parameter(signature, parameter):
                _check_operand(parameter, operand)


def _check_operand(parameter: Parameter, operand: Operand) -> None:
    match operand:
        case model.View(dtype=dtype, shape=shape):
            sizes = tuple(size if isinstance(size, int) else 0 for size in shape)
            checks.check_elements(parameter, dtype_of(dtype), sizes, readonly=False)
        case None | model.Symbol():
            if parameter.kind != "pointer":
                raise ArgumentError("got a pointer")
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
