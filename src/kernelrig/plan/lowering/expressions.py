"""Arithmetic for the C runtime to do, built with Python's operators.

An integer may be undefined there: not known, overflowed, or divided by zero. Arithmetic passes that
on, so what Python would do with `if` and `try` is done with `only_if` and `or_else`.
"""

from __future__ import annotations

import enum
import functools
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

from kernelrig.errors import ArgumentError
from kernelrig.plan import terms
from kernelrig.plan.terms import Node, Operator

UNDEFINED = -(2**63)

# In the order of `kr_opcode`.
Opcode = enum.IntEnum(
    "Opcode",
    "ADD SUBTRACT MULTIPLY DIVIDE REMAINDER SHIFT_RIGHT MINIMUM MAXIMUM AND OR EQUAL NOT_EQUAL "
    "LESS LESS_OR_EQUAL ONLY_IF OR_ELSE SKIP_IF_DEFINED UNSIGNED_DIVIDE UNSIGNED_REMAINDER TO_REAL "
    "TO_FLOAT32 TO_FLOAT16 REAL_ADD REAL_SUBTRACT REAL_MULTIPLY REAL_DIVIDE REAL_POWER "
    "REAL_MINIMUM REAL_MAXIMUM REAL_EQUAL REAL_NOT_EQUAL REAL_LESS REAL_LESS_OR_EQUAL",
    start=0,
)
_OPCODE_NAMES = {
    "+": "ADD", "-": "SUBTRACT", "*": "MULTIPLY", "//": "DIVIDE", "/": "DIVIDE", "%": "REMAINDER",
    "**": "POWER", "min": "MINIMUM", "max": "MAXIMUM", "&": "AND", "|": "OR",
    "==": "EQUAL", "!=": "NOT_EQUAL", "<": "LESS", "<=": "LESS_OR_EQUAL",
}  # fmt: skip
COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_NEVER_UNDEFINED = (*COMPARISONS, "min", "max", "&", "|")  # if their operands are defined

Operand: TypeAlias = "Expression | int | float"


def _method(op: Operator) -> Callable[[Expression, Operand], Expression]:
    return lambda left, right: apply(op, left, right)


@dataclass(frozen=True, eq=False, slots=True)
class Expression:
    """A `constant`, what is in a `register`, or an operation."""

    constant: int | float | None = None
    register: int | None = None
    operation: tuple[Opcode, Expression, Expression] | None = None
    is_real: bool = False
    is_defined: bool = False  # for every call

    __add__, __sub__, __mul__ = _method("+"), _method("-"), _method("*")
    __floordiv__, __mod__ = _method("//"), _method("%")
    __and__, __or__ = _method("&"), _method("|")
    __lt__, __le__, __gt__, __ge__ = _method("<"), _method("<="), _method(">"), _method(">=")
    equals, differs_from = _method("=="), _method("!=")

    def __bool__(self) -> bool:
        raise TypeError("its value is known only at each call")

    def __invert__(self) -> Expression:
        return self.equals(0)

    def or_else(self, other: Operand) -> Expression:
        """`other` is computed only if this is undefined."""
        other = lift(other)
        if self.is_defined or other.constant == UNDEFINED:
            return self
        if self.constant == UNDEFINED:
            return other
        return Expression(operation=(Opcode.OR_ELSE, self, other), is_defined=other.is_defined)

    def only_if(self, condition: Expression) -> Expression:
        if condition.constant is not None:
            return self if condition.constant not in (0, UNDEFINED) else lift(UNDEFINED)
        return Expression(operation=(Opcode.ONLY_IF, self, condition))

    def is_known(self) -> Expression:
        return lift(1) if self.is_defined else self.equals(self).or_else(0)


def lift(value: Operand) -> Expression:
    if isinstance(value, Expression):
        return value
    if isinstance(value, float):
        return Expression(value, is_real=True, is_defined=True)
    if not UNDEFINED < value < 2**63:
        return Expression(UNDEFINED)
    return Expression(int(value), is_defined=True)


def real(value: Expression) -> Expression:
    """An undefined integer gives nonsense here: require that it `is_known`."""
    if value.is_real:
        return value
    if value.constant is not None:
        return lift(float(value.constant))
    return Expression(operation=(Opcode.TO_REAL, value, value), is_real=True, is_defined=True)


def apply(op: Operator, first: Operand, second: Operand) -> Expression:
    """As `terms.evaluate` would, with constants folded."""
    left, right = lift(first), lift(second)
    if op in (">", ">="):
        return apply("<" if op == ">" else "<=", right, left)
    is_real = op in terms.FLOAT_OPERATORS
    if UNDEFINED in (left.constant, right.constant) and not (left.is_real or right.is_real):
        return lift(UNDEFINED)
    if left.constant is not None and right.constant is not None:
        try:
            return lift(terms.evaluate(Node(op, left.constant, right.constant), {}))
        except ArgumentError:
            return lift(UNDEFINED)
    name = _OPCODE_NAMES[op.removeprefix("f")]
    if is_real or left.is_real or right.is_real:
        operation = Opcode[f"REAL_{name}"], real(left), real(right)
        return Expression(operation=operation, is_real=op not in COMPARISONS, is_defined=True)
    if (shorter := _simplified(op, left, right)) is not None:
        return shorter
    is_defined = op in _NEVER_UNDEFINED and left.is_defined and right.is_defined
    return Expression(operation=(Opcode[name], left, right), is_defined=is_defined)


def _simplified(op: Operator, left: Expression, right: Expression) -> Expression | None:
    """Without an identity; or without a division, which takes many times as long as a shift."""
    if (op, right.constant) in (("+", 0), ("-", 0), ("*", 1), ("//", 1)):
        return left
    if (op, left.constant) in (("+", 0), ("*", 1)):
        return right
    divisor = right.constant
    if op not in ("//", "%") or not isinstance(divisor, int) or divisor <= 0:
        return None
    if divisor.bit_count() != 1:
        return None
    if op == "%":
        return left & (divisor - 1)
    operation = Opcode.SHIFT_RIGHT, left, lift(divisor.bit_length() - 1)
    return Expression(operation=operation, is_defined=left.is_defined)


def where(condition: Expression, if_true: Operand, if_false: Operand) -> Expression:
    return lift(if_true).only_if(condition).or_else(lift(if_false).only_if(~condition))


def every(conditions: Iterable[Expression]) -> Expression:
    """Of conditions that are 0 or 1."""
    open_ones = [condition for condition in conditions if condition.constant != 1]
    return functools.reduce(operator.and_, open_ones) if open_ones else lift(1)


def maximum(first: Operand, *others: Operand) -> Expression:
    return functools.reduce(functools.partial(apply, "max"), others, lift(first))
