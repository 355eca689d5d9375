"""`Executable.packed` as code: a plan's steps for any call, as a `kr_plan`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import ml_dtypes

from kernelrig.abi.dtypes import DType, dtype_of, kind_of, limits, scalar_bytes
from kernelrig.abi.signature import POINTER_NBYTES, Binary, Parameter, Signature
from kernelrig.errors import ArgumentError
from kernelrig.launch import checks
from kernelrig.memory.array import shortest_pattern
from kernelrig.plan import formulas, model, operands
from kernelrig.plan.lowering.binding import Binding
from kernelrig.plan.lowering.encoding import Item, encode
from kernelrig.plan.lowering.expressions import Expression, Opcode, apply, every, lift
from kernelrig.plan.lowering.views import Views
from kernelrig.plan.terms import Term, show

_LAUNCH, _CALL, _FILL, _COPY = range(4)  # `kr_action`
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # the least that rounds to infinity

# CUtensorMapDataType. Any other type is copied as unsigned integers of its size.
_TENSOR_MAP_TYPES = {
    "uint8": 0, "uint16": 1, "uint32": 2, "int32": 3, "uint64": 4, "int64": 5, "float16": 6,
    "float32": 7, "float64": 8, "bfloat16": 9,
}  # fmt: skip
_SWIZZLES = (0, 32, 64, 128)  # in the order of CUtensorMapSwizzle


class _Step(NamedTuple):
    """A `kr_step`."""

    action: int
    binary: int = 0
    symbol: str = ""
    packed: bytes = b""
    numbers: Item = b""
    pointers: Item = b""
    tensor_maps: Item = b""
    streams: Item = b""
    parameters: Item = b""
    geometry: Item = (0,) * 10
    has_cluster: bool = False
    is_cooperative: bool = False
    is_pdl: bool = False
    most_shared_nbytes: int = 0
    local_buffers: int = 0
    target: Item = (0, 0, 0)
    source: Item = (0, 0, 0)
    pattern: bytes = b""


@dataclass(frozen=True)
class LoweredPlan:
    table: bytes
    register_count: int
    variables: tuple[model.Symbol, ...]


def lower_plan(binding: Binding, plan: model.Plan, binaries: Sequence[Binary]) -> LoweredPlan:
    """Its steps must have passed `operands.check_step`. Its guards are part of the op's table."""
    views = Views(binding, plan)
    steps: list[Item] = [_step(views, binding, step, binaries) for step in plan.steps]
    code = views.scope.code
    variables: list[Item] = [
        (
            *map(code.register, (memory.offset, memory.nbytes)),
            symbol.binary,
            next(v.symbol for v in binaries[symbol.binary].variables if v.name == symbol.name),
        )
        for symbol, memory in views.variables.items()
    ]
    codes = views.sizing.code.table(), code.table()
    table = encode((code.register_count, *codes, views.scratch_table, variables, steps))
    return LoweredPlan(table, code.register_count, tuple(views.variables))


def most_shared_nbytes(step: model.LaunchStep) -> int:
    """The dynamic shared memory that a kernel must be allowed. -1 stands for all that there is."""
    return step.shared if isinstance(step.shared, int) else -1


def _step(views: Views, binding: Binding, step: model.Step, binaries: Sequence[Binary]) -> _Step:
    views.when = lift(1)
    if isinstance(step, model.FillStep):
        target = views.table(views.contiguous(step.target, "fill"))
        return _Step(_FILL, target=target, pattern=shortest_pattern(step.element))
    if isinstance(step, model.CopyStep):
        target, source = map(views.table, views.common_part(step.target, step.source))
        return _Step(_COPY, target=target, source=source)
    signature = operands.signature_of(step, binaries)
    if isinstance(step, model.CallStep):
        return _Arguments(views, binding, signature).of(_CALL, step)
    evaluate, register = views.scope.evaluate, views.scope.code.register
    shapes = [(*terms, 1, 1, 1)[:3] for terms in (step.grid, step.block, step.cluster or ())]
    geometry = [*(register(evaluate(t)) for shape in shapes for t in shape)]
    views.when = every(evaluate(term) > 0 for term in step.grid)
    launch = _Arguments(views, binding, signature).of(_LAUNCH, step)
    return launch._replace(
        geometry=(*geometry, register(evaluate(step.shared))),
        has_cluster=bool(step.cluster),
        is_cooperative=step.cooperative,
        is_pdl=step.pdl,
        most_shared_nbytes=most_shared_nbytes(step),
        local_buffers=len(signature.parameters) - len(checks.passed(signature)),
    )


def _tensor_map_type(dtype: DType) -> int:
    return _TENSOR_MAP_TYPES[
        dtype.name if dtype.name in _TENSOR_MAP_TYPES else f"uint{8 * dtype.itemsize}"
    ]


class _Arguments:
    """The packed arguments of one step: the bytes that never change, and where the others go."""

    def __init__(self, views: Views, binding: Binding, signature: Signature) -> None:
        self._views, self._interface, self._signature = views, binding.interface, signature
        self._packed = bytearray(
            max((p.offset + p.nbytes for p in signature.parameters), default=0)
        )
        self._numbers: list[Item] = []
        self._pointers: list[Item] = []
        self._tensor_maps: list[Item] = []
        self._streams: list[Item] = []

    def of(self, action: int, step: model.LaunchStep | model.CallStep) -> _Step:
        signature = self._signature
        for parameter, operand in zip(checks.passed(signature), step.args, strict=True):
            try:
                with checks.naming_parameter(signature, parameter):
                    self._argument(parameter, operand)
            except ArgumentError as error:
                self._views.require(lift(0), str(error))
        varying = self._numbers, self._pointers, self._tensor_maps, self._streams
        offsets: list[Item] = [parameter.offset for parameter in signature.parameters]
        return _Step(action, step.binary, signature.symbol, bytes(self._packed), *varying, offsets)

    def _place(self, at: int, nbytes: int = POINTER_NBYTES) -> int:
        """The runtime writes there unchecked, so a damaged bundle must stop here."""
        if not 0 <= at <= len(self._packed) - nbytes:
            raise ArgumentError(f"but {nbytes} bytes at {at} are outside the arguments")
        return at

    def _write(self, at: int, data: bytes) -> None:
        self._packed[self._place(at, len(data)) : at + len(data)] = data

    def _argument(self, parameter: Parameter, operand: model.Operand) -> None:
        at, name = parameter.offset, self._signature.name
        match operand:
            case model.View() | model.Symbol():
                memory, alignment = self._views.range_of(operand), parameter.type.align
                reason = f"{name} needs {operand.name} to be aligned to {alignment} bytes"
                self._views.require_aligned(memory, alignment, reason)
                self._pointers.append((self._place(at), self._views.table(memory)))
            case model.Number(value) if isinstance(value, int | float):
                self._write(at, checks.value_bytes(parameter, value))
            case model.Constant():
                self._write(at, checks.value_bytes(parameter, operands.numpy_value(operand)))
            case model.StructValue(fields=fields):
                for field in fields:
                    dtype = None if field.dtype is None else dtype_of(field.dtype)
                    self._member(at + field.offset, field.value, dtype)
            case _:
                self._member(at, operand, checks.value_dtype(parameter))

    def _member(self, at: int, operand: model.Operand, dtype: DType | None) -> None:
        """A struct's field; or an argument for which its parameter makes no difference."""
        views = self._views
        match operand:
            case model.View():
                self._pointers.append((self._place(at), views.table(views.range_of(operand))))
            case model.Number(value) if dtype is not None:
                self._number(at, value, dtype)
            case model.Constant(data=data):
                self._write(at, data)
            case model.ScalarArgument(name):
                scalar = views.scope.scalars[name]
                self._computed(at, scalar.dtype, scalar.bits)
            case model.CallersStream():
                self._streams.append(self._place(at))
            case model.TensorMap(view, swizzle=swizzle):
                memory = views.range_of(view)
                kinds = _tensor_map_type(dtype_of(view.dtype)), _SWIZZLES.index(swizzle)
                axes = views.tensor_map_axes(operand, memory)
                at = self._place(at, operands.TENSOR_MAP_NBYTES)
                self._tensor_maps.append((at, views.table(memory), *kinds, axes))

    def _number(self, at: int, term: Term, dtype: DType) -> None:
        if isinstance(term, int | float):
            self._write(at, scalar_bytes(term, dtype))
            return
        if formulas.reads_scalar(term, self._interface):
            formulas.check_types(term, dtype, self._interface)
        if kind_of(dtype) == "complex":
            dtype = ml_dtypes.finfo(dtype).dtype  # the imaginary part stays 0
        reason = f"{self._signature.name} takes {show(term)} as {dtype}, which cannot hold it"
        convert = self._float if kind_of(dtype) == "float" else self._integer
        self._computed(at, dtype, convert(term, dtype, reason))

    def _computed(self, at: int, dtype: DType, value: Expression) -> None:
        register = self._views.scope.code.register(value)
        self._numbers.append((self._place(at, dtype.itemsize), dtype.itemsize, register))

    def _integer(self, term: Term, dtype: DType, reason: str) -> Expression:
        views = self._views
        value, (low, high) = views.scope.evaluate(term, views.when), limits(dtype)
        if value.is_real:
            raise ArgumentError(f"got the float `{show(term)}`")
        views.require(value <= min(int(high), 2**63 - 1), reason)
        if low > -(2**63) and term not in self._interface.sizes:
            views.require(value >= int(low), reason)
        return value

    def _float(self, term: Term, dtype: DType, reason: str) -> Expression:
        views = self._views
        value = views.scope.real(term, views.when)
        if dtype.name == "float64":
            return value
        if dtype.name == "float32":
            if not formulas.reads_scalar(term, self._interface):  # which may give infinity
                is_finite = apply("f*", value, 0.0).equals(0.0)
                fits = (value < _FLOAT32_OVERFLOW) & (value > -_FLOAT32_OVERFLOW)
                views.require(fits, reason, is_finite)
            return Expression(operation=(Opcode.TO_FLOAT32, value, value))
        if dtype.itemsize != 2:
            raise ArgumentError(f"got `{show(term)}`: compute it as a wider type")
        bits = Expression(operation=(Opcode.TO_FLOAT16, value, lift(ml_dtypes.finfo(dtype).nmant)))
        views.require(bits.is_known(), reason)
        return bits
