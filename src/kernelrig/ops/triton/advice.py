"""Finding the missing guards that would let a Triton kernel load and store wider vectors.

Many hints change nothing, so the answer comes from compiling the kernel with more of them.
"""

import math
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from kernelrig.abi.dtypes import dtype_of
from kernelrig.abi.signature import Binary
from kernelrig.compilers.unit import Unit
from kernelrig.errors import ArgumentError, CompileError
from kernelrig.ops.facts import Facts
from kernelrig.ops.tracing import Trace
from kernelrig.ops.triton import lowering
from kernelrig.ops.triton.specialisation import MAX_DIVISOR
from kernelrig.ops.views import PlanArray
from kernelrig.plan import model
from kernelrig.plan.executable import alignment_symbol
from kernelrig.plan.interface import Interface
from kernelrig.plan.terms import Node, Term, Values, evaluate, show, symbols_in

_CompileAll: TypeAlias = Callable[[Sequence[Unit]], Sequence[Binary]]


def warn_of_missing_guards(
    interface: Interface, traces: Sequence[Trace], env: Values, compile_all: _CompileAll
) -> None:
    """Warn of each launch that would make wider accesses with more guards, which hold at `env`.

    Only the trace with the most guards counts: any other may be there for the calls it refuses.
    A launch is warned of again only for a guard that no earlier warning has named.
    """
    in_triton = [each for each in traces if each.triton_launches]
    if not in_triton:
        return
    trace = max(in_triton, key=lambda each: len(each.plan.guards))
    for index, launch in trace.triton_launches.items():
        trial = _Trial(interface, trace.plan, launch, compile_all)
        try:
            needed = trial.needed(trial.possible(env))
        except CompileError:  # a kernel need not compile with every hint
            continue
        title = f"{trace.places[index]}: {launch.call.kernel.__name__}"
        if new := {(title, guard) for guard in needed} - trace.advised_guards:
            trace.advised_guards.update(new)
            warnings.warn(
                f"{title} would load and store wider vectors with p.require({', '.join(needed)}). "
                "Another plan can take the calls that those refuse",
                RuntimeWarning,
                stacklevel=1,
            )


def _value_at(term: Term, env: Values) -> int | None:
    """None if it needs a device that is not there, or is undefined at these sizes."""
    try:
        return int(evaluate(term, env))
    except ArgumentError:
        return None


class _Trial:
    """Compiles one launch with more guards. Each goes by the text that a user would write."""

    def __init__(
        self,
        interface: Interface,
        plan: model.Plan,
        launch: lowering.Launch,
        compile_all: _CompileAll,
    ) -> None:
        self._interface, self._plan, self._launch = interface, plan, launch
        self._compile_all = compile_all

    def _facts(self, more: Mapping[str, Term]) -> Facts:
        return Facts(self._interface, [*self._plan.guards, *more.values()])

    def possible(self, env: Values) -> dict[str, Term]:
        """Each guard that holds at `env` and adds a hint. Sizes come before their products."""
        found: dict[str, Term] = {}
        operands = [each for name, each in self._launch.operands.items() if "." not in name]
        terms = [each.value for each in operands if isinstance(each, model.Number)]
        for term in sorted(terms, key=lambda each: len(symbols_in(each))):
            found |= self._on_number(term, self._facts(found), env)
        for view in (each for each in operands if isinstance(each, model.View)):
            found |= self._on_array(view, self._facts(found), env)
        return found

    def _on_number(self, term: Term, facts: Facts, env: Values) -> dict[str, Term]:
        if not facts.is_integer(term) or facts.value(term) is not None:
            return {}
        if (value := _value_at(term, env)) is None:
            return {}
        divisor = math.gcd(value, MAX_DIVISOR)
        if value == 1 and term in self._interface.stride_symbols:
            guard = Node("==", term, 1)
        elif facts.divisor(term) % divisor:
            guard = Node("==", Node("%", term, divisor), 0)
        else:
            return {}
        return {re.sub(r"\.stride(\d+)", r".strides[\1]", show(guard)): guard}

    def _on_array(self, view: model.View, facts: Facts, env: Values) -> dict[str, Term]:
        if (offset := _value_at(view.offset, env)) is None:
            return {}
        base = int(env.get(alignment_symbol(view.name), MAX_DIVISOR))
        alignment = math.gcd(base, offset * dtype_of(view.dtype).itemsize, MAX_DIVISOR)
        if alignment <= facts.alignment(view):
            return {}
        name = view.name if view.offset == 0 else f"{view.name}[...]"
        return {f"{name}.aligned({alignment})": PlanArray(view).aligned(alignment)._term}

    def needed(self, possible: dict[str, Term]) -> list[str]:
        """Of the `possible` guards, those that leave the fewest narrow accesses."""
        (narrow,) = self._narrow_with([{}])
        if not (narrow and possible) or (fewest := self._narrow_with([possible])[0]) >= narrow:
            return []
        others = [{t: guard for t, guard in possible.items() if t != text} for text in possible]
        counts = zip(possible.items(), self._narrow_with(others), strict=True)
        needed = {text: guard for (text, guard), count in counts if count > fewest}
        # If either of two guards would do, leaving out one at a time finds neither needed.
        return list(needed if self._narrow_with([needed])[0] <= fewest else possible)

    def _narrow_with(self, choices: Sequence[Mapping[str, Term]]) -> list[int]:
        call, unit = self._launch.call, self._launch.unit
        launches = (
            lowering.specialised(call, self._facts(more), unit.backend, unit.arch)
            for more in choices
        )
        binaries = self._compile_all([each.unit for each in launches])
        return [each.launch.narrow_accesses if each.launch else 0 for each in binaries]
