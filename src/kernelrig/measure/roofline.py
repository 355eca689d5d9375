"""The most that a device was measured to do, and a time set against that."""

import functools
from collections.abc import Callable

import msgspec
import numpy as np

from kernelrig.abi.dtypes import DType, kind_of
from kernelrig.measure import instruments, timer
from kernelrig.measure.statistics import StoppingRule
from kernelrig.measure.subject import Subject
from kernelrig.measure.timing import Timing
from kernelrig.memory.device import Device

_SUSPICIOUS = 1.15  # a real kernel may pass the simple ones here, but not by this much
_FMA, _MMA, _WGMMA = range(3)
_FLOPS_PER_ROUND = {
    _FMA: 2 * 12,
    _MMA: 8 * 2 * 16 * 8 * 16 // 32,
    _WGMMA: 8 * 2 * 64 * 128 * 16 // 128,
}


def _best_us(device: Device, work: Callable[[], object]) -> float:
    rule = StoppingRule(max_time_s=0, precision=0, min_samples=4)
    (measured,) = timer.measure(device, [Subject(lambda _: work(), None, hot=True)], rule)
    return min(measured.samples_us)


@functools.cache
def peak_gbps(device: Device) -> float:
    """The faster of reading and of copying memory that is far larger than the cache."""
    tools = instruments.instruments_of(device)
    half = tools.ballast.nbytes // 2
    copy = functools.partial(tools.ballast[:half].copy_from, tools.ballast[half : 2 * half])
    return tools.ballast.nbytes / min(_best_us(device, work) for work in (tools.evict, copy)) / 1e3


def peak_tflops(device: Device, dtype: DType) -> float | None:
    """None where matrix units that are not measured here could do better."""
    if kind_of(dtype) != "float" or dtype.itemsize == 1:
        return None
    if dtype.itemsize > 2 or device.info.kind == "cpu":
        return _peak_tflops(device, _FMA, "double" if dtype.itemsize == 8 else "float")
    if device.info.arch == "sm_90":
        return _peak_tflops(device, _WGMMA, "float")
    return _peak_tflops(device, _MMA, "float") if device.info.arch.startswith("sm_8") else None


@functools.cache
def _peak_tflops(device: Device, mode: int, real: str) -> float:
    dtype, units = (
        np.dtype(np.float64 if real == "double" else np.float32),
        device.info.compute_units,
    )
    # On a CPU, one of the two widths fills the vector registers without spilling them.
    widths = [nbytes // dtype.itemsize for nbytes in (32, 64)] if device.info.kind == "cpu" else [1]
    grid, block, rounds = (8 * units, 256, 4096 if mode == _FMA else 32)
    if device.info.kind == "cpu":
        grid, block, rounds = 8 * units, 1, 40_000
    rates = []
    for lanes in widths:
        kernel = instruments.build(device, "peak.h", ("peak",), MODE=mode, REAL=real, LANES=lanes)[
            "peak"
        ]
        sink = device.zeros((2 + grid * block) * lanes, dtype)
        time_us = _best_us(device, kernel.bind(sink, rounds, grid=grid, block=block))
        rates.append(grid * block * lanes * rounds * _FLOPS_PER_ROUND[mode] / time_us / 1e6)
    return max(rates)


def rated(
    timing: Timing, device: Device | None, flops: float | None, nbytes: int, dtype: DType | None
) -> Timing:
    """`timing` with its rates. Without a `device` there is no roofline."""
    if timing.time_us <= 0:
        return timing
    gbps = nbytes / timing.time_us / 1e3 if nbytes else None
    tflops = flops / timing.time_us / 1e6 if flops else None
    fractions, most_gbps, most_tflops = [], None, None
    if device is not None and gbps and timing.cold:
        most_gbps = peak_gbps(device)
        fractions.append(gbps / most_gbps)
    if device is not None and tflops and dtype is not None:
        most_tflops = peak_tflops(device, dtype)
        fractions += [tflops / most_tflops] if most_tflops else []
    fraction, warnings = max(fractions, default=None), timing.warnings
    if fraction is not None and fraction > _SUSPICIOUS:
        warnings += (
            f"it beats the roofline {fraction:.2f} times: the work is miscounted, or not done",
        )
    timing = msgspec.structs.replace(timing, peak_gbps=most_gbps, peak_tflops=most_tflops)
    return msgspec.structs.replace(
        timing, gbps=gbps, tflops=tflops, roofline_fraction=fraction, warnings=warnings
    )
