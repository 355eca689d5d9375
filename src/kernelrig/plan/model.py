"""A plan, as the data that is hashed, stored and shipped."""

from collections.abc import Iterator
from typing import Literal, TypeAlias

import msgspec

from kernelrig.plan.formulas import fixed_parts
from kernelrig.plan.terms import Node, Term, symbols_in

MAX_STEPS = 4096
MAX_SCRATCH = 60
MAX_TENSOR_MAP_RANK = 5

Terms: TypeAlias = tuple[Term, ...]


class View(msgspec.Struct, frozen=True, tag="view", omit_defaults=True):
    """Part of an argument or of scratch. Offset and strides count elements.

    A view `is_cast` if the plan chose its `dtype`. Then a pointer to any struct may take it.
    """

    space: Literal["argument", "scratch"]
    name: str
    dtype: str
    offset: Term
    shape: Terms
    strides: Terms
    is_cast: bool = False

    def _features(self) -> Iterator[str]:
        if self.is_cast:
            yield "views as another type"


class Symbol(msgspec.Struct, frozen=True, tag="symbol"):
    """A `__constant__` or `__device__` variable in one of the plan's binaries."""

    binary: int
    name: str


class Number(msgspec.Struct, frozen=True, tag="number"):
    """Converted to whatever type the kernel declares."""

    value: Term


class ScalarArgument(msgspec.Struct, frozen=True, tag="scalar"):
    name: str
    dtype: str


class Constant(msgspec.Struct, frozen=True, tag="constant"):
    """A NumPy value. `dtype` is None for a struct."""

    dtype: str | None
    data: bytes


class TensorMap(msgspec.Struct, frozen=True, tag="tensor_map"):
    view: View
    box: Terms
    swizzle: int

    @property
    def fixed_box(self) -> tuple[int, ...] | None:
        """`box`, unless it depends on the call."""
        numbers = tuple(size for size in self.box if isinstance(size, int))
        return numbers if numbers == self.box else None

    def _features(self) -> Iterator[str]:
        if self.fixed_box is None:
            yield "computed boxes"


class Field(msgspec.Struct, frozen=True):
    name: str
    offset: int
    dtype: str | None
    value: View | Number | ScalarArgument | Constant | TensorMap


class StructValue(msgspec.Struct, frozen=True, tag="struct"):
    nbytes: int
    fields: tuple[Field, ...]


class CallersStream(msgspec.Struct, frozen=True, tag="stream"):
    """The stream that the plan runs on, for a host function."""


Operand: TypeAlias = (
    View
    | Symbol
    | Number
    | ScalarArgument
    | Constant
    | TensorMap
    | StructValue
    | CallersStream
    | None
)


class LaunchStep(msgspec.Struct, frozen=True, tag="launch", omit_defaults=True):
    binary: int
    kernel: str
    args: tuple[Operand, ...]
    grid: Terms
    block: Terms
    shared: Term
    cluster: Terms | None
    cooperative: bool = False
    pdl: bool = False

    def _features(self) -> Iterator[str]:
        if self.cooperative or self.pdl:
            yield "launch attributes"


class CallStep(msgspec.Struct, frozen=True, tag="call"):
    """A call of one of a binary's host functions."""

    binary: int
    function: str
    args: tuple[Operand, ...]

    def _features(self) -> Iterator[str]:
        yield "host calls"


class FillStep(msgspec.Struct, frozen=True, tag="fill"):
    target: View | Symbol
    element: bytes


class CopyStep(msgspec.Struct, frozen=True, tag="copy"):
    target: View | Symbol
    source: View | Symbol


Step: TypeAlias = LaunchStep | CallStep | FillStep | CopyStep


class Scratch(msgspec.Struct, frozen=True):
    name: str
    dtype: str
    count: Term
    align: int


class Plan(msgspec.Struct, frozen=True):
    guards: Terms
    scratch: tuple[Scratch, ...]
    steps: tuple[Step, ...]


def parts(value: object) -> Iterator[object]:
    """`value` and everything nested in it. Terms are not taken apart."""
    yield value
    if isinstance(value, msgspec.Struct) and not isinstance(value, Node):
        value = msgspec.structs.astuple(value)
    if isinstance(value, tuple):
        for member in value:
            yield from parts(member)


def symbols_used(plan: Plan) -> set[str]:
    """The names whose values a plan's program depends on.

    A scalar is not among them if it only reaches kernels, as it is or through float arithmetic.
    """
    found: list[Term] = list(plan.guards)
    for part in parts(plan):
        match part:
            case View(offset=offset, shape=shape, strides=strides):
                found += (offset, *shape, *strides)
            case LaunchStep(grid=grid, block=block, shared=shared, cluster=cluster):
                found += (*grid, *block, shared, *(cluster or ()))
            case TensorMap(box=box):
                found += box
            case Number(value=term):
                found += fixed_parts(term)
            case Scratch(count=term):
                found.append(term)
    return {name for term in found for name in symbols_in(term)}
