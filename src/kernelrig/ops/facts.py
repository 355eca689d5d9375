"""What is true of a plan's integers at every call that its guards let through."""

import math
from collections.abc import Iterable
from typing import TypeAlias

from kernelrig.abi.dtypes import dtype_of, kind_of, limits
from kernelrig.plan.executable import FULL_ALIGNMENT, alignment_symbol
from kernelrig.plan.interface import Interface
from kernelrig.plan.model import View
from kernelrig.plan.terms import Node, Term, is_float_arithmetic

_Bounds: TypeAlias = tuple[int, int]  # both included

_INT64: _Bounds = (-(2**63), 2**63 - 1)  # evaluating a term refuses any other result
_MIRRORED = {">": "<", ">=": "<="}


class Facts:
    """Every answer holds at all such calls, though a tighter one may hold too."""

    def __init__(self, interface: Interface, guards: Iterable[Term]) -> None:
        self._scalars = {spec.name: spec.dtype for spec in interface.scalars}
        self._bounds: dict[Term, _Bounds] = {}
        self._divisors: dict[Term, int] = {}
        for guard in guards:
            self.learn(guard)

    def learn(self, guard: Term) -> None:
        if not isinstance(guard, Node):
            return
        op, left, right = guard.op, guard.left, guard.right
        if op == "&":
            self.learn(left)
            self.learn(right)
        elif op == "!=":
            self._bounds[Node("==", left, right)] = (0, 0)
            self._bounds[guard] = (1, 1)
        elif op in ("==", "<", "<=", ">", ">="):
            self._bounds[guard] = (1, 1)
            if self.is_integer(left) and self.is_integer(right):
                sides = (right, left) if op in _MIRRORED else (left, right)
                self._learn_comparison(_MIRRORED.get(op, op), *sides)

    def _learn_comparison(self, op: str, left: Term, right: Term) -> None:
        gap = int(op == "<")
        for small, large in [(left, right), (right, left)] if op == "==" else [(left, right)]:
            (low, high), (other_low, other_high) = self.bounds(small), self.bounds(large)
            self._bounds[small] = low, min(high, other_high - gap)
            self._bounds[large] = max(other_low, low + gap), other_high
            if op == "==" and isinstance(small, Node) and small.op == "%" and large == 0:
                self._learn_multiple(small.left, self.divisor(small.right))

    def _learn_multiple(self, term: Term, divisor: int) -> None:
        self._divisors[term] = math.lcm(self._divisors.get(term, 1), divisor)
        if isinstance(term, Node) and term.op == "*":
            for factor, rest in ((term.left, term.right), (term.right, term.left)):
                if isinstance(factor, int) and factor:
                    self._learn_multiple(rest, divisor // math.gcd(divisor, factor))

    def is_integer(self, term: Term) -> bool:
        if isinstance(term, str) and term in self._scalars:
            return kind_of(dtype_of(self._scalars[term])) != "float"
        return not isinstance(term, float) and not is_float_arithmetic(term)

    def value(self, term: Term) -> int | None:
        """The one value that it can have, if there is only one."""
        if not self.is_integer(term):
            return None
        low, high = self.bounds(term)
        return low if low == high else None

    def bounds(self, term: Term) -> _Bounds:
        """The least and the greatest value of an integer term."""
        if isinstance(term, Node):
            low, high = self._bounds_of_result(term)
            low, high = max(low, _INT64[0]), min(high, _INT64[1])
        elif not isinstance(term, str):
            return int(term), int(term)
        elif term in self._scalars:
            low, high = map(int, limits(dtype_of(self._scalars[term])))
        else:
            low, high = 0, 2**31 - 1 if term.startswith("device.") else _INT64[1]
        known_low, known_high = self._bounds.get(term, (low, high))
        return max(low, known_low), min(high, known_high)

    def _bounds_of_result(self, node: Node) -> _Bounds:
        if not (self.is_integer(node.left) and self.is_integer(node.right)):
            return 0, 1  # only a comparison makes an integer of floats
        (a, b), (c, d) = self.bounds(node.left), self.bounds(node.right)
        match node.op:
            case "+":
                return a + c, b + d
            case "-":
                return a - d, b - c
            case "*":
                return min(a * c, a * d, b * c, b * d), max(a * c, a * d, b * c, b * d)
            case "//" if c > 0:
                return min(a // c, a // d), max(b // c, b // d)
            case "%" if c > 0:
                return (0, 0) if c == d and self.divisor(node.left) % c == 0 else (0, d - 1)
            case "min":
                return min(a, c), min(b, d)
            case "max":
                return max(a, c), max(b, d)
            case "&" | "|" if min(a, c) >= 0 and max(b, d) <= 1:
                return (a & c, b & d) if node.op == "&" else (a | c, b | d)
            case "==" | "!=":
                always, never = a == b == c == d, b < c or d < a
                return _truth(always, never) if node.op == "==" else _truth(never, always)
            case "<" | ">=":
                return _truth(b < c, a >= d) if node.op == "<" else _truth(a >= d, b < c)
            case "<=" | ">":
                return _truth(b <= c, a > d) if node.op == "<=" else _truth(a > d, b <= c)
        return _INT64

    def divisor(self, term: Term) -> int:
        """A number of which an integer is always a multiple. For 0, that is 0."""
        if not isinstance(term, Node | str):
            return abs(int(term))
        low, high = self._bounds.get(term, _INT64)
        derived = self._divisor_of_result(term) if isinstance(term, Node) else 1
        return math.lcm(derived, self._divisors.get(term, 1), low if low == high else 1)

    def _divisor_of_result(self, node: Node) -> int:
        if node.op in ("+", "-", "%", "min", "max"):
            return math.gcd(self.divisor(node.left), self.divisor(node.right))
        if node.op == "*":
            return self.divisor(node.left) * self.divisor(node.right)
        if node.op == "//" and isinstance(node.right, int) and node.right > 0:
            quotient, remainder = divmod(self.divisor(node.left), node.right)
            return 1 if remainder else quotient
        return 1

    def alignment(self, view: View) -> int:
        """A power of two that divides the view's address."""
        base = FULL_ALIGNMENT
        if view.space == "argument":
            least = max(self.bounds(alignment_symbol(view.name))[0], 1)
            base = 1 << (least - 1).bit_length()
        return math.gcd(base, self.divisor(view.offset) * dtype_of(view.dtype).itemsize)


def _truth(always: bool, never: bool) -> _Bounds:
    return int(always), int(always or not never)
