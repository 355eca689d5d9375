"""An op, made ready for one kind of device: its spaces, its traces and its travelling truth."""

import functools
import shlex
from collections.abc import Sequence
from pathlib import Path

from kernelrig.backends.protocol import DeviceInfo
from kernelrig.errors import ArgumentError
from kernelrig.ops.op import Op, Problem
from kernelrig.ops.planner import PlanDevice
from kernelrig.ops.tracing import Algorithm, Trace, Tracer, suited
from kernelrig.plan.terms import Value, Values
from kernelrig.tune.options import Options
from kernelrig.tune.parcel import packed_truth
from kernelrig.tune.results import assignments
from kernelrig.tune.search import Point
from kernelrig.tune.space import Space

_SUITES = Path(__file__).resolve().parent.parent / "suites"


def chosen_algorithms(op: Op, plans: Sequence[str], config: Values) -> list[Algorithm]:
    """The plans that were asked for, and that have every tunable in `config`."""
    algorithms = op._plans(plans)
    fitting = [a for a in algorithms if config.keys() <= a.tunables.keys()]
    if not fitting:
        max(algorithms, key=lambda a: len(config.keys() & a.tunables.keys())).check_config(config)
    return fitting


def space_of(algorithm: Algorithm, config: Values, fixed: Values, device: PlanDevice) -> Space:
    """A tunable in `config` has that one value, whether or not it is listed."""
    tunables = {
        name: values if name not in config else [_as_listed(config[name], values)]
        for name, values in algorithm.tunables.items()
    }
    return Space(tunables, algorithm.constraints, {"device": device, **fixed})


def _as_listed(value: Value, listed: Sequence[Value]) -> Value:
    return next((each for each in listed if each == value or str(each) == str(value)), value)


class Entrant:
    def __init__(self, op: Op, target: PlanDevice, options: Options) -> None:
        self.op, self._options = op, options
        chosen = chosen_algorithms(op, options.plans, options.config)
        self.algorithms = {a.name: a for a in suited(chosen, target, op.name)}
        self.favourites: list[Point] = []  # the winners of earlier problems, latest first
        self._tracer = Tracer(op._interface, target)
        self._trace = functools.lru_cache(maxsize=2048)(self._trace_anew)

    def spaces(self, values: Values) -> dict[str, Space]:
        spaces = {
            n: space_of(a, self._options.config, values, self._tracer.device)
            for n, a in self.algorithms.items()
        }
        if not any(space.size for space in spaces.values()):
            pinned = (
                f" with {assignments(dict(self._options.config))}" if self._options.config else ""
            )
            raise ArgumentError(f"the constraints of {self.op.name} leave no configuration{pinned}")
        return {name: space for name, space in spaces.items() if space.size}

    def trace(self, point: Point, values: Values) -> Trace:
        return self._trace(point, tuple(self.op._interface.statics_in(values).items()))

    def _trace_anew(self, point: Point, statics: tuple[tuple[str, Value], ...]) -> Trace:
        return self._tracer.trace(self.algorithms[point.plan], point.config, dict(statics))

    def reference_trace(self, values: Values) -> Trace | None:
        algorithm = self.op._reference_plan()
        statics = self.op._interface.statics_in(values)
        return None if algorithm is None else self._tracer.trace(algorithm, {}, statics)

    @functools.cached_property
    def fingerprint(self) -> str:
        return self.op._truth.fingerprint()

    @functools.cached_property
    def truth(self) -> bytes:
        return packed_truth(self.op)

    def command(self, problem: Problem, point: Point, info: DeviceInfo) -> str | None:
        """The command line that tries just this candidate. An op from a notebook has none."""
        file, options = self.op._file, self._options
        if file is None:
            return None
        words = ["kernelrig", "bench" if options.timed else "check"]
        words.append(self.op.name if file.is_relative_to(_SUITES) else f"{file}:{self.op.name}")
        words += ["--shape", assignments(problem.shape)] if problem.shape else []
        words += ["--plan", point.plan]
        words += ["--config", assignments(point.config)] if point.items else []
        words += ["--device", info.id, "--timeout", f"{options.timeout_s:g}"]
        words += ["--seed", str(options.data.seed)] if options.data.seed else []
        words += ["--pattern", options.data.pattern] if options.data.pattern != "random" else []
        words += ["--guard-pages"] if options.guard_pages else []
        words += ["--hot"] if options.hot else []
        return shlex.join(words)
