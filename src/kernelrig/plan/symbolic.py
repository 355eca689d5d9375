"""Symbolic sizes and scalars, on which Python's operators build terms."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias, cast, overload

import numpy as np

from kernelrig.errors import ArgumentError
from kernelrig.plan import terms
from kernelrig.plan.terms import Operator, Term

MAX_DEPTH = 100
MAX_NODES = 10_000
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")


def _operator(op: Operator, *, reflected: bool = False) -> Callable[[Expr, Any], Expr]:
    def method(self: Expr, other: Any) -> Expr:
        return _apply(op, other, self) if reflected else _apply(op, self, other)

    return method


class Expr:
    """A number that is known only at each call: a size, a scalar, or arithmetic on them."""

    __array_ufunc__ = None  # so that `np.int32(2) * n` calls `__rmul__`

    def __init__(self, term: Term, *, is_float: bool = False, depth: int = 1, nodes: int = 1):
        self._term = term
        self._is_float, self._depth, self._nodes = is_float, depth, nodes

    def __repr__(self) -> str:
        return terms.show(self._term)

    def __bool__(self) -> NoReturn:
        raise ArgumentError(
            f"a plan cannot branch on `{self}`, which is known only at each call: state it with "
            "p.require(...), and write the other case as another plan. For min, max, and, or: "
            "kr.minimum, kr.maximum, &, |"
        )

    def __index__(self) -> NoReturn:
        raise ArgumentError(
            f"`{self}` is known only at each call, so a plan cannot loop over it or make it an "
            "int: make it static, or bound it with p.require(...)"
        )

    def __float__(self) -> NoReturn:
        raise ArgumentError(
            f"`{self}` is known only at each call, so float() and math cannot take it: use "
            "operators, as in n * 1.0 or n ** 0.5"
        )

    def __pow__(self, exponent: Any) -> Expr:
        """An integer only if the base is one and the exponent is a constant from 0 up."""
        if not self._is_float and isinstance(exponent, numbers.Integral) and int(exponent) >= 0:
            return _lift(math.prod(cast(Any, self) for _ in range(exponent)))
        return _apply("f**", self, exponent)

    def __neg__(self) -> Expr:
        return -1.0 * self if self._is_float else 0 - self

    def __invert__(self) -> Expr:
        """The opposite of a condition. Of any other integer, its complement, as for a mask."""
        return self == 0 if is_condition(self._term) else -1 - self

    def __lshift__(self, bits: int) -> Expr:
        return self * (1 << bits)

    def __rshift__(self, bits: int) -> Expr:
        return self // (1 << bits)

    def __eq__(self, other: object) -> Expr:  # type: ignore[override]
        return _apply("==", self, other)

    def __ne__(self, other: object) -> Expr:  # type: ignore[override]
        return _apply("!=", self, other)

    __truediv__, __rtruediv__ = _operator("f/"), _operator("f/", reflected=True)
    __rpow__ = _operator("f**", reflected=True)
    __add__, __radd__ = _operator("+"), _operator("+", reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", reflected=True)
    __mod__, __rmod__ = _operator("%"), _operator("%", reflected=True)
    __and__, __rand__ = _operator("&"), _operator("&", reflected=True)
    __or__, __ror__ = _operator("|"), _operator("|", reflected=True)
    __lt__, __le__ = _operator("<"), _operator("<=")
    __gt__, __ge__ = _operator(">"), _operator(">=")


Size: TypeAlias = int | Expr


def is_condition(term: Term) -> bool:
    if isinstance(term, terms.Node) and term.op in ("&", "|"):
        return all(side in (0, 1) or is_condition(side) for side in (term.left, term.right))
    return isinstance(term, terms.Node) and term.op in _COMPARISONS


def _lift(value: object) -> Expr:
    if isinstance(value, Expr):
        return value
    if isinstance(value, numbers.Integral | np.bool_):
        return Expr(int(value))
    if isinstance(value, numbers.Real):
        return Expr(float(value), is_float=True)
    raise ArgumentError(f"expected a number or a symbolic size, got {value!r:.60}")


def _apply(op: Operator, left: object, right: object) -> Expr:
    a, b = _lift(left), _lift(right)
    if op not in _COMPARISONS and (a._is_float or b._is_float):
        op = cast(Operator, f"f{op.removeprefix('f')}")
        if op not in terms.FLOAT_OPERATORS:
            raise ArgumentError(f"{op[1:]} takes integers, and `{a} {op[1:]} {b}` has a float")
    depth, nodes = 1 + max(a._depth, b._depth), 1 + a._nodes + b._nodes
    if depth > MAX_DEPTH or nodes > MAX_NODES:
        raise ArgumentError(f"an expression may nest {MAX_DEPTH} deep and have {MAX_NODES} parts")
    term = terms.combine(op, a._term, b._term)
    return Expr(term, is_float=op in terms.FLOAT_OPERATORS, depth=depth, nodes=nodes)


def term_of(size: object) -> Term:
    """The term of an integer, symbolic or not."""
    lifted = _lift(size)
    if lifted._is_float:
        advice = ": divide with // or kr.cdiv" if getattr(lifted._term, "op", "") == "f/" else ""
        raise ArgumentError(f"expected an integer, got the float `{size}`{advice}")
    return lifted._term


def size_of(term: Term) -> Size:
    """A plain `int` where `term` is one, so that a plan may branch on it."""
    return term if isinstance(term, int) else Expr(term)


def symbols(names: str) -> tuple[Expr, ...]:
    """`m, n = kr.symbols("m n")`: sizes for the shapes and strides of an op's arguments."""
    listed = names.replace(",", " ").split()
    for name in listed:
        if not name.isidentifier():
            raise ArgumentError(f"{name!r} cannot be the name of a size")
    return tuple(map(Expr, listed))


@overload
def cdiv(size: int, step: int) -> int: ...
@overload
def cdiv(size: Size, step: Size) -> Size: ...
def cdiv(size: Size, step: Size) -> Size:
    """`size / step`, rounded up."""
    return (size + (step - 1)) // step


def minimum(first: Size | float, *others: Size | float) -> Size:
    """`min` for numbers that may be symbolic."""
    return _reduce("min", first, others)


def maximum(first: Size | float, *others: Size | float) -> Size:
    """`max` for numbers that may be symbolic."""
    return _reduce("max", first, others)


def _reduce(op: Operator, result: Any, others: tuple[Size | float, ...]) -> Size:
    for other in others:
        result = _apply(op, result, other)
    is_constant = isinstance(result, Expr) and isinstance(result._term, int | float)
    return cast(Size, result._term if is_constant else result)
