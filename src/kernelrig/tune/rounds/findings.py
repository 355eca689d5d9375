"""Adding up the probes of one candidate into its `Coverage`."""

import dataclasses
import typing
from collections.abc import Callable

import msgspec

from kernelrig.plan.coverage import (
    Coverage,
    Difference,
    in_place_name,
    in_place_pairs,
    larger_scalar,
    other_sign,
)
from kernelrig.plan.interface import Interface
from kernelrig.plan.terms import Values, same_value
from kernelrig.tune.rounds.probe_shapes import Probe
from kernelrig.tune.workers.messages import ProbeResult

_DIFFERENCES: tuple[Difference, ...] = typing.get_args(Difference)


class Findings:
    """Each probe speaks for one subject: a kind of difference, an in-place pair or a scalar."""

    def __init__(self, interface: Interface, tuned: Values) -> None:
        self._interface, self._tuned = interface, dict(tuned)
        self._pairs = [in_place_name(*pair) for pair in in_place_pairs(interface, tuned)]
        self._pinned = {*interface.sizes, *(spec.name for spec in interface.scalars)}
        self._failures: dict[str, str] = {}  # by subject, like the next two
        self._timed_out: list[str] = []
        self._was_tried: dict[str, bool] = dict.fromkeys(self._pairs, False)
        self.is_cut_short = False  # by a reference that missed its deadline

    def still_needed(self, probe: Probe) -> Probe | None:
        """A variant that fails on other sizes serves only its own shape, so that is what to try."""
        if _subject(probe) in self._failures:
            return None
        if "sizes" not in self._failures or probe.values == self._tuned:
            return probe
        if probe.kind in ("empty", "strides"):
            self._failures[probe.kind] = self._failures["sizes"]
        if probe.kind not in ("unaligned", "scalars"):
            return None
        scalars = {spec.name: probe.values[spec.name] for spec in self._interface.scalars}
        return dataclasses.replace(probe, values=self._tuned | scalars)

    def add(self, probe: Probe, result: ProbeResult, shape: str) -> None:
        subject, outcome = _subject(probe), result.outcome
        self.is_cut_short = result.reference_timeout_s is not None
        # What is skipped here, for a limit, is refused by dispatch for the same reason.
        was_tried = outcome is not None and outcome.repeatable
        if not (probe.amplified or probe.negated):
            self._was_tried[subject] = self._was_tried.get(subject, False) or was_tried
        if outcome and result.has_failed:
            self._failures[subject] = f"at {shape}, {outcome.detail}"
            self._timed_out += [subject] if outcome.status == "timeout" else []
        elif outcome and outcome.status == "ok" and probe.kind in ("sizes", "scalars"):
            self._pinned = {n for n in self._pinned if same_value(probe.values[n], self._tuned[n])}

    def coverage(self) -> Coverage:
        failures, timed_out = dict(self._failures), list(self._timed_out)
        if self.is_cut_short:
            timed_out += (
                untried := [s for s in (*_DIFFERENCES, *self._pairs) if s not in failures]
            )
            failures |= dict.fromkeys(untried, "the reference did not finish, even at small sizes")
        for subject in (subject for subject, ever in self._was_tried.items() if not ever):
            failures.setdefault(subject, "the guards, the inputs or the reference allow no probe")

        def by_scalar(subject_of: Callable[[str], str]) -> dict[str, str]:
            subjects = {spec.name: subject_of(spec.name) for spec in self._interface.scalars}
            return {name: failures[each] for name, each in subjects.items() if each in failures}

        return Coverage(
            {kind: failures[kind] for kind in _DIFFERENCES if kind in failures},
            tuple(sorted(self._pinned)),
            by_scalar(larger_scalar),
            {pair: failures[pair] for pair in self._pairs if pair in failures} or msgspec.UNSET,
            tuple(timed_out) or msgspec.UNSET,
            by_scalar(other_sign) or msgspec.UNSET,
        )


def _subject(probe: Probe) -> str:
    if probe.amplified:  # it may just be unstable there, as with a long time step
        return larger_scalar(probe.amplified)
    if probe.negated:  # it may be meant for one sign, as the scale of a softmax is
        return other_sign(probe.negated)
    return in_place_name(*probe.in_place) if probe.in_place else probe.kind
