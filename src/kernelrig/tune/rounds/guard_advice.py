"""After a problem's rounds: whether a missing guard costs its best plan vector loads."""

from collections.abc import Sequence

from kernelrig.abi.signature import Binary
from kernelrig.compilers.unit import Unit
from kernelrig.ops.triton.advice import warn_of_missing_guards
from kernelrig.plan.executable import environment
from kernelrig.tune.op_target import OpTarget
from kernelrig.tune.results import ProblemResult
from kernelrig.tune.rounds.context import RunContext


def advise(context: RunContext, target: OpTarget, result: ProblemResult) -> None:
    plans = result._shippable().candidates
    valid = [each for each in plans if each.status == "ok" and each.plan_digest]
    best_of_plans = {each.plan: each._point for each in reversed(valid)}
    traces = [target.trace(point, result.values) for point in best_of_plans.values()]

    def compile_all(units: Sequence[Unit]) -> list[Binary]:
        futures = [context.builds.compile(unit) for unit in units]
        context.wait_for_all(futures)
        context.builds.store_finished()
        return [future.result() for future in futures]

    env = environment(result.interface, result.values, context.device)
    warn_of_missing_guards(result.interface, traces, env, compile_all)
