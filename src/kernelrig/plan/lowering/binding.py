"""`Interface.bind` as code: from a call's arrays to the op's sizes, statics and strides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kernelrig.abi.dtypes import dtype_of
from kernelrig.memory.dlpack import dtype_word
from kernelrig.plan.executable import DEVICE_FACTS, alignment_symbol
from kernelrig.plan.interface import ABSENT, GIVEN, ArraySpec, Interface
from kernelrig.plan.lowering.code import Code
from kernelrig.plan.lowering.encoding import Item
from kernelrig.plan.lowering.expressions import UNDEFINED, Expression, every, lift, maximum, where
from kernelrig.plan.lowering.scope import Scalar, Scope, static_code
from kernelrig.plan.terms import Node, Term, show, symbols_in

_ROLES = ("in", "out", "inout")  # in the order of `kr_role`


def nameable(interface: Interface) -> tuple[str, ...]:
    """What a caller may give by name, beside the arguments."""
    return (*interface.sizes, *interface.declared_statics)


def solve(scope: Scope, term: Term, result: Expression) -> None:
    """Like `terms.solve`. Which symbol is the unknown one may differ from call to call."""
    if _is_settled(scope, term):
        return
    if isinstance(term, str):
        scope.values[term] = scope.values[term].or_else(result)
        scope.code.register(scope.values[term])  # here, and not again in each of its uses
    elif isinstance(term, Node) and term.op in ("+", "-", "*"):
        left, right = scope.evaluate(term.left), scope.evaluate(term.right)
        if term.op == "+":
            for_left, for_right = result - right, result - left
        elif term.op == "-":
            for_left, for_right = result + right, left - result
        else:
            for_left, for_right = result // right, result // left
        solve(scope, term.left, for_left)
        solve(scope, term.right, for_right)


def solve_all(scope: Scope, equations: Sequence[tuple[Term, Expression]]) -> None:
    for term, result in equations:
        if isinstance(term, str):
            solve(scope, term, result)
    compound = [(term, result) for term, result in equations if isinstance(term, Node)]
    unknown = {n for term, _ in compound for n in symbols_in(term) if not _is_settled(scope, n)}
    for _ in unknown:  # a round that finds no further symbol is the last that could
        for term, result in compound:
            solve(scope, term, result)


def settle_strides(scope: Scope, interface: Interface, present: Mapping[str, Expression]) -> None:
    """Give each unknown stride, last axis first, the least value at which no axes overlap."""
    for spec in interface.arrays:
        sizes = [scope.evaluate(term) for term in spec.shape]
        for axis in reversed(range(len(sizes))):
            others = [
                (size, scope.evaluate(term))
                for other, (size, term) in enumerate(zip(sizes, spec.strides, strict=True))
                if other != axis
            ]
            is_innermost = lift(1)
            if axis < len(sizes) - 1:
                is_innermost = every(stride.differs_from(1).or_else(1) for _, stride in others)
            reach = maximum(1, *((size * stride).or_else(0) for size, stride in others))
            densest = lift(1).only_if(every([is_innermost, sizes[axis] <= 1])).or_else(reach)
            solve(scope, spec.strides[axis], densest.only_if(present[spec.name]))
    for name in interface.stride_symbols:
        scope.values[name] = scope.values[name].or_else(0)


def _is_settled(scope: Scope, term: Term) -> bool:
    return all(n in scope.scalars or scope.values[n].is_defined for n in symbols_in(term))


@dataclass(frozen=True)
class _Array:
    """The registers that the runtime fills for one array."""

    dtype: Expression
    shape: list[Expression]
    strides: list[Expression]
    alignment: Expression
    span_nbytes: Expression
    in_place_of: Expression


class Binding:
    """All of an op's other code is a sequel of `scope`."""

    def __init__(self, interface: Interface) -> None:
        self.interface, code = interface, Code()
        facts = {f"device.{fact}": code.input() for fact in DEVICE_FACTS}
        self.base_alignment = code.input()
        self.arrays = {spec.name: _registers_for(spec, code) for spec in interface.arrays}
        scalars = {spec.name: Scalar(code, dtype_of(spec.dtype)) for spec in interface.scalars}
        self._named = {name: code.input(is_defined=False) for name in nameable(interface)}
        strides = dict.fromkeys(interface.stride_symbols, lift(UNDEFINED))
        self.scope = Scope(code, self._named | strides, scalars)
        self._bind()
        self.scope.values |= facts
        self.scope.values |= {alignment_symbol(n): a.alignment for n, a in self.arrays.items()}
        self._array_table = [self._array(spec) for spec in interface.arrays]

    def table(self) -> tuple[Item, ...]:
        """The fields of a `kr_op` from `arrays` to `binding`."""
        register, slots = self.scope.code.register, self.interface.slots
        scalars: list[Item] = [
            (slots[name], register(scalar.bits), register(scalar.real))
            for name, scalar in self.scope.scalars.items()
        ]
        named: list[Item] = [*map(register, self._named.values())]
        return self._array_table, scalars, named, self.scope.code.table()

    def _bind(self) -> None:
        interface, scope, values = self.interface, self.scope, self.scope.values
        given = [(spec, self.arrays[spec.name]) for spec in interface.arrays]
        present = {s.name: a.dtype.is_known() if s.optional else lift(1) for s, a in given}
        for name in interface.optional:
            codes = (static_code(interface, name, value) for value in (GIVEN, ABSENT))
            values[name] = where(present[name], *codes)
        for spec, array in given:
            if spec.dtype in interface.statics:
                solve(scope, spec.dtype, array.dtype)
        shapes = [pair for s, a in given for pair in zip(s.shape, a.shape, strict=True)]
        strides = [pair for s, a in given for pair in zip(s.strides, a.strides, strict=True)]
        solve_all(scope, shapes + strides)
        for name in nameable(interface):
            values[name] = self._with_default(name, present)
            scope.code.require(values[name].is_known(), f"it needs a value for {name}")
            values[name] = self._settled(values[name])
        settle_strides(scope, interface, present)
        values |= {
            n: self._settled(values[n]) for n in (*interface.stride_symbols, *interface.optional)
        }
        for name in interface.sizes:
            scope.code.require(values[name] >= 0, f"the arrays are too small to have any {name}")

    def _settled(self, value: Expression) -> Expression:
        return Expression(register=self.scope.code.register(value), is_defined=True)

    def _with_default(self, name: str, present: Mapping[str, Expression]) -> Expression:
        """A static's first choice. A size that only absent arrays have is 0."""
        interface, value = self.interface, self.scope.values[name]
        if choices := interface.statics.get(name):
            return value.or_else(static_code(interface, name, choices[0]))
        users = [s for s in interface.arrays if any(name in symbols_in(t) for t in s.shape)]
        if users and all(spec.optional for spec in users):
            return where(every(~present[spec.name] for spec in users), 0, value)
        return value

    def _array(self, spec: ArraySpec) -> Item:
        """A `kr_array`."""
        interface, array, scope = self.interface, self.arrays[spec.name], self.scope
        alike = (s for s in interface.arrays if s.has_leading_axes and s.shape[0] == spec.shape[0])
        leading = interface.slots[next(alike).name] if spec.has_leading_axes else -1
        expected = map(scope.evaluate, spec.shape), map(scope.evaluate, spec.strides)
        axes: list[Item] = [
            tuple(map(scope.code.register, axis))
            for axis in zip(array.shape, array.strides, *expected, strict=True)
        ]
        is_static = spec.dtype in interface.statics
        dtype = scope.values[spec.dtype] if is_static else dtype_word(dtype_of(spec.dtype))
        registers = array.dtype, dtype, array.alignment, array.span_nbytes, array.in_place_of
        return (
            *(interface.slots[spec.name], _ROLES.index(spec.role), spec.optional, leading, axes),
            *map(scope.code.register, registers),
            _expectation(spec),
        )


def _registers_for(spec: ArraySpec, code: Code) -> _Array:
    is_required = spec.role != "out" and not spec.optional
    return _Array(
        code.input(is_defined=is_required),
        [code.input(is_defined=is_required) for _ in spec.shape],
        [code.input(is_defined=False) for _ in spec.shape],
        *(code.input() for _ in range(3)),
    )


def _expectation(spec: ArraySpec) -> str:
    strides = ", ".join(map(show, spec.strides))
    return (
        f"{spec.name!r} must be an array of {spec.dtype} with shape ({spec.shown_shape}) and "
        f"strides ({strides}){'' if spec.role == 'in' else ', whose elements do not overlap'}"
    )
