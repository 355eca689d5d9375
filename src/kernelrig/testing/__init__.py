"""For your own test suite. With kernelrig installed, pytest also has a `device` fixture."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernelrig.ops.op import Op
    from kernelrig.tune.api import Shapes

__all__ = ["assert_valid"]


def assert_valid(op: Op, shapes: Shapes, **options: Any) -> None:
    """Fail unless every configuration is right, and each shape has one that runs.

    `options` are those of `kernelrig.tune.check`, such as `device`, `config` and `pattern`.
    """
    __tracebackhide__ = True
    from kernelrig.tune import check  # pytest imports this package in every session

    results = check(op, shapes, **options)
    if results.interrupted:
        raise KeyboardInterrupt
    complaints = []
    for problem in results.problems:
        where = f"{problem.op} at {problem} on {problem.device.id}"
        failures = [each for each in problem.candidates if each.failed]
        complaints += [f"{where}, {each}: {each.status}: {each.detail}" for each in failures]
        if not failures and all(each.status != "ok" for each in problem.candidates):
            reason = problem.note or problem.candidates[0].detail
            complaints.append(f"{where}: no configuration ran ({reason})")
    if complaints:
        raise AssertionError("\n".join(complaints))
