"""Choosing a shipped variant for a call."""

import functools
import math
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from kernelrig.abi import targets
from kernelrig.errors import ArgumentError, NoVariantError
from kernelrig.launch.module import resident
from kernelrig.library.bundle import Bundle, Row
from kernelrig.memory.device import Device
from kernelrig.plan.call import CallableOp, Resolved, resolve
from kernelrig.plan.coverage import in_place_name, in_place_pairs, refusal
from kernelrig.plan.executable import Executable, failed_guard
from kernelrig.plan.interface import Interface
from kernelrig.plan.terms import Values, same_value

_REASONS_SHOWN = 6


def distance(sizes: Sequence[str], a: Values, b: Values) -> float:
    """By ratio along each axis, so 4096x16 is far from 256x256. A size of 0 counts as 1/2."""
    return math.hypot(
        *(math.log((float(a[name]) or 0.5) / (float(b[name]) or 0.5)) for name in sizes)
    )


def _closest_sizes(sizes: Sequence[str], row: Row, env: Values) -> dict[str, int]:
    """Of all the sizes for which `row` is the choice, those nearest to a call's."""
    bounds = {name: row.bounds(name) for name in sizes}
    return {name: min(max(int(env[name]), first), last) for name, (first, last) in bounds.items()}


class ShippedOp(CallableOp):
    def __init__(self, contents: Bundle, name: str) -> None:
        entry = next(entry for entry in contents.ops if entry.interface.name == name)
        super().__init__(entry.interface, entry.keyed)
        self._contents, self._entry = contents, entry
        self._executable = functools.cache(self._load_variant)
        self._rows_for = functools.cache(self._runnable_rows)

    def __reduce__(self) -> tuple[object, ...]:
        return ShippedOp, (self._contents, self.__name__), {"otherwise": self.otherwise}

    def _load_variant(self, device: Device, index: int) -> Executable:
        variant = self._entry.variants[index]
        binaries = [self._contents.binaries[place] for place in variant.binaries]
        return Executable(device, self._interface, variant.plan, binaries, resident)

    def _runnable_rows(self, device: Device) -> list[Row]:
        """Those tuned on this very model come first, then those for the closest architecture."""
        variants, info = self._entry.variants, device.info
        archs = {(variant.backend, variant.arch) for variant in variants}
        fitting = [
            a for backend, a in archs if backend == info.backend and targets.runs_on(a, info.arch)
        ]
        if not fitting:
            raise NoVariantError(
                f"{self.__name__} has no code for {device.id} ({info.arch}); "
                f"it has: {', '.join(sorted(arch for _, arch in archs))}"
            )
        rank = {arch: targets.specificity(arch) for arch in fitting}
        rows = [row for row in self._entry.rows if variants[row.variant].arch in rank]
        rows.sort(
            key=lambda r: (r.device == info.name, rank[variants[r.variant].arch]), reverse=True
        )
        return rows

    def _load_all(self, device: Device) -> None:
        for index in {row.variant for row in self._rows_for(device)}:
            for module in self._executable(device, index).modules:
                for name in module.kernels:
                    module[name]
                module._host_functions  # noqa: B018 - asking for them loads them

    def _select(self, device: Device, env: Values) -> Resolved:
        interface = self._interface
        statics = interface.statics_in(env)
        rows = [
            row for row in self._rows_for(device) if interface.statics_in(row.values) == statics
        ]
        if not rows:
            tuned = {_spelled(interface.statics_in(row.values)) for row in self._rows_for(device)}
            raise NoVariantError(
                f"{self.__name__} was not tuned for {_spelled(statics)}; it was for: "
                f"{'; '.join(sorted(tuned))}"
            )
        others = (*interface.stride_symbols, *self._entry.keyed)

        def remoteness(row: Row) -> tuple[bool, bool, float, int, bool]:
            """An outdated row comes after all current ones, except for its very own problem."""
            differences = sum(not same_value(row.values[name], env[name]) for name in others)
            apart = distance(interface.sizes, _closest_sizes(interface.sizes, row, env), env)
            is_outdated = bool(row.outdated)
            is_last_resort = is_outdated and bool(apart or differences)
            return is_last_resort, row.fallback, apart, differences, is_outdated

        reasons: dict[str, None] = {}
        for row in sorted(rows, key=remoteness):
            variant = self._entry.variants[row.variant]
            reason = failed_guard(variant.plan, env) or refusal(
                interface, row.values, row.coverage, env
            )
            if reason is None:
                try:
                    found = resolve(self._executable(device, row.variant), env, self._why(row, env))
                    return replace(found, warnings=tuple(self._doubts(row, env)), loss=_loss(row))
                except ArgumentError as error:  # a limit, a range or an alignment
                    reason = str(error)
            reasons[f"\n  {variant}: {reason}"] = None
        call = _spelled({name: env[name] for name in (*interface.sizes, *statics, *others)})
        listed = "".join(list(reasons)[:_REASONS_SHOWN])
        raise NoVariantError(
            f"{self.__name__} has no variant for {call}: tune it for that, or change the call to "
            f"suit one of these.{listed}"
        )

    def _doubts(self, row: Row, env: Values) -> Iterator[str]:
        """What a call asks of a variant that neither tuning nor its probes did."""
        interface, variant = self._interface, self._entry.variants[row.variant]
        if bits := _index_bits(interface, env):
            tuned = (each.values for each in self._entry.rows if each.variant == row.variant)
            if bits > max(_index_bits(interface, values) for values in tuned):
                yield (
                    f"{variant} has never run on an array of over 2^{bits} elements, where a "
                    "32-bit index overflows silently: tune the op at such a size and ship it again"
                )
        if row.coverage is None:
            pairs = (in_place_name(*pair) for pair in in_place_pairs(interface, env))
            for pair in (pair for pair in pairs if pair in env):
                yield f"{variant} was not probed, and may not be able to write {pair}"

    def _why(self, row: Row, env: Values) -> str:
        sizes = {name: row.values[name] for name in self._interface.sizes}
        match = "nearest"
        if sizes.items() <= env.items():
            match = "exact"
        elif _closest_sizes(self._interface.sizes, row, env).items() <= env.items():
            match = f"in range {row.interval}"
        return (
            f"{self._entry.variants[row.variant]}: {'fallback' if row.fallback else match}, "
            f"tuned at {_spelled(sizes)} ({row.time_us:.4g} µs on {row.device})"
            f"{', with an older source or driver' if row.outdated else ''}"
        )


def _loss(row: Row) -> str:
    return f"the baseline was {row.baseline_speedup:.2f}x as fast" if row.baseline_speedup else ""


def _index_bits(interface: Interface, values: Values) -> int:
    """31 or 32 if an array reaches past what a signed, or an unsigned, index can; else 0."""
    layouts = (spec.layout(values) for spec in interface.present(values))
    count = max(max(each.size, each.span_nbytes // each.dtype.itemsize) for each in layouts)
    return 32 if count > 2**32 else 31 if count > 2**31 else 0


def _spelled(values: Values) -> str:
    return ",".join(f"{name}={value}" for name, value in values.items())
