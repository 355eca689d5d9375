"""Judging the values that a plan wrote: against the reference, and by the op's validators."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from kernelrig.abi.dtypes import DType, kind_of
from kernelrig.measure.validation import error_report, user_validators
from kernelrig.measure.validation.device_checks import (
    OutputCheck,
    Tally,
    device_checks_of,
    expected_type,
    lanes_of,
)
from kernelrig.measure.validation.fixture import PADDING, Fixture
from kernelrig.measure.validation.guarded import Guarded
from kernelrig.measure.validation.verdict import OK, Mismatch, Verdict
from kernelrig.memory.array import DeviceArray
from kernelrig.plan.interface import ArrayLayout

Run = Mapping[str, DeviceArray]  # the bytes of each written array


def enqueue_comparison(
    fixture: Fixture,
    name: str,
    first: DeviceArray,
    second: Guarded,
    poisons: tuple[int, int] | None,
) -> dict[str, Tally]:
    """`poisons` are the bytes that filled the output before each run, if it started as poison."""
    return device_checks_of(fixture.device).compare(
        OutputCheck(
            second.memory,
            second.offset,
            first,
            fixture.expected[name],
            fixture.used.get(name),
            fixture.layouts[name].dtype,
            fixture.tolerances[name],
            poisons or (PADDING, PADDING),
            poisons is not None,
        )
    )


def judge_one_run(
    fixture: Fixture, buffers: Mapping[str, Guarded], *, is_brief: bool = False
) -> Verdict:
    run = {spec.name: buffers[spec.name].data for spec in fixture.written}
    tallies = {
        name: enqueue_comparison(fixture, name, run[name], buffers[name], None) for name in run
    }
    device_checks_of(fixture.device).read()
    return judge(fixture, [run], tallies, is_brief=is_brief)


def judge(
    fixture: Fixture,
    runs: Sequence[Run],
    tallies: Mapping[str, Mapping[str, Tally]],
    *,
    is_brief: bool = False,
) -> Verdict:
    """`tallies` compare the first and last of `runs`, and have been read.

    A verdict that `is_brief` lacks the size and pattern of the errors, which can take seconds.
    """
    for name, found in tallies.items():
        for kind, tally in _failed_checks(fixture, name, found):
            run = runs[0 if kind == "first_wrong" else -1]
            detail = _wrong_values(fixture, name, runs, kind, tally)
            if not is_brief:
                detail += _errors(fixture, name, runs, kind, tally) + _hint(fixture, name, found)
            return Verdict("wrong", detail, mismatch=Mismatch.of(fixture, run, "reference"))
    for run in runs if fixture.criteria.validators else ():
        if (objection := user_validators.objection(fixture, run)) is not None:
            return Verdict("wrong", objection, mismatch=Mismatch.of(fixture, run, "validator"))
    return OK


def _failed_checks(
    fixture: Fixture, name: str, tallies: Mapping[str, Tally]
) -> Iterator[tuple[str, Tally]]:
    """The gravest first."""
    for kind in ("unwritten", "not_finite", "first_wrong", "second_wrong", "unsteady"):
        allowed = 0 if kind in ("unwritten", "not_finite") else fixture.tolerances[name].mismatches
        if tallies[kind].count > allowed:
            yield kind, tallies[kind]


def _wrong_values(fixture: Fixture, name: str, runs: Sequence[Run], kind: str, tally: Tally) -> str:
    layout, tolerance = fixture.layouts[name], fixture.tolerances[name]
    lanes = lanes_of(layout.dtype)
    index = index_at(layout, at := tally.first // lanes) or []
    first, second = (element_at(run[name], at, layout.dtype) for run in (runs[0], runs[-1]))
    got = first if first == second else f"{first} in one run and {second} in another"
    expected = element_at(fixture.expected[name], at, expected_type(layout.dtype))
    limits = f" (rtol {tolerance.rtol:.2g}, atol {tolerance.atol:.2g})" if tolerance.rtol else ""
    what = {
        "unwritten": "were never written",
        "not_finite": "are NaN or infinite",
        "unsteady": f"differ between two runs{limits}",
    }.get(kind, f"differ{limits}")
    head = f"{name}{index}: got {'nothing' if kind == 'unwritten' else got}, expected {expected}"
    return f"{head}; {tally.count} of {layout.size * lanes} {what}"


def _errors(fixture: Fixture, name: str, runs: Sequence[Run], kind: str, tally: Tally) -> str:
    layout, tolerance = fixture.layouts[name], fixture.tolerances[name]
    index = index_at(layout, tally.first // lanes_of(layout.dtype)) or []
    versions = [fixture.view(name, run[name]).numpy() for run in runs]
    clauses = error_report.describe(
        name, versions, fixture.expected_on_host(name), tolerance, index, sizes=kind != "unwritten"
    )
    return "".join(f"; {clause}" for clause in clauses)


def _hint(fixture: Fixture, name: str, tallies: Mapping[str, Tally]) -> str:
    """Each run has its own poison, so an output that builds on it is never the same twice."""
    layout, unsteady = fixture.layouts[name], tallies["unsteady"].count
    is_built_on = name not in fixture.originals and unsteady > tallies["unwritten"].count
    is_built_on &= 2 * unsteady > layout.size * lanes_of(layout.dtype)
    hint = "; look for a read past an input's end, or if it is read before it is written, p.fill it"
    return hint if is_built_on else ""


def element_at(memory: DeviceArray, offset: int, dtype: DType) -> str:
    value = memory.window(offset * dtype.itemsize, 1, dtype).numpy().item()
    is_exact = kind_of(dtype) in ("int", "bool")
    return str(value) if is_exact else f"{value:.{max(dtype.itemsize * 2, 5)}g}"


def index_at(layout: ArrayLayout, offset: int) -> list[int] | None:
    """The index of the element at `offset`, or None if that is padding."""
    index = [0] * len(layout.shape)
    for axis in np.argsort(layout.strides)[::-1]:
        if layout.strides[axis]:
            index[axis] = min(offset // layout.strides[axis], layout.shape[axis] - 1)
            offset -= index[axis] * layout.strides[axis]
    return None if offset else index
