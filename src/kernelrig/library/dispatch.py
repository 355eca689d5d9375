"""A shipped op. `launch/runtime/select.c` chooses its variants; this loads them, and says why."""

import functools
from collections.abc import Iterator, Sequence

from kernelrig.errors import ArgumentError, NoVariantError
from kernelrig.launch.module import resident
from kernelrig.library import explanations, ranking
from kernelrig.library.bundle import Bundle
from kernelrig.library.explanations import spelled
from kernelrig.library.lowering import lower_entry
from kernelrig.memory.device import Device
from kernelrig.plan.call import Call, CallableOp
from kernelrig.plan.coverage import in_place_name
from kernelrig.plan.executable import Executable
from kernelrig.plan.lowering.ops import LoweredOp
from kernelrig.plan.selection import Table

_REASONS_SHOWN = 6
_INTEL_CPU_RUNTIME = "Intel(R) OpenCL/"  # how the architectures of its devices begin


class ShippedOp(CallableOp):
    def __init__(self, contents: Bundle, name: str) -> None:
        entry = next(entry for entry in contents.ops if entry.interface.name == name)
        super().__init__(entry.interface, entry.keyed)
        self._contents, self._entry = contents, entry
        self._executable = functools.cache(self._load_variant)
        self._tables: dict[Device, Table] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return ShippedOp, (self._contents, self.__name__), {"otherwise": self.otherwise}

    @functools.cached_property
    def _lowered(self) -> LoweredOp:
        return lower_entry(self._binding, self._entry)

    def _load_variant(self, device: Device, index: int) -> Executable:
        variant = self._entry.variants[index]
        binaries = [self._contents.binaries[place] for place in variant.binaries]
        return Executable(device, self._interface, variant.plan, binaries, resident)

    def _table(self, device: Device) -> Table:
        if device not in self._tables:
            ranks = ranking.row_ranks(self._entry, device.info)
            load = functools.partial(self._executable, device)
            table = Table(device, self._binding, self._lowered, ranks, load, is_complete=True)
            self._tables.setdefault(device, table)
        return self._tables[device]

    def _runnable_rows(self, device: Device) -> list[int]:
        return [
            i for i, rank in enumerate(ranking.row_ranks(self._entry, device.info)) if rank >= 0
        ]

    def _no_code_for(self, device: Device) -> NoVariantError:
        shipped = explanations.architectures(self._entry)
        here = f"{device.id} ({device.info.arch})"
        text = f"{self.__name__} has no code for {here}; it has: {shipped}"
        if _INTEL_CPU_RUNTIME not in here and _INTEL_CPU_RUNTIME in shipped:
            text += ". For Intel's runtime, pip install 'kernelrig[cpu]'"
        return NoVariantError(text)

    def _load_all(self, device: Device) -> None:
        if not (rows := self._runnable_rows(device)):
            raise self._no_code_for(device)
        for variant in {self._entry.rows[row].variant for row in rows}:
            self._table(device).load(variant)

    def _why(self, call: Call, row: int) -> str:
        entry, chosen = self._entry, self._entry.rows[row]
        match = explanations.match_of(entry, chosen, call.arguments.values())
        return explanations.why(entry, chosen, match)

    def _loss(self, row: int) -> str:
        return explanations.loss(self._entry.rows[row])

    def _doubts(self, call: Call, row: int, in_place: Sequence[tuple[str, str]]) -> Iterator[str]:
        chosen = self._entry.rows[row]
        variant = self._entry.variants[chosen.variant]
        if bits := call.selection.untried_index_bits:
            yield (
                f"{variant} has never run on an array of over 2^{bits} elements, where a "
                "32-bit index overflows silently: tune the op at such a size and ship it again"
            )
        for pair in in_place if chosen.coverage is None else ():
            yield f"{variant} was not probed, and may not be able to write {in_place_name(*pair)}"

    def _refusal(self, call: Call) -> NoVariantError:
        entry, interface, values = self._entry, self._interface, call.arguments.values()
        if listed := "".join(self._reasons(call)):
            names = (*interface.sizes, *interface.statics, *interface.stride_symbols, *entry.keyed)
            return NoVariantError(
                f"{self.__name__} has no variant for {spelled({n: values[n] for n in names})}: "
                f"tune it for that, or change the call to suit one of these.{listed}"
            )
        if not (rows := self._runnable_rows(call.arguments.device)):
            return self._no_code_for(call.arguments.device)
        return NoVariantError(
            f"{self.__name__} was not tuned for {spelled(interface.statics_in(values))}; it was "
            f"for: {explanations.tuned_statics(entry, (entry.rows[row] for row in rows))}"
        )

    def _reasons(self, call: Call) -> Iterator[str]:
        """Those of the first few rows that differ. A limit is told with the call's own figures."""
        seen: set[tuple[int, str]] = set()
        for row, reason, is_by_plan in call.selection.refusals():
            if (key := (self._entry.rows[row].variant, reason)) in seen:
                continue
            try:
                if is_by_plan:
                    call.table.executable(row).packed(call.arguments.environment())
            except ArgumentError as error:
                reason = str(error)
            yield f"\n  {self._entry.variants[key[0]]}: {reason}"
            seen.add(key)
            if len(seen) == _REASONS_SHOWN:
                return
