"""Integer arithmetic over named sizes, as data. Evaluating it can run no other code."""

import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import msgspec

from kernelrig.errors import ArgumentError

Operator: TypeAlias = Literal[
    "+", "-", "*", "//", "%", "min", "max", "==", "!=", "<", "<=", ">", ">=", "&", "|"
]
Value: TypeAlias = bool | int | float | str  # a decoder takes no bool for an int
Values: TypeAlias = Mapping[str, Value]


class Node(msgspec.Struct, frozen=True, array_like=True):
    op: Operator
    left: "Term"
    right: "Term"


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


def same_value(one: Value | None, other: Value | None) -> bool:
    """Like `==`, but NaN equals NaN."""
    return one == other or (one != one and other != other)


def as_listed(value: object, choices: Sequence[Value]) -> Value | None:
    """The choice that `value` equals, or spells as on a command line. None if there is none."""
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
    try:
        result = int(OPERATORS[term.op](left, right))
    except (ArithmeticError, TypeError, ValueError):
        raise ArgumentError(f"{show(term)} is undefined: {left} {term.op} {right}") from None
    if result not in _INT64:
        raise ArgumentError(f"{show(term)} is {result}, which overflows 64 bits")
    return result


def combine(op: Operator, left: Term, right: Term) -> Term:
    """`left op right`, folded where that is plain."""
    if isinstance(left, int | float) and isinstance(right, int | float):
        return int(evaluate(Node(op, left, right), {}))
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
    """Add the one unknown of `term` to `values`, if sums and products lead to it."""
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
    if term.op in ("min", "max"):
        return f"{term.op}({show(term.left)}, {show(term.right)})"
    left, right = (
        f"({show(side)})" if isinstance(side, Node) and _binds_looser(side, term) else show(side)
        for side in (term.left, term.right)
    )
    return f"{left} {term.op} {right}"


def _binds_looser(inner: Node, outer: Node) -> bool:
    is_arithmetic = inner.op in ("+", "-", "*", "//", "%")
    return inner.op not in ("min", "max") and not (is_arithmetic and outer.op[0] in "=!<>")
