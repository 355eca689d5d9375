"""What a Triton kernel is compiled for.

Triton's launcher looks at each call's values. Here one binary serves every call that the guards let
through, so it may assume only what those prove.
"""

import math
from typing import Any, TypeAlias

from kernelrig.abi.dtypes import dtype_of, kind_of, limits
from kernelrig.compilers.triton.unit import (
    CONSTEXPR,
    DESCRIPTOR_FLAGS,
    DTYPE_NAMES,
    TYPE_NAMES,
    Argument,
)
from kernelrig.errors import ArgumentError
from kernelrig.ops.facts import Facts
from kernelrig.ops.triton import heuristics
from kernelrig.ops.triton.call import Call
from kernelrig.ops.triton.tuples import mapped
from kernelrig.plan import model, operands
from kernelrig.plan.symbolic import Expr, is_condition
from kernelrig.plan.terms import Node, Term, symbols_in

MAX_DIVISOR = 16  # as in Triton's launcher: no load is wider

_SHOWN_NCHARS = 80
_INTEGERS = {f"{sign}{bits}" for sign in "iu" for bits in (8, 16, 32, 64)}
_Number: TypeAlias = model.Number | model.ScalarArgument | model.Constant


class Specialisation:
    """The types, hints and constants that a `recorded` call is compiled with.

    `operands` are by the name of each parameter that the binary may have. `guards` keep integers
    within their types, and are added to `facts`.
    """

    def __init__(self, call: Call, facts: Facts) -> None:
        self._call, self._facts = call, facts
        self.operands: dict[str, model.Operand] = {}
        self.guards: list[Term] = []
        self.arguments = [self._of_parameter(each) for each in call.kernel.params]
        self.options = {name: self._constant(name, v) for name, v in call.options.items()}

    def _of_parameter(self, parameter: Any) -> object:
        name, value = parameter.name, self._call.values[parameter.name]
        if parameter.is_constexpr:
            return Argument(name, CONSTEXPR, value=mapped(self._constant, name, value))
        return mapped(lambda path, member: self._argument(parameter, path, member), name, value)

    def _constant(self, name: str, value: object) -> object:
        if not isinstance(value, Expr):
            return value
        if (known := self._facts.value(value._term)) is not None:
            return bool(known) if is_condition(value._term) else known
        title, shown = self._call.kernel.__name__, _described(value)
        if name in self._call.from_heuristics:
            raise ArgumentError(
                f"{title}: the heuristic for {name} gives {shown}, which is known only at each "
                f"call. {heuristics.SIZE_CURE.format(name=name)}"
            )
        raise ArgumentError(
            f"{title}: {name} is fixed when the kernel is compiled, and {shown} is known only at "
            "each call. Make that size static, or pass a tunable and bound the size with p.require"
        )

    def _argument(self, parameter: Any, name: str, operand: Any) -> Argument:
        match operand:
            case model.View(dtype=dtype):
                pointer = f"*{'k' if parameter.is_const else ''}{_type_name(name, dtype)}"
                divisor = self._facts.alignment(operand)
                return self._passed(parameter, name, operand, pointer, divisor)
            case model.TensorMap():
                return self._descriptor(name, operand)
            case model.Number() | model.ScalarArgument() | model.Constant(dtype=str()):
                return self._number(parameter, name, operand)
        return Argument(name, CONSTEXPR, value=operand)

    def _passed(
        self, parameter: Any, name: str, operand: model.Operand, spelling: str, divisor: int = 1
    ) -> Argument:
        self.operands[name] = operand
        if parameter.do_not_specialize or parameter.do_not_specialize_on_alignment:
            divisor = 1
        return Argument(name, parameter.annotation_type or spelling, math.gcd(divisor, MAX_DIVISOR))

    def _number(self, parameter: Any, name: str, operand: _Number) -> Argument:
        term, spelling = self._typed(name, operand)
        spelling = parameter.annotation_type or spelling
        if spelling not in _INTEGERS or not self._facts.is_integer(term):
            return self._passed(parameter, name, operand, spelling)
        has_own_type = parameter.annotation_type or isinstance(operand, model.Constant)
        if self._facts.value(term) == 1 and not (has_own_type or parameter.do_not_specialize):
            return Argument(name, CONSTEXPR, value=1)
        self._keep_within(term, spelling)
        return self._passed(parameter, name, operand, spelling, self._facts.divisor(term))

    def _typed(self, name: str, operand: _Number) -> tuple[Term, str]:
        """Its term and its type. An integer of no declared type has 32 bits, unless it cannot."""
        if isinstance(operand, model.ScalarArgument):
            return operand.name, _type_name(name, operand.dtype)
        if isinstance(operand, model.Constant):
            value: Any = operands.numpy_value(operand)
            is_integer = kind_of(value.dtype) == "int" and not value.ndim
            return int(value) if is_integer else math.nan, _type_name(name, value.dtype.name)
        if not self._facts.is_integer(term := operand.value):
            return term, "fp32"
        if is_condition(term):
            return term, "u1"
        low, high = self._facts.bounds(term)
        return term, "u64" if low >= 2**63 else "i64" if low >= 2**31 or high < -(2**31) else "i32"

    def _keep_within(self, term: Term, spelling: str) -> None:
        least, most = map(int, limits(dtype_of(DTYPE_NAMES[spelling])))
        low, high = self._facts.bounds(term)
        for is_needed, guard in (
            (low < least, Node(">=", term, least)),
            (high > most, Node("<=", term, most)),
        ):
            if is_needed:
                self.guards.append(guard)
                self._facts.learn(guard)

    def _descriptor(self, name: str, tensor_map: model.TensorMap) -> Argument:
        view = tensor_map.view
        if (box := tensor_map.fixed_box) is None:
            raise ArgumentError(f"{name}: Triton compiles for one box=, so it takes plain numbers")
        if tensor_map.swizzle:
            raise ArgumentError(
                f"{name}: Triton chooses a descriptor's swizzle: leave swizzle= out"
            )
        self.operands |= {name: tensor_map, f"{name}.base": view}
        # All are off: it pads with zeros, and does not round.
        self.operands |= {f"{name}.{flag}": model.Number(0) for flag in DESCRIPTOR_FLAGS}
        for axis, sizes in enumerate(zip(view.shape, (*view.strides[:-1], 1), strict=True)):
            self._keep_within(sizes[0], "i32")
            for field, term in zip(("shape", "strides"), sizes, strict=True):
                self.operands[f"{name}.{field}[{axis}]"] = model.Number(term)
        return Argument(name, _type_name(name, view.dtype), box=box)


def _described(value: Expr) -> str:
    """`triton.next_power_of_2(n)` is over a thousand characters of bit operations."""
    if len(text := repr(value)) <= _SHOWN_NCHARS:
        return f"`{text}`"
    return f"a value computed from {', '.join(sorted(set(symbols_in(value._term))))}"


def _type_name(name: str, dtype: str) -> str:
    if dtype not in TYPE_NAMES:
        raise ArgumentError(f"{name}: Triton has no {dtype}: pass a view, as in x.view('uint8')")
    return TYPE_NAMES[dtype]
