"""An op prepared for one kind of device: its search spaces and its traced plans."""

import functools
from collections.abc import Sequence

from msgspec.structs import replace

from kernelrig.ops.fingerprint import MAKER, fingerprint
from kernelrig.ops.op import Op
from kernelrig.ops.planner import PlanDevice
from kernelrig.ops.tracing import Algorithm, Trace, Tracer, suited
from kernelrig.plan.terms import Value, Values, as_listed
from kernelrig.tune.search import Point
from kernelrig.tune.space import Space
from kernelrig.tune.workers.packed_function import PackedFunction


def chosen_algorithms(op: Op, plans: Sequence[str], config: Values) -> list[Algorithm]:
    """The plans that were asked for, and that have every tunable in `config`."""
    algorithms = op._plans(plans)
    fitting = [a for a in algorithms if config.keys() <= a.tunables.keys()]
    if not fitting:
        max(algorithms, key=lambda a: len(config.keys() & a.tunables.keys())).check_config(config)
    return fitting


class OpTarget:
    """`plans` and `config` narrow the spaces, as `--plan` and `--config` do."""

    def __init__(self, op: Op, device: PlanDevice, plans: Sequence[str], config: Values) -> None:
        self.op, self._device, self._config = op, device, config
        chosen = suited(chosen_algorithms(op, plans, config), device, op.name)
        self._algorithms = {algorithm.name: algorithm for algorithm in chosen}
        self._tracer = Tracer(op._interface, device)
        self._trace = functools.lru_cache(maxsize=2048)(self._trace_anew)
        # The `on` of each `@op.candidate`, by its name. These are packed, not traced.
        self.functions = {each.name: each.on for each in chosen if not each.is_plan}
        self._packed = functools.cache(lambda name: PackedFunction.of(op, self._algorithms[name]))
        self._suited = [each for each in op._plans() if each.suits(device)]  # chosen or not
        # Before any trace, which may change a value that the function reaches.
        self._fingerprints = {each.name: _fingerprint_of(each) for each in self._suited}

    def spaces(self, values: Values) -> dict[str, Space]:
        """Those that are not empty, by plan. A constraint on a size not in `values` is left out."""
        spaces = {name: self._space(each, values) for name, each in self._algorithms.items()}
        return {name: space for name, space in spaces.items() if space.size}

    def _space(self, algorithm: Algorithm, values: Values) -> Space:
        tunables = dict(algorithm.tunables)
        for name, value in self._config.items():  # it need not be one of those listed
            listed = as_listed(value, tunables[name])
            tunables[name] = (value if listed is None else listed,)
        constraints = algorithm.constraints_among(values)
        return Space(tunables, constraints, {"device": self._device, **values})

    def trace(self, point: Point, values: Values) -> Trace:
        """Raises OpError if the plan's function does."""
        return self._trace(point, tuple(self.op._interface.statics_in(values).items()))

    def _trace_anew(self, point: Point, statics: tuple[tuple[str, Value], ...]) -> Trace:
        return self._tracer.trace(self._algorithms[point.plan], point.config, dict(statics))

    def function(self, point: Point) -> PackedFunction:
        return replace(self._packed(point.plan), config=point.config)

    def reference_trace(self, values: Values) -> Trace | None:
        algorithm = self.op._reference_plan()
        statics = self.op._interface.statics_in(values)
        return None if algorithm is None else self._tracer.trace(algorithm, {}, statics)

    @functools.cached_property
    def source_digests(self) -> dict[str, str]:
        """For every plan that suits the device."""
        return {each.name: self._tracer.source_digest(each) for each in self._suited}

    def dependency_digests(self) -> dict[str, dict[str, str]]:
        """For the same plans: the hash of the function, and of each file that it has named."""
        return {
            each.name: self._fingerprints[each.name] | self._tracer.file_digests(each)
            for each in self._suited
        }


def _fingerprint_of(algorithm: Algorithm) -> dict[str, str]:
    """Its key names what made it, as no other version's can be compared with it."""
    function = algorithm.function.function
    is_built_in = str(getattr(function, "__module__", None)).startswith("kernelrig.")
    if is_built_in or not algorithm.is_plan:
        return {}
    return {f"the function, under {MAKER}": fingerprint(function, folder=algorithm.folder)}
