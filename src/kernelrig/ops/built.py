"""One configuration of an op, callable without tuning or shipping."""

import copy
import functools
import pickle
import threading
from collections.abc import Sequence

from kernelrig.errors import ArgumentError, Error, NoVariantError, unknown
from kernelrig.launch.module import resident
from kernelrig.memory.device import Device
from kernelrig.ops.building import Build
from kernelrig.ops.pickling import pickled
from kernelrig.ops.planner import PlanDevice
from kernelrig.ops.tracing import Algorithm, Tracer, suited
from kernelrig.plan.call import Call, CallableOp
from kernelrig.plan.coverage import Coverage
from kernelrig.plan.executable import Executable
from kernelrig.plan.interface import Interface
from kernelrig.plan.lowering.ops import Choice, Problem, lower_op
from kernelrig.plan.model import symbols_used
from kernelrig.plan.selection import Table
from kernelrig.plan.terms import Value, Values

_Statics = tuple[tuple[str, Value], ...]
_ANY_INDEX_BITS = 32  # nothing was tuned, so no array is warned of as larger than those tried


class BuiltOp(CallableOp):
    """It has one variant for each device and statics, compiled at the first such call."""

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
        self._tables: dict[Device, Table] = {}
        self._compiled: dict[Device, list[_Statics]] = {}  # for each row of its table
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[object, ...]:
        """An op file is no module, so pickle itself could not find the plans' functions."""
        arguments = self._interface, self._algorithms, self._config
        data = pickled(arguments, self.__name__, self._algorithms[0].folder)
        return _unpickled, (data,), {"otherwise": self.otherwise}

    def __copy__(self) -> "BuiltOp":
        other = BuiltOp(self._interface, self._algorithms, self._config)
        other.otherwise = self.otherwise
        return other

    def __deepcopy__(self, memo: dict[int, object]) -> "BuiltOp":
        memo[id(self)] = other = copy.copy(self)
        other.otherwise = copy.deepcopy(self.otherwise, memo)
        return other

    def _compile(self, device: Device, statics: _Statics) -> tuple[Executable, str]:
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

    def _table(self, device: Device) -> Table:
        if device not in self._tables:
            self._tables.setdefault(device, self._new_table(device, []))
        return self._tables[device]

    def _table_with(self, device: Device, statics: Values) -> Table:
        self._executable(device, key := tuple(statics.items()))
        with self._lock:
            compiled = self._compiled.setdefault(device, [])
            if key not in compiled:
                compiled.append(key)
                self._tables[device] = self._new_table(device, compiled)
            return self._tables[device]

    def _new_table(self, device: Device, compiled: Sequence[_Statics]) -> Table:
        built = [self._executable(device, statics) for statics in compiled]
        variants = [Choice(name, each.plan.guards, _ANY_INDEX_BITS) for each, name in built]
        rows = [Problem(i, dict(statics), {}, Coverage({})) for i, statics in enumerate(compiled)]
        lowered = lower_op(self._binding, variants, rows, self._keyed)
        ranks, executables = [0] * len(rows), [executable for executable, _ in built]
        return Table(
            device, self._binding, lowered, ranks, executables.__getitem__, is_complete=False
        )

    def _why(self, call: Call, row: int) -> str:
        device = call.arguments.device
        return self._executable(device, self._compiled[device][row])[1]

    def _refusal(self, call: Call) -> Error:
        row, reason, is_by_plan = next(call.selection.refusals())
        if not is_by_plan:
            return NoVariantError(f"{self.__name__}: {self._why(call, row)} {reason}")
        try:
            call.table.executable(row).packed(call.arguments.environment())
        except ArgumentError as error:  # its message has the sizes of this call
            return type(error)(f"{self.__name__}: {error}")
        return ArgumentError(f"{self.__name__}: {reason}")


def _unpickled(data: bytes) -> BuiltOp:
    return BuiltOp(*pickle.loads(data))
