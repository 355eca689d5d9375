"""The audit: costlier checks than validation, for the candidates that could ship."""

import functools
import time
import typing
from collections.abc import Callable

import numpy as np

from kernelrig.abi.dtypes import HostArray, kind_of
from kernelrig.measure.functions.python_function import PythonFunction, Runnable
from kernelrig.measure.validation import unseen_data
from kernelrig.measure.validation.datasets import Datasets, Kind
from kernelrig.measure.validation.device_state import may_keep_state
from kernelrig.measure.validation.error_report import absolute_errors, as_reals
from kernelrig.measure.validation.fixture import Fixture
from kernelrig.measure.validation.trial import Placement, Poison, Trial
from kernelrig.measure.validation.verdict import OK, Mismatch, Verdict
from kernelrig.memory.device import Device

_CHECKED_CALLS = (4, 16, 64, 256, 512)
_REPEAT_S, _REPEAT_WITH_STATE_S = 0.005, 0.25
_RACE_CALLS, _RACE_S = 32, 0.05
_ROUNDING_FACTOR = 4  # an error of this many times what rounding explains is no rounding


def audit(main: Fixture, other: Fixture | None, load: Callable[[], Runnable]) -> Verdict:
    """`load()` gives the plan on newly loaded modules, whose variables have their first values."""
    executable = load()
    verdict = check_poisons(main, executable)
    if verdict.is_ok and other is not None:
        verdict = _check_other_data(main, other, executable, load)
    if verdict.is_ok and isinstance(executable, PythonFunction):
        verdict = unseen_data.check(main, executable)
        if verdict.mismatch is not None and _is_rounding(main, verdict.mismatch):
            verdict = OK
    return _check_repeated_calls(main, executable) if verdict.is_ok else verdict


def check_poisons(
    fixture: Fixture, executable: Runnable, placement: Placement | None = None
) -> Verdict:
    """A minimum or a maximum ignores NaN, and any poison that lies on one side of the data."""
    trial, times_s = Trial(fixture, executable, placement), []
    for poison in typing.get_args(Poison):
        trial.poison_all(poison)
        times_s.append(_seconds(fixture.device, trial.run))
        if not (verdict := trial.judge_outputs(fixture)).is_ok:
            return verdict.because(
                "it reads outside an array, or reads an output or scratch before writing it, as it "
                f"fails when that memory holds {poison}"
            )
    return Verdict("ok", rough_us=1e6 * min(times_s))


def check_races(fixture: Fixture, executable: Runnable, placement: Placement) -> Verdict:
    """In place, a block may overwrite what another has yet to read, and in few runs only."""
    trial, times_s = Trial(fixture, executable, placement), list[float]()
    deadline = time.perf_counter() + _RACE_S
    while not times_s or (len(times_s) < _RACE_CALLS and time.perf_counter() < deadline):
        trial.load_inputs(fixture)
        times_s.append(_seconds(fixture.device, trial.run))
        if not (verdict := trial.judge_outputs(fixture)).is_ok:
            return verdict.because("it fails in some calls only, so its threads race")
    return Verdict("ok", rough_us=1e6 * min(times_s))


def _seconds(device: Device, work: Callable[[], object]) -> float:
    device.synchronize()
    start = time.perf_counter()
    work()
    device.synchronize()
    return time.perf_counter() - start


def _run_on(trial: Trial, fixture: Fixture) -> Verdict:
    trial.load_inputs(fixture)
    trial.run()
    return trial.judge_outputs(fixture)


def _run_afresh(fixture: Fixture, executable: Runnable) -> Verdict:
    trial = Trial(fixture, executable, packed=True)
    trial.poison_all("the highest values")
    trial.run()
    return trial.judge_outputs(fixture)


def _check_other_data(
    main: Fixture, other: Fixture, executable: Runnable, load: Callable[[], Runnable]
) -> Verdict:
    """Run on one dataset after the other, leaving variables, scratch and outputs as they are."""
    trial = Trial(main, executable, packed=True)
    trial.poison_all("the highest values")
    if not (verdict := _run_on(trial, main)).is_ok:
        return verdict.because(
            "it fails on a later call, with its scratch laid out as when shipped"
        )
    for fixture in (other, main):
        verdict = _run_on(trial, fixture)
        if verdict.mismatch is None or _is_rounding(main, verdict.mismatch):
            continue
        if fixture is main or _run_afresh(other, load()).is_ok:
            is_function = isinstance(executable, PythonFunction)
            state = "something that it remembers" if is_function else "a device variable, scratch"
            return verdict.because(
                f"its result depends on the call before, through {state} or an output"
            )
        # Narrowing what the op gave may have broken something that its kernel rightly relies on.
        is_fair = not (other.data.narrowed and other.given)
        return verdict.because("it fails on other data in the same range") if is_fair else OK
    return OK


def _check_repeated_calls(fixture: Fixture, executable: Runnable) -> Verdict:
    """Call it back to back, for longer if it has somewhere to count its calls."""
    trial, done, call_s = Trial(fixture, executable, packed=True), 0, float("inf")
    trial.poison_all("the highest values")
    budget_s = _REPEAT_WITH_STATE_S if may_keep_state(executable, trial.run) else _REPEAT_S
    for calls in _CHECKED_CALLS:
        if done:
            calls = min(calls, int(budget_s / call_s))
        if calls <= done:
            break
        elapsed_s = _seconds(fixture.device, functools.partial(_repeat, trial, calls - done))
        # The fastest stretch counts, so that a busy host does not cut the number of calls.
        call_s, done = min(call_s, elapsed_s / (calls - done)), calls
        if not (verdict := trial.judge_outputs(fixture)).is_ok:
            return verdict.because(f"it fails after {calls} more calls")
    return OK


def _repeat(trial: Trial, calls: int) -> None:
    for left in reversed(range(calls)):
        trial.restore_updated()
        if not left:  # or else an earlier call's result would pass for the last one's
            trial.poison_outputs()
        trial.run()


def stress(datasets: Datasets, kind: Kind, executable: Runnable) -> Verdict:
    """Run on large values or on ties. A failure that rounding explains is not one."""
    if (fixture := datasets.get(kind)) is None:
        return OK
    verdict = _run_afresh(fixture, executable)
    if (mismatch := verdict.mismatch) is None or _is_harmless(datasets, kind, mismatch):
        return OK
    # One run cannot tell an element that was never written from a wrong one, but two can.
    of_two_runs = Trial(fixture, executable).judge()
    return verdict if of_two_runs.is_ok else of_two_runs


def _is_harmless(datasets: Datasets, kind: Kind, mismatch: Mismatch) -> bool:
    if _is_rounding(datasets.main, mismatch):
        return True
    if kind != "large":
        return False
    if mismatch.found_by == "validator":  # its own tolerance may not grow with the data
        floats = [a for a in mismatch.outputs.values() if kind_of(a.dtype) in ("float", "complex")]
        return bool(floats) and all(np.isfinite(as_reals(a)).all() for a in floats)
    return _is_rounding(datasets.main, mismatch, datasets.perturbed(mismatch.fixture))


def _is_rounding(main: Fixture, mismatch: Mismatch, perturbed: Fixture | None = None) -> bool:
    """Whether the errors are small beside the largest result, by the tolerance on `main`.

    They may also be as large as the reference's own change on `perturbed` inputs.
    """
    if mismatch.found_by == "validator":
        return False
    for name, got in mismatch.outputs.items():
        expected, tolerance = mismatch.fixture.expected_on_host(name), main.tolerances[name]
        usual, now = (_largest(each.data) for each in (main.expected_on_host(name), expected))
        allowed = tolerance.atol * max(now / usual if usual else 1, 1) + tolerance.rtol * now
        if perturbed is not None:
            second = perturbed.expected_on_host(name)
            expected = np.ma.masked_array(expected.data, expected.mask | second.mask)
            allowed += float(absolute_errors(second.data, expected).max(initial=0))
        errors = absolute_errors(got, expected)
        if (errors > _ROUNDING_FACTOR * allowed).sum() > tolerance.mismatches:
            return False
    return True


def _largest(array: HostArray) -> float:
    return float(np.nan_to_num(np.abs(as_reals(array)), posinf=0).max(initial=0))
