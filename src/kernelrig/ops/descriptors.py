"""What a plan passes by value, with addresses inside: tensor maps and structs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from kernelrig.abi.dtypes import DType, kind_of, scalar_bytes
from kernelrig.errors import ArgumentError, unknown
from kernelrig.ops.views import PlanArray
from kernelrig.plan import model
from kernelrig.plan.operands import TENSOR_MAP_NBYTES
from kernelrig.plan.symbolic import Expr, Size

_OperandOf: TypeAlias = Callable[[object], model.Operand]
MAX_BOX = 256  # of TMA. Triton splits a larger block into several transfers


def tensor_map_guards(array: PlanArray, box: Sequence[Size], swizzle: int) -> list[Expr | bool]:
    """What TMA needs of `array`. Raises ArgumentError for what no array could satisfy."""
    if (itemsize := array.dtype.itemsize) not in (1, 2, 4, 8):
        raise ArgumentError(f"a tensor map's elements have 1, 2, 4 or 8 bytes, got {array}")
    has_rank = 1 <= len(box) == array.ndim <= model.MAX_TENSOR_MAP_RANK
    if not has_rank or not all(isinstance(size, Expr) or size >= 1 for size in box):
        raise ArgumentError(f"box= has a size for each of up to 5 axes of {array}, got {box}")
    if isinstance(row_nbytes := box[-1] * itemsize, Expr):
        raise ArgumentError(f"the last size of box= must be a plain number, got `{box[-1]}`")
    if swizzle not in (0, 32, 64, 128) or row_nbytes % 16 or row_nbytes > (swizzle or row_nbytes):
        raise ArgumentError(
            "swizzle= is 0, 32, 64 or 128, and a box's row is a multiple of 16 bytes that fits "
            f"in it: got swizzle={swizzle} and {row_nbytes} bytes"
        )
    *outer, (columns, step) = zip(array.shape, array.strides, strict=True)
    guards = [array.aligned(16), columns > 0, (step == 1) | (columns == 1)]
    for size, stride in outer:
        guards += [size > 0, (size == 1) | (stride > 0) & (stride * itemsize % 16 == 0)]
    return guards + [(size >= 1) & (size <= MAX_BOX) for size in box if isinstance(size, Expr)]


def struct_value(
    layout: DType, members: Mapping[str, object], operand_of: _OperandOf
) -> model.StructValue:
    fields: Mapping[str, Any] = layout.fields or {}
    for name in members:
        if name not in fields:
            raise unknown("field", name, fields)
    if missing := [name for name in fields if name not in members]:
        raise ArgumentError(f"p.struct needs a value for {', '.join(missing)}")
    placed = (_field(n, fields[n][0], fields[n][1], members[n], operand_of) for n in fields)
    return model.StructValue(layout.itemsize, tuple(placed))


def _field(
    name: str, dtype: DType, offset: int, value: object, operand_of: _OperandOf
) -> model.Field:
    operand = operand_of(value) if isinstance(value, Expr | PlanArray | model.TensorMap) else None
    match operand:
        case model.View() if dtype.name in ("uint64", "int64"):
            return model.Field(name, offset, None, operand)
        case None if value is None and dtype.name in ("uint64", "int64"):
            value = 0  # a null pointer, as for an absent array
        case model.TensorMap() if dtype.itemsize == TENSOR_MAP_NBYTES:
            return model.Field(name, offset, None, operand)
        case model.ScalarArgument() if operand.dtype == dtype.name:
            return model.Field(name, offset, None, operand)
        case model.Number() if kind_of(dtype) != "struct":
            return model.Field(name, offset, dtype.name, operand)
    try:
        return model.Field(name, offset, None, model.Constant(None, scalar_bytes(value, dtype)))
    except ArgumentError as error:
        raise ArgumentError(f"the field {name!r} is {dtype}, {error}") from None
