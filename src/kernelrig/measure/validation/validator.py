"""The validation that every candidate gets: two runs on poisoned memory."""

from dataclasses import replace

from kernelrig.launch.program import Program
from kernelrig.measure.functions.python_function import PythonFunction, Runnable
from kernelrig.measure.validation import late_writes
from kernelrig.measure.validation.fixture import Fixture
from kernelrig.measure.validation.host_calls import stream_check_of
from kernelrig.measure.validation.trial import Placement, Trial
from kernelrig.measure.validation.verdict import Verdict


def validate(fixture: Fixture, executable: Runnable, placement: Placement | None = None) -> Verdict:
    trial = Trial(fixture, executable, placement)
    verdict = trial.judge()
    escape, warnings = _review_streams(executable, trial)
    if escape:
        return Verdict("wrong", escape)
    if fixture.is_all_masked and not fixture.criteria.validators:
        warnings += ("the reference masks every element, so no value was compared",)
    verdict = replace(verdict, warnings=(*verdict.warnings, *warnings))
    if verdict.status == "wrong" and trial.scratch and trial.judge(zeroed_scratch=True).is_ok:
        return verdict.because("it is right only if scratch starts as zeros, so p.fill it")
    if (
        verdict.is_ok
        and isinstance(trial.program, Program)
        and late_writes.is_needed(trial.program)
    ):
        late = trial.judge(with_late_writes=True)
        if not late.is_ok:
            return replace(late, status="wrong").because(late_writes.ADVICE)
    return verdict


def _review_streams(runnable: Runnable, trial: Trial) -> tuple[str | None, tuple[str, ...]]:
    """Only host code can launch on another stream than the one that it is given."""
    if isinstance(runnable, PythonFunction):
        if runnable.is_on_device:
            return stream_check_of(runnable.device).review_function(trial.run_on)
    elif functions := runnable.host_functions:
        return stream_check_of(runnable.device).review(functions, trial.run_on)
    return None, ()
