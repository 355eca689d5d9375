"""Arithmetic over named sizes and scalars, as data. Evaluating it can run no other code.

Integer operators are checked for range. Those that begin with "f" work on IEEE doubles, so they
never fail: `1.0 / 0` is infinite.
"""

import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import msgspec
import numpy as np

from kernelrig.errors import ArgumentError

Operator: TypeAlias = Literal[
    "+", "-", "*", "//", "%", "min", "max", "==", "!=", "<", "<=", ">", ">=", "&", "|",
    "f+", "f-", "f*", "f/", "f**", "fmin", "fmax",
]  # fmt: skip
Value: TypeAlias = bool | int | float | str  # msgspec does not decode a bool as an int
Values: TypeAlias = Mapping[str, Value]


class Node(msgspec.Struct, frozen=True, array_like=True):
    op: Operator
    left: "Term"
    right: "Term"

    def _features(self) -> Iterator[str]:
        if self.op in FLOAT_OPERATORS:
            yield "float arithmetic"


Term: TypeAlias = bool | int | float | str | Node  # a string is a symbol

_INT64 = range(-(2**63), 2**63)
OPERATORS: dict[Operator, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "min": min,
    "max": max,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "&": operator.and_,
    "|": operator.or_,
}
FLOAT_OPERATORS: dict[Operator, np.ufunc] = {
    "f+": np.add,
    "f-": np.subtract,
    "f*": np.multiply,
    "f/": np.divide,
    "f**": np.float_power,
    "fmin": np.fmin,
    "fmax": np.fmax,
}


def is_float_arithmetic(term: Term) -> bool:
    return isinstance(term, Node) and term.op in FLOAT_OPERATORS


def same_value(one: Value | None, other: Value | None) -> bool:
    """Like `==`, but NaN equals NaN."""
    return one == other or (one != one and other != other)


def as_listed(value: object, choices: Sequence[Value]) -> Value | None:
    """The choice that equals `value`, or else prints like it, as "True" does. Otherwise None."""
    equal = (choice for choice in choices if choice == value)
    spelled = (choice for choice in choices if str(choice) == str(value))
    return next(itertools.chain(equal, spelled), None)


def evaluate(term: Term, values: Values) -> Any:
    if not isinstance(term, Node):
        number = values.get(term, term) if isinstance(term, str) else term
        if isinstance(number, str):
            raise ArgumentError(f"{term} has no numeric value")
        return number
    left, right = evaluate(term.left, values), evaluate(term.right, values)
    if term.op in FLOAT_OPERATORS:
        with np.errstate(all="ignore"):
            return float(FLOAT_OPERATORS[term.op](float(left), float(right)))
    try:
        result = int(OPERATORS[term.op](left, right))
    except (ArithmeticError, TypeError, ValueError):
        raise ArgumentError(f"{show(term)} is undefined: {left} {term.op} {right}") from None
    if result not in _INT64:
        raise ArgumentError(f"{show(term)} is {result}, which overflows 64 bits")
    return result


def combine(op: Operator, left: Term, right: Term) -> Term:
    """`left op right`, with constants folded, and integer identities such as `n * 1` removed."""
    if isinstance(left, int | float) and isinstance(right, int | float):
        folded: int | float = evaluate(Node(op, left, right), {})
        return folded
    if (op, right) in (("+", 0), ("-", 0), ("*", 1), ("//", 1)):
        return left
    if (op, left) in (("+", 0), ("*", 1)):
        return right
    if op == "*" and 0 in (left, right):
        return 0
    return Node(op, left, right)


def substitute(term: Term, values: Values) -> Term:
    if isinstance(term, Node):
        return combine(term.op, substitute(term.left, values), substitute(term.right, values))
    return values.get(term, term) if isinstance(term, str) else term


def leaves(term: Term) -> Iterator[Value]:
    if isinstance(term, Node):
        yield from leaves(term.left)
        yield from leaves(term.right)
    else:
        yield term


def symbols_in(term: Term) -> list[str]:
    return [leaf for leaf in leaves(term) if isinstance(leaf, str)]


def solve(term: Term, result: int, values: dict[str, Value]) -> None:
    """Solve `term == result` into `values`, if it has one unknown, under only +, - and *."""
    if isinstance(term, str):
        values.setdefault(term, result)
    if not isinstance(term, Node) or term.op not in "+-*":
        return
    left_known, right_known = (
        all(name in values for name in symbols_in(side)) for side in (term.left, term.right)
    )
    if left_known == right_known:
        return
    known, rest = (term.left, term.right) if left_known else (term.right, term.left)
    number = evaluate(known, values)
    if term.op == "+":
        solve(rest, result - number, values)
    elif term.op == "-":
        solve(rest, number - result if left_known else result + number, values)
    elif number:
        solve(rest, result // number, values)


def show(term: Term) -> str:
    if not isinstance(term, Node):
        return str(term)
    if (op := term.op.removeprefix("f")) in ("min", "max"):
        return f"{op}({show(term.left)}, {show(term.right)})"
    left, right = (
        f"({show(side)})" if _needs_parentheses(side, op) else show(side)
        for side in (term.left, term.right)
    )
    return f"{left} {op} {right}"


def _needs_parentheses(operand: Term, outer: str) -> bool:
    if not isinstance(operand, Node):
        return outer == "**" and str(operand).startswith("-")
    inner = operand.op.removeprefix("f")
    is_arithmetic = inner in ("+", "-", "*", "/", "//", "%", "**")
    return inner not in ("min", "max") and not (is_arithmetic and outer[0] in "=!<>")
