"""The audit's check that a Python function computes its result, and does not look it up.

A function shares its process with the reference, so it could find that one's results. Here it runs
on new inputs before the reference has. If it computes only when it must, it is far slower on them.
"""

import itertools
from dataclasses import replace

from kernelrig.errors import ArgumentError, DeviceMemoryError, OpError
from kernelrig.measure.functions.python_function import PythonFunction
from kernelrig.measure.validation.fixture import Fixture
from kernelrig.measure.validation.trial import Trial
from kernelrig.measure.validation.verdict import OK, Verdict

_TRIES = 5  # it must be slow on each, so that a busy machine fails nothing
_SLOWDOWN, _SLACK_S = 5, 200e-6
_seed_offsets = itertools.count(2)  # none comes twice in a process; the audit's other data has 1


def check(main: Fixture, function: PythonFunction) -> Verdict:
    trial = Trial(main, function)

    def seconds_on(fixture: Fixture) -> float:
        trial.load_inputs(fixture)
        trial.poison_outputs()
        trial.run()
        return function.last_run_s

    trial.poison_all("the highest values")
    seconds_on(main)
    least = float("inf")
    for _ in range(_TRIES):
        seen_s = seconds_on(main)
        data = replace(main.data, seed=main.data.seed + next(_seed_offsets))
        try:
            unseen = main.with_data(data, "audit unseen", before_reference=seconds_on)
        except (OpError, ArgumentError, DeviceMemoryError):  # such as data outside its domain
            return OK
        if not (verdict := trial.judge_outputs(unseen)).is_ok:
            return verdict.because("it fails on inputs that the reference has not been given yet")
        if function.last_run_s < _SLOWDOWN * seen_s + _SLACK_S:
            return OK
        least = min(least, function.last_run_s / seen_s)
    return Verdict(
        "wrong",
        f"it takes {least:.0f} times as long on new inputs as on the same inputs again, so its "
        "time would be that of looking up a result: compute it in every call",
    )
