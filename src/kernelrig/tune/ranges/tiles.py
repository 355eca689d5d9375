"""A plan's tile edges along one size: where a grid grows or a guard flips, so its time jumps.

They only guide where to measure and where to change variants, so they need not be exact.
"""

import bisect
import contextlib
import functools
import math
from collections.abc import Iterator

import msgspec

from kernelrig.errors import ArgumentError
from kernelrig.plan.model import LaunchStep, Number, Plan
from kernelrig.plan.terms import Node, Term, Values, combine, evaluate, substitute, symbols_in

_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_UNITS, _COUNTLESS = "device.compute_units", 2**40
_SIZE = "size"


class Tiles(msgspec.Struct, frozen=True, omit_defaults=True):
    """An edge is the last size before a jump: `cdiv(m, 64)` has them at 64, 128 and so on.

    `periodic` has the first edge and the period of each division, and `limits` the edge of each
    comparison. With neither, the time is taken to grow smoothly, as if every size were an edge.
    `waves` is a term in a "size" that steps up each time the plan's blocks fill the device again.
    The plan serves only the sizes that `multiple` divides.
    """

    periodic: tuple[tuple[int, int], ...] = ()
    limits: tuple[int, ...] = ()
    waves: Term = 0
    multiple: int = 1

    def waves_at(self, size: int) -> int:
        return _count(self.waves, size)

    def end_of_tile(self, size: int, most: int) -> int:
        """The first edge from `size` on, or `most` if that comes sooner."""
        if not (self.periodic or self.limits):
            return min(size, most)
        edges = [size + (first - size) % max(period, 1) for first, period in self.periodic]
        return min([most, *edges, *(limit for limit in self.limits if limit >= size)])


@functools.lru_cache(maxsize=4096)
def _count(term: Term, size: int) -> int:
    try:
        return int(evaluate(term, {_SIZE: size}))
    except ArgumentError:
        return 0


def tiles_of(plan: Plan, size: str, env: Values, first: int, last: int) -> Tiles:
    """From `first` to `last`, with the other values as in `env`."""
    launches = [step for step in plan.steps if isinstance(step, LaunchStep)]
    grids = (term for step in launches for term in step.grid)
    periodic, limits = set[tuple[int, int]](), set[int]()
    for node in {node for term in (*plan.guards, *grids) for node in _jumps(term, size)}:
        edge = _next_edge(node, size, env, first, last)
        following = _next_edge(node, size, env, edge + 1, last)
        if node.op != "//":
            limits.update(each for each in (edge, following) if each < last)
        elif following < last:
            periodic.add((edge, following - edge))
        else:
            limits.add(edge)  # even at `last`, which says that one tile spans the range
    edges = tuple(sorted(periodic)), tuple(sorted(limits))
    return Tiles(*edges, _waves(launches, size, env), multiple_of(plan, size, env))


def _waves(launches: list[LaunchStep], size: str, env: Values) -> Term:
    """How many times the plan's blocks fill the device, or a number that steps with that.

    A persistent kernel caps its grid at the number of compute units. So the grids are worked out
    for a device with countless units, where there is a block for each tile. But a kernel that is
    passed a function of both the size and the units cuts its tiles to fit. That number, such as a
    count of tiles, then grows by a step with each wave, and stands in for them.
    """
    numbers = (arg.value for step in launches for arg in step.args if isinstance(arg, Number))
    for term in numbers:
        if {size, _UNITS} <= {*symbols_in(term)}:
            with contextlib.suppress(ArgumentError):
                return substitute(term, {**env, size: _SIZE})
    units = int(env[_UNITS])
    waves: Term = 0
    values = {**env, size: _SIZE, _UNITS: _COUNTLESS}
    for step in launches:
        with contextlib.suppress(ArgumentError):
            blocks: Term = 1
            for term in step.grid:
                blocks = combine("*", blocks, substitute(term, values))
            waves = combine("+", waves, combine("//", combine("+", blocks, units - 1), units))
    return waves


def multiple_of(plan: Plan, size: str, env: Values) -> int:
    """16 for a guard such as `m % 16 == 0`. Above 1, the plan serves no interval as a whole."""
    multiple = 1
    for node in (node for guard in plan.guards for node in _nodes(guard)):
        if node.op == "%" and size in symbols_in(node.left):
            with contextlib.suppress(ArgumentError):
                multiple = math.lcm(multiple, _period(node, size, env))
    return multiple


def _period(remainder: Node, size: str, env: Values) -> int:
    """A factor of the size may do part of the dividing: `m * n % 64` has 4 where n is 16."""
    divisor = int(evaluate(remainder.right, env)) or 1
    factor, later = (int(evaluate(remainder.left, {**env, size: at})) for at in (1, divisor + 1))
    is_proportional = later == factor * (divisor + 1)
    return divisor // math.gcd(divisor, factor) if is_proportional else divisor


def _nodes(term: Term) -> Iterator[Node]:
    if isinstance(term, Node):
        yield term
        yield from _nodes(term.left)
        yield from _nodes(term.right)


def _jumps(term: Term, size: str) -> list[Node]:
    """The innermost divisions and comparisons of `size`: the others change only with them."""
    if not isinstance(term, Node) or size not in symbols_in(term):
        return []
    inner = _jumps(term.left, size) + _jumps(term.right, size)
    is_monotonic = all(node.op != "%" or size not in symbols_in(node) for node in _nodes(term))
    return inner or ([term] if term.op in ("//", *_COMPARISONS) and is_monotonic else [])


def _next_edge(node: Node, size: str, env: Values, start: int, last: int) -> int:
    """The last size up to `last` at which `node` has the value that it has at `start`."""

    def value(at: int) -> object:
        try:
            return evaluate(node, {**env, size: at})
        except ArgumentError:
            return None

    before, later = value(start), range(start + 1, last + 1)
    return start + bisect.bisect_left(later, True, key=lambda at: value(at) != before)
