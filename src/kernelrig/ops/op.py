"""The description of a tunable kernel."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Never, TypeVar

from kernelrig.errors import ArgumentError, unknown
from kernelrig.ops import declarations
from kernelrig.ops.arguments import Argument, Statics, interface_of, plain_config
from kernelrig.ops.built import BuiltOp
from kernelrig.ops.configs import Configs
from kernelrig.ops.op_files import callers_file, folder_of, running_file
from kernelrig.ops.planner import Sources
from kernelrig.ops.reference import Criteria, Reference, Validator, before_update
from kernelrig.ops.tracing import Algorithm
from kernelrig.ops.user_code import UserFunction, name_of
from kernelrig.plan.call import CallableOp
from kernelrig.plan.interface import ABSENT
from kernelrig.plan.terms import Value, same_value, symbols_in

Function = TypeVar("Function", bound=Callable[..., Any])


class Op:
    """A kernel's arguments, the plans that compute it, and the reference that judges them.

    `source` is a file, relative to the file that makes the op; a `kr.Source`; or one of these for
    each back end. `static` lists the sizes and types that are fixed at compile time: each has its
    choices, or is `int`.

    The functions given to the decorators ask by name for the arguments and sizes that they need.
    """

    def __init__(
        self,
        name: str,
        source: Sources | None = None,
        *,
        args: Mapping[str, Argument],
        static: Statics | None = None,
    ) -> None:
        self.name = name
        self._interface = interface_of(name, args, static or {})
        self._source, self._file = declarations.checked_source(source), callers_file()
        self._folder = folder_of(self._file)
        self._entry_file = self._file  # what a command line must name to get this op
        self._algorithms: dict[str, Algorithm] = {}
        self._criteria = Criteria(self._interface)

    def __repr__(self) -> str:
        return f"<Op {self.name}>"

    def _names(self, *roles: str) -> list[str]:
        return declarations.known_names(self._interface, *roles)

    def _user_function(
        self, function: Callable[..., Any], known: list[str], skip: int = 0
    ) -> UserFunction:
        return UserFunction.of(function, known, skip, self._interface.optional)

    def plan(
        self,
        *constraints: Callable[..., object] | Configs,
        source: Sources | None = None,
        backends: Sequence[str] | None = None,
        archs: Sequence[str] | None = None,
        kind: Literal["cpu", "gpu"] | None = None,
        **tunables: Sequence[Value],
    ) -> Callable[[Function], Function]:
        """Add an algorithm: `def name(p, ...)`, which is traced once for each configuration.

        Each tunable reaches the source as a macro. A constraint is a function of tunables, statics,
        sizes and `device` that prunes the search; or `kr.configs(...)`, a list of
        configurations. `backends`, `archs` ("sm_90", "sm_80+") and `kind` limit where it is tried.
        """
        names = self._names("in", "out", "inout")
        declarations.check_devices(backends, archs, kind)
        choices, checks, configs = declarations.search_space(
            "plan", self._interface, constraints, tunables, {"p"} - {*names}
        )
        folder = self._folder if source is None else folder_of(callers_file())
        where = tuple(backends or ()), tuple(archs or ()), kind

        def add(function: Function) -> Function:
            traced = self._user_function(function, [*names, *choices], skip=1)
            own = declarations.checked_source(source) or self._source
            self._add(
                Algorithm(name_of(function), traced, own, folder, choices, checks, *where, configs)
            )
            return function

        return add

    def candidate(
        self,
        *constraints: Callable[..., object] | Configs,
        on: Literal["numpy", "torch"] = "numpy",
        backends: Sequence[str] | None = None,
        archs: Sequence[str] | None = None,
        kind: Literal["cpu", "gpu"] | None = None,
        **tunables: Sequence[Value],
    ) -> Callable[[Function], Function]:
        """Enter a Python function, to be validated, timed and ranked with the plans.

        It returns the outputs, or asks for them and writes them. It cannot ship. Constraints,
        tunables and the limits on where it is tried are as for `plan`.
        """
        declarations.check_choice("kind of candidate", on, ("numpy", "torch"))
        declarations.check_devices(backends, archs, kind)
        arrays = {spec.name for spec in self._interface.arrays}
        choices, checks, configs = declarations.search_space(
            "candidate", self._interface, constraints, tunables, arrays
        )
        declarations.check_values_are_plain(configs)
        where = tuple(backends or ()), tuple(archs or ()), kind

        def add(function: Function) -> Function:
            declarations.check_has_signature(function)
            called = self._user_function(function, [*self._names("in", "out", "inout"), *choices])
            declarations.check_tunables_are_asked_for(called, choices)
            name, folder = name_of(function), self._folder
            self._add(Algorithm(name, called, None, folder, choices, checks, *where, configs, on))
            return function

        return add

    def _add(self, algorithm: Algorithm) -> None:
        self._entry_file = running_file() or self._entry_file
        earlier = self._algorithms.get(algorithm.name)
        # A notebook's cell may run again, but in a file the first plan would be lost unseen.
        if earlier and earlier.function.filename == algorithm.function.filename == str(self._file):
            raise ArgumentError(f"{self.name} has two plans named {algorithm.name}: rename one")
        self._algorithms[algorithm.name] = algorithm

    def reference(
        self,
        *misplaced: Never,
        on: Literal["numpy", "torch", "plan"] = "numpy",
        rtol: float | None = None,
        atol: float | None = None,
        mismatches: float = 0,
        allow_nan: bool = False,
    ) -> Callable[[Function], Function]:
        """Say what is right: a function of the inputs that returns the output, or a dict of them.

        An op may have one of each kind: torch's is used where torch drives the device. On "plan"
        it is a plan function that is trusted. An element passes within `atol + rtol * |expected|`.
        `mismatches` is how many may fail that, or below 1, what fraction. A masked element
        (`np.ma`) may hold anything.
        """
        declarations.refuse_positional("reference", misplaced)
        declarations.check_choice("kind of reference", on, ("numpy", "torch", "plan"))
        if not all(0 <= (bound or 0) < math.inf for bound in (rtol, atol, mismatches)):
            raise ArgumentError("rtol, atol and mismatches are finite numbers from 0 up")

        def add(function: Function) -> Function:
            if on == "plan":
                user_function = self._user_function(
                    function, self._names("in", "out", "inout"), skip=1
                )
            else:
                user_function = self._user_function(function, self._names("in", "inout"))
            self._criteria.references[on] = Reference(
                user_function, rtol, atol, mismatches, allow_nan
            )
            return function

        return add

    def validator(
        self, *misplaced: Never, on: Literal["numpy", "torch"] = "numpy"
    ) -> Callable[[Function], Function]:
        """Judge outputs for which many answers are right. It makes a reference optional.

        The function asks for inputs, outputs and sizes, and for `x_before` beside a `kr.InOut` x.
        An AssertionError, or returning False, fails the candidate. Every validator is run.
        """
        declarations.refuse_positional("validator", misplaced)
        declarations.check_choice("kind of validator", on, ("numpy", "torch"))
        names = self._names("in", "out", "inout")
        names += [before_update(a.name) for a in self._interface.arrays if a.role == "inout"]

        def add(function: Function) -> Function:
            # One of the same name is replaced, as when a notebook's cell runs again.
            name, validators = name_of(function), self._criteria.validators
            key = name if name.isidentifier() and name != "_" else len(validators)
            validators[key] = Validator(self._user_function(function, names), on)
            return function

        return add

    def inputs(self, *misplaced: Never) -> Callable[[Function], Function]:
        """Make inputs: `(rng, ...) -> dict` of arrays or pattern names. The others are random."""
        declarations.refuse_positional("inputs", misplaced)

        def add(function: Function) -> Function:
            self._criteria.inputs = self._user_function(function, ["rng", *self._names()])
            return function

        return add

    def baseline(
        self, *misplaced: Never, on: Literal["torch", "numpy"] = "numpy"
    ) -> Callable[[Function], Function]:
        """Name the library call to beat. It may ask for outputs, to write into them."""
        declarations.refuse_positional("baseline", misplaced)
        declarations.check_choice("kind of baseline", on, ("numpy", "torch"))

        def add(function: Function) -> Function:
            self._criteria.baselines[on] = self._user_function(
                function, self._names("in", "out", "inout")
            )
            return function

        return add

    def flops(self, *misplaced: Never) -> Callable[[Function], Function]:
        """Count a problem's floating-point operations, for TFLOP/s and the roofline."""
        declarations.refuse_positional("flops", misplaced)

        def add(function: Function) -> Function:
            self._criteria.flops = self._user_function(function, self._names())
            return function

        return add

    def nbytes(self, *misplaced: Never) -> Callable[[Function], Function]:
        """Count the bytes that a problem must move, where that is not each argument once."""
        declarations.refuse_positional("nbytes", misplaced)

        def add(function: Function) -> Function:
            self._criteria.nbytes = self._user_function(function, self._names())
            return function

        return add

    def problem(
        self, shape: Mapping[str, object], *, label: str | None = None, calls: int = 1
    ) -> Problem:
        """Values for the sizes, statics, scalars and strides. `calls` weighs it in summaries."""
        return Problem(self, self._interface.complete(shape), label, calls)

    def build(
        self, plan: str | None = None, config: Mapping[str, Value] | None = None
    ) -> CallableOp:
        """One configuration as a function of arrays, compiled on first use for their device.

        A tunable that `config` leaves out has its first value. Nothing is validated.
        """
        if not isinstance(plan, str | None):
            raise ArgumentError(f"plan is a plan's name, and tunables go in config=, got {plan!r}")
        plans = [each for each in self._plans([plan] if plan else None) if each.is_plan]
        if not plans:
            raise ArgumentError(
                f"{plan or self.name} has no plan to build: call an @op.candidate function directly"
            )
        return BuiltOp(self._interface, plans, plain_config(config))

    def _plans(self, names: Sequence[str] | None = None) -> list[Algorithm]:
        for name in names or ():
            if name not in self._algorithms:
                raise unknown(f"plan of {self.name}", name, self._algorithms)
        if not self._algorithms:
            raise ArgumentError(
                f"{self.name} has no plan: add one with @op.plan(), or an @op.candidate()"
            )
        return [a for a in self._algorithms.values() if not names or a.name in names]

    def _reference_plan(self) -> Algorithm | None:
        reference = self._criteria.references.get("plan")
        if reference is None:
            return None
        return Algorithm("reference", reference.function, self._source, self._folder)


@dataclass(frozen=True)
class Problem:
    """An op at one size. `op.problem` makes it."""

    op: Op
    values: dict[str, Value] = field(hash=False)
    label: str | None
    calls: int

    @property
    def shape(self) -> dict[str, Value]:
        """Sizes, statics and absent arrays, with the scalars and strides that are not default."""
        interface = self.op._interface
        shown = {
            name: self.values[name] for name in (*interface.sizes, *interface.declared_statics)
        }
        shown |= {name: ABSENT for name in interface.optional if self.values[name] == ABSENT}
        shown |= {
            s.name: self.values[s.name]
            for s in interface.scalars
            if not same_value(self.values[s.name], s.default)
        }
        for spec in interface.arrays:
            own = [n for t in spec.strides for n in symbols_in(t) if n in interface.stride_symbols]
            defaults = interface.complete(shown)
            if any(defaults[name] != self.values[name] for name in own):
                shown |= {name: self.values[name] for name in own}
        return shown
