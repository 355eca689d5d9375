"""Predicting what a probe will cost, so that an op that is quadratic in a size gets small ones."""

import math
from collections.abc import Sequence

from kernelrig.plan.terms import Values

_ALLOWANCE_S = 0.5
_TUNED_FACTOR = 4  # a probe may also cost this many times the tuned problem
_EXPONENT = 2  # of each size. A steeper op may run into the deadline, and is then cut back


class ProbeCosts:
    """Seconds for the op's inputs, its reference and the plan's runs."""

    def __init__(self, sizes: Sequence[str], tuned: Values, tuned_s: float) -> None:
        self._sizes, self._known = sizes, [(tuned, tuned_s)]
        self._allowance_s = max(_ALLOWANCE_S, _TUNED_FACTOR * tuned_s)

    def add(self, values: Values, seconds: float) -> None:
        self._known.append((values, seconds))

    def is_affordable(self, values: Values) -> bool:
        """Whether any known problem, with its sizes raised to these, stays within the allowance."""
        return any(
            seconds * self._growth(known, values) ** _EXPONENT <= self._allowance_s
            for known, seconds in self._known
        )

    def _growth(self, known: Values, values: Values) -> float:
        ratios = (int(values[name]) / max(int(known[name]), 1) for name in self._sizes)
        return math.prod(max(ratio, 1) for ratio in ratios)
