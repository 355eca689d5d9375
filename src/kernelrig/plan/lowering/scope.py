"""The names that an op's terms may use, as expressions."""

import math
from collections.abc import Mapping

import numpy as np

from kernelrig.abi.dtypes import DType, dtype_of, kind_of
from kernelrig.memory.dlpack import dtype_word
from kernelrig.plan.interface import Interface
from kernelrig.plan.lowering.code import Code
from kernelrig.plan.lowering.expressions import (
    COMPARISONS,
    UNDEFINED,
    Expression,
    Opcode,
    apply,
    lift,
    real,
)
from kernelrig.plan.terms import FLOAT_OPERATORS, Node, Term, Value, show

_FIRST_CHOICE_CODE = -(2**62)


def static_code(interface: Interface, name: str, value: Value) -> int:
    """A static's value as an integer: a type's DLPack word, itself, or its place among choices.

    That of a size is the size.
    """
    if any(spec.dtype == name for spec in interface.arrays):
        return dtype_word(dtype_of(str(value)))
    if isinstance(value, int) and UNDEFINED < value < 2**63:
        return int(value)
    return _FIRST_CHOICE_CODE + (interface.statics[name] or ()).index(value)


def exact(value: int | float, dtype: DType) -> float:
    """The float that a scalar of this type holds."""
    with np.errstate(all="ignore"):
        return float(np.array(value, dtype))


class Scalar:
    """A scalar argument: its bytes, sign-extended, and its value as a real."""

    def __init__(self, code: Code, dtype: DType) -> None:
        self.dtype, self.is_float = dtype, kind_of(dtype) == "float"
        self.bits, self.real = code.input(), code.input(is_real=True)

    @property
    def raw(self) -> Expression:
        """What `raw_of` its value is compared with."""
        return self.real if self.is_float else self.bits

    def raw_of(self, value: Value) -> int | float:
        if self.is_float:
            return exact(float(value), self.dtype)
        return (int(value) + 2**63) % 2**64 - 2**63

    @property
    def value(self) -> Expression:
        return self.bits.only_if(self.bits >= 0) if self.dtype == np.uint64 else self.raw

    def comparable(self, number: int | float) -> float:
        """Guards see a float32 as its shortest decimal, so that `eps == 1e-5` can hold.

        Comparing the scalar's exact value with the result gives the same answers.
        """
        nearest = exact(number, self.dtype)
        decimal = float(str(np.array(nearest, self.dtype)[()]))
        if math.isnan(decimal):
            return float(number)
        if decimal == number:
            return nearest
        return math.nextafter(nearest, math.inf if number > decimal else -math.inf)


class Scope:
    def __init__(
        self, code: Code, values: Mapping[str, Expression], scalars: Mapping[str, Scalar]
    ) -> None:
        self.code, self.values, self.scalars = code, dict(values), scalars

    def sequel(self) -> "Scope":
        return Scope(self.code.sequel(), self.values, self.scalars)

    def evaluate(self, term: Term, when: Expression | int = 1) -> Expression:
        """Like `terms.evaluate`. Where that raises, this is undefined or a requirement fails."""
        if isinstance(term, str):
            scalar = self.scalars.get(term)
            return scalar.value if scalar else self.values.get(term, lift(UNDEFINED))
        if not isinstance(term, Node):
            return lift(term)
        if (special := self._scalar_and_constant(term)) is not None:
            return special
        if term.op in FLOAT_OPERATORS:
            return apply(term.op, self.real(term.left, when), self.real(term.right, when))
        left, right = self.evaluate(term.left, when), self.evaluate(term.right, when)
        if left.is_real or right.is_real:
            left, right = self.real(term.left, when), self.real(term.right, when)
        return apply(term.op, left, right)

    def real(self, term: Term, when: Expression | int = 1) -> Expression:
        if isinstance(term, str) and term in self.scalars:
            return self.scalars[term].real
        if isinstance(term, int):
            return lift(float(term))
        value = self.evaluate(term, when)
        self.code.require(value.is_known(), f"{show(term)} is undefined or overflows", when)
        return real(value)

    def _scalar_and_constant(self, term: Node) -> Expression | None:
        """For the scalars whose values, as Python sees them, fit in no register."""
        op, left, right = term.op, term.left, term.right
        scalar = self.scalars.get(left) if isinstance(left, str) else None
        if scalar is None or not isinstance(right, int | float):
            return None
        if scalar.is_float:
            return apply(op, scalar.real, scalar.comparable(right)) if op in COMPARISONS else None
        if scalar.dtype != np.uint64 or not isinstance(right, int):
            return None
        if op in COMPARISONS:
            return apply(op, scalar.value, right).or_else(apply(op, scalar.real, float(right)))
        if op == "&" and 0 <= right < 2**62:
            return _unsigned(Opcode.UNSIGNED_REMAINDER, scalar, 2**62) & right
        if op in ("//", "%") and 1 < right < 2**63:
            opcode = Opcode.UNSIGNED_DIVIDE if op == "//" else Opcode.UNSIGNED_REMAINDER
            return _unsigned(opcode, scalar, right)
        return None


def _unsigned(opcode: Opcode, scalar: Scalar, divisor: int) -> Expression:
    return Expression(operation=(opcode, scalar.bits, lift(divisor)), is_defined=True)
