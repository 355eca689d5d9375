"""The validation that every candidate gets: two runs on poisoned memory."""

from dataclasses import replace

from kernelrig.measure.validation import late_writes
from kernelrig.measure.validation.fixture import Fixture
from kernelrig.measure.validation.host_calls import stream_check_of
from kernelrig.measure.validation.trial import Placement, Trial
from kernelrig.measure.validation.verdict import Verdict
from kernelrig.plan.executable import Executable


def validate(
    fixture: Fixture, executable: Executable, placement: Placement | None = None
) -> Verdict:
    trial = Trial(fixture, executable, placement)
    verdict = trial.judge()
    if functions := executable.host_functions:
        escape, warnings = stream_check_of(fixture.device).review(functions, trial.run_on)
        if escape:
            return Verdict("wrong", escape)
        verdict = replace(verdict, warnings=(*verdict.warnings, *warnings))
    if verdict.status == "wrong" and trial.scratch and trial.judge(zeroed_scratch=True).is_ok:
        return verdict.because("it is right only if scratch starts as zeros, so p.fill it")
    if verdict.is_ok and late_writes.is_needed(trial.program):
        late = trial.judge(with_late_writes=True)
        if not late.is_ok:
            return replace(late, status="wrong").because(late_writes.ADVICE)
    return verdict
