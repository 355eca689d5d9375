"""Tracing a plan function into a `Plan` and the units that it needs compiled."""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from kernelrig.abi import targets
from kernelrig.abi.dtypes import dtype_of, kind_of
from kernelrig.abi.signature import digest_of
from kernelrig.backends import NAMES
from kernelrig.compilers import templates
from kernelrig.compilers.snapshot import Snapshot
from kernelrig.compilers.source import Source, backends_of, source_of
from kernelrig.compilers.unit import SourceReader, Unit, template_arguments, type_macros
from kernelrig.errors import ArgumentError, OpError, unknown
from kernelrig.ops import triton
from kernelrig.ops.configs import Configs
from kernelrig.ops.facts import Facts
from kernelrig.ops.planner import PlanDevice, PlanKernel, Planner, Sources
from kernelrig.ops.unused_tunables import warn_of_unused
from kernelrig.ops.user_code import UserFunction
from kernelrig.ops.views import PlanArray
from kernelrig.plan import model
from kernelrig.plan.interface import Interface, element_type
from kernelrig.plan.symbolic import Expr
from kernelrig.plan.terms import Value, Values, substitute


@dataclass(frozen=True)
class Algorithm:
    """One `@op.plan` function; or, with an `on`, one `@op.candidate` function."""

    name: str
    function: UserFunction
    source: Sources | None
    folder: Path
    tunables: dict[str, tuple[Value, ...]] = field(default_factory=dict)
    constraints: tuple[UserFunction, ...] = ()
    backends: tuple[str, ...] = ()
    archs: tuple[str, ...] = ()
    kind: str | None = None
    configs: Configs = field(default_factory=Configs)
    on: str | None = None

    @property
    def is_plan(self) -> bool:
        return self.on is None

    def suits(self, device: PlanDevice) -> bool:
        if not self.is_plan:
            has_source = True
        elif isinstance(self.source, Mapping):
            has_source = device.backend in self.source
        else:
            has_source = device.backend in (self.backends or backends_of(self.source))
        return (
            has_source
            and device.backend in (self.backends or NAMES)
            and any(_includes(arch, device.arch) for arch in self.archs or (device.arch,))
            and self.kind in (None, device.kind)
        )

    def constraints_among(self, known: Collection[str]) -> list[UserFunction]:
        """The constraints that ask only for tunables, `device` and the `known` names."""
        available = {"device", *self.tunables, *known}
        return [each for each in self.constraints if available.issuperset(each.names)]

    def completed(self, config: Values) -> dict[str, Value]:
        """What `config` leaves out is as first listed with it, or else has its first value."""
        listed = self.configs.listed
        fitting = (c for c in listed if all(config.get(n, v) == v for n, v in c.items()))
        firsts = {name: choices[0] for name, choices in self.tunables.items()}
        return {**firsts, **next(fitting, {}), **config}

    def check_config(self, config: Values) -> None:
        for name in config:
            if name not in self.tunables:
                raise unknown(f"tunable of {self.name}", name, self.tunables)


def _includes(arch: str, device_arch: str) -> bool:
    """`sm_80+` is that one and all later ones."""
    least, actual = re.fullmatch(r"sm_(\d+)\+", arch), re.match(r"sm_(\d+)", device_arch)
    if least:
        return actual is not None and int(actual[1]) >= int(least[1])
    return targets.runs_on(arch, device_arch)


def suited(algorithms: Sequence[Algorithm], device: PlanDevice, op: str) -> list[Algorithm]:
    found = [algorithm for algorithm in algorithms if algorithm.suits(device)]
    if not found:
        listed = ", ".join(algorithm.name for algorithm in algorithms)
        raise ArgumentError(
            f"no plan of {op} ({listed}) is for this {device.kind}: {device.backend}, {device.arch}"
        )
    return found


@dataclass(frozen=True)
class Trace:
    """A plan, and the units that its binaries come from."""

    plan: model.Plan
    units: tuple[Unit, ...]
    places: tuple[str, ...]  # the file and line of each step
    # By index, the steps that `Build` completes once their kernels are compiled.
    triton_launches: dict[int, triton.Launch] = field(default_factory=dict)
    template_arguments: frozenset[str] = frozenset()  # the constants written into kernels' names
    # Each Triton launch and missing guard that has been warned of. A tracer's traces share the set.
    advised_guards: set[tuple[str, str]] = field(default_factory=set, compare=False)

    @property
    def passed_names(self) -> set[str]:
        """The tunables and statics that are macros, template arguments or Triton's arguments."""
        filled = (name for each in self.triton_launches.values() for name in each.call.filled)
        macros = (name for unit in self.units for name in unit.defines)
        return {*filled, *macros, *self.template_arguments}

    @property
    def exceeded_limit(self) -> str | None:
        """Why a Triton launch cannot run on this architecture. The plan then has a false guard."""
        limits = (each.exceeded_limit for each in self.triton_launches.values())
        return next(filter(None, limits), None)

    @property
    def source_digest(self) -> str:
        """A hash of the text that it compiles, which a move or a compiler upgrade leaves alone."""
        return digest_of([unit.snapshot.content_digest for unit in self.units])


class Tracer:
    """Traces an op's plans for one kind of device. It reads each source once."""

    def __init__(self, interface: Interface, device: PlanDevice) -> None:
        self.interface, self.device = interface, device
        self._reader = SourceReader()
        self._traced_plans: set[str] = set()
        self._advised_guards: set[tuple[str, str]] = set()
        self._named_files: defaultdict[str, dict[str, Source]] = defaultdict(dict)  # by plan

    def trace(self, algorithm: Algorithm, config: Values, statics: Values) -> Trace:
        """The first trace of a plan also warns of its unused tunables."""
        trace = self._trace(algorithm, config, statics)
        if algorithm.name not in self._traced_plans:
            self._traced_plans.add(algorithm.name)
            warn_of_unused(
                algorithm.name,
                algorithm.function.function,
                algorithm.tunables,
                config,
                lambda c: (
                    (trace if c == config else self._trace(algorithm, c, statics)).passed_names
                ),
            )
        return trace

    def _trace(self, algorithm: Algorithm, config: Values, statics: Values) -> Trace:
        builds: list[tuple[Snapshot, dict[str, str]]] = []
        places: list[str] = []
        declared = {name: statics[name] for name in self.interface.declared_statics}

        constants = {**declared, **config}
        in_names: set[str] = set()

        def kernel_of(
            name: str, source: Sources | None, defines: Mapping[str, object] | None
        ) -> PlanKernel:
            chosen = self._source(source or algorithm.source)
            if source and chosen.text is None:
                self._named_files[algorithm.name].setdefault(str(chosen.path), chosen)
            typed = type_macros(constants if defines is None else defines, self.device.backend)
            taken, macros = self._reader.read(chosen, algorithm.folder, typed)
            macros = templates.without_parameters(macros, taken)
            if (taken, macros) not in builds:
                builds.append((taken, macros))
            # The compiler expands those that are macros.
            words = {*templates.words_in_arguments(name)} - macros.keys()
            known = {**constants, **(defines or {})}
            values = template_arguments(words, known, taken, self.device.backend)
            in_names.update(values)
            return PlanKernel(templates.with_arguments(name, values), builds.index((taken, macros)))

        def on_step() -> None:
            caller = sys._getframe(3)  # on_step, Planner._add, Planner.launch, the plan
            places.append(f"{caller.f_code.co_filename}:{caller.f_lineno}")

        restored = algorithm.configs.restored(config)
        planner = Planner(self.interface, self.device, kernel_of, on_step, declared | restored)
        try:
            algorithm.function(self._symbolic(statics) | restored, planner)
        except OpError as error:
            if not triton.is_from_own_launcher(error.__cause__ or error):
                raise
            cure = "In a plan, kernel[grid](...) is written p.launch(kernel, ..., grid=grid)"
            raise OpError(f"{error}. {cure}") from error
        plan = planner._plan()
        units = (self._unit(plan, places, index, *build) for index, build in enumerate(builds))
        trace = Trace(plan, tuple(units), tuple(places), template_arguments=frozenset(in_names))
        return self._with_triton(trace, planner._triton_calls) if planner._triton_calls else trace

    def _with_triton(self, trace: Trace, calls: Mapping[int, triton.Call]) -> Trace:
        """With a unit for each distinct Triton kernel, and the guards that its integers need."""
        facts = Facts(self.interface, trace.plan.guards)
        guards, steps, launches = [*trace.plan.guards], [*trace.plan.steps], {}
        units: dict[str, Unit] = {}
        for index, call in calls.items():
            try:
                launch = triton.specialised(call, facts, self.device.backend, self.device.arch)
            except ArgumentError as error:
                raise OpError(f"{trace.places[index]}: {error}") from None
            launches[index] = launch
            guards += launch.guards
            units.setdefault(key := launch.unit.key(), launch.unit)
            steps[index] = replace(steps[index], binary=len(trace.units) + [*units].index(key))
        plan = replace(trace.plan, guards=tuple(guards), steps=tuple(steps))
        all_units = (*trace.units, *units.values())
        return Trace(
            plan, all_units, trace.places, launches, trace.template_arguments, self._advised_guards
        )

    def _unit(
        self,
        plan: model.Plan,
        places: Sequence[str],
        binary: int,
        taken: Snapshot,
        defines: dict[str, str],
    ) -> Unit:
        kernels, functions = set(), set()
        for step, place in zip(plan.steps, places, strict=True):
            if isinstance(step, model.LaunchStep) and step.binary == binary:
                kernels.add(step.kernel)
            elif isinstance(step, model.CallStep) and step.binary == binary:
                if taken.compiler != "nvcc":
                    raise OpError(f'{place}: p.call needs a kr.Source(..., compiler="nvcc")')
                functions.add(step.function)
        target = self.device.backend, self.device.arch
        return Unit(
            taken, defines, tuple(sorted(kernels)), *target, functions=tuple(sorted(functions))
        )

    def source_digest(self, algorithm: Algorithm) -> str:
        """A hash of the plan's own `source=`. Empty where it has none, or that cannot be read."""
        return self._content_digest(algorithm.source, algorithm.folder)

    def file_digests(self, algorithm: Algorithm) -> dict[str, str]:
        """The same for each file that `p.kernel` has named so far, by its path from the plan."""
        folder, files = algorithm.folder, self._named_files[algorithm.name]
        return {
            os.path.relpath(folder / path, folder): self._content_digest(source, folder)
            for path, source in files.items()
        }

    def _content_digest(self, source: Sources | None, folder: Path) -> str:
        try:
            taken, _ = self._reader.read(self._source(source), folder, {})
        except ArgumentError:
            return ""
        return taken.content_digest

    def _source(self, source: Sources | None) -> Source:
        chosen = source.get(self.device.backend) if isinstance(source, Mapping) else source
        if chosen is None:
            raise ArgumentError(f"{self.interface.name} has no source= for {self.device.backend}")
        return source_of(chosen)

    def _symbolic(self, statics: Values) -> dict[str, object]:
        interface = self.interface
        names: dict[str, object] = {
            n: Expr(n) for n in (*interface.sizes, *interface.stride_symbols)
        }
        for scalar in interface.scalars:
            names[scalar.name] = Expr(
                scalar.name, is_float=kind_of(dtype_of(scalar.dtype)) == "float"
            )
        for spec in interface.present(statics):
            shape, strides = (
                tuple(substitute(term, statics) for term in terms)
                for terms in (spec.shape, spec.strides)
            )
            dtype = element_type(spec.dtype, statics).name
            names[spec.name] = PlanArray(
                model.View("argument", spec.name, dtype, 0, shape, strides)
            )
        return {**statics, **names}
