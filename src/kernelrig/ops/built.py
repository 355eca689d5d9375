"""One configuration of an op, callable without tuning or shipping."""

import functools
from collections.abc import Sequence

from kernelrig.errors import ArgumentError, NoVariantError, unknown
from kernelrig.launch.module import resident
from kernelrig.memory.device import Device
from kernelrig.ops.building import Build
from kernelrig.ops.planner import PlanDevice
from kernelrig.ops.tracing import Algorithm, Tracer, suited
from kernelrig.plan.call import CallableOp, Resolved, resolve
from kernelrig.plan.executable import Executable, failed_guard
from kernelrig.plan.interface import Interface
from kernelrig.plan.model import symbols_used
from kernelrig.plan.terms import Value, Values


class BuiltOp(CallableOp):
    def __init__(
        self, interface: Interface, algorithms: Sequence[Algorithm], config: Values
    ) -> None:
        # Which scalars a plan reads is only known once it is traced, for a device and statics.
        super().__init__(interface, keyed=())
        self._algorithms = [a for a in algorithms if config.keys() <= a.tunables.keys()]
        if not self._algorithms:
            algorithms[0].check_config(config)
        self._config = config
        self._executable = functools.cache(self._compile)

    def __reduce__(self) -> tuple[object, ...]:
        arguments = self._interface, self._algorithms, self._config
        return BuiltOp, arguments, {"otherwise": self.otherwise}

    def _compile(
        self, device: Device, statics: tuple[tuple[str, Value], ...]
    ) -> tuple[Executable, str]:
        for name, value in statics:
            if value not in (choices := self._interface.statics[name] or (value,)):
                raise unknown(f"value of {name}", value, map(str, choices))
        target = PlanDevice(device.info.backend, device.info.arch, device.info.kind)
        algorithm = suited(self._algorithms, target, self.__name__)[0]
        config = algorithm.completed(self._config)
        known = {**config, **dict(statics), "device": target}
        if not all(constraint(known) for constraint in algorithm.constraints_among(known)):
            raise ArgumentError(f"{config} breaks a constraint of {algorithm.name} on {device.id}")
        trace = Tracer(self._interface, target).trace(algorithm, config, dict(statics))
        built = Build(trace).result()
        self._key_on(symbols_used(built.plan))
        executable = Executable(device, self._interface, built.plan, built.binaries, resident)
        return executable, f"{algorithm.name} {config}"

    def _select(self, device: Device, env: Values) -> Resolved:
        executable, name = self._executable(device, tuple(self._interface.statics_in(env).items()))
        if reason := failed_guard(executable.plan, env):
            raise NoVariantError(f"{self.__name__}: {name} {reason}")
        return resolve(executable, env, name)
