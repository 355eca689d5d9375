"""A device's measured peak bandwidth and FLOP rate, and a timing as a fraction of them."""

import functools
from collections.abc import Callable

import msgspec
import numpy as np

from kernelrig.abi.dtypes import DType, kind_of
from kernelrig.backends.traits import has_fp8_matrix_instruction, matrix_instruction
from kernelrig.measure import support_kernels
from kernelrig.measure.timing import timer
from kernelrig.measure.timing.cache_flush import cache_flush_of
from kernelrig.measure.timing.result import Timing
from kernelrig.measure.timing.statistics import StoppingRule
from kernelrig.measure.timing.timed_call import TimedCall
from kernelrig.memory.device import Device

_SUSPICIOUS = 1.2  # a real kernel may pass the simple ones here, but not by this much
_FMA, _MMA, _WGMMA = range(3)  # the MODEs of kernels/peak.h
_MATRIX_MODES = {"mma": _MMA, "wgmma": _WGMMA}
_MATRIX_FP8 = ("float8_e4m3fn", "float8_e5m2")
_FLOPS_PER_ROUND = {  # of one thread; the matrix instructions do twice as many in fp8
    _FMA: 2 * 12,
    _MMA: 8 * 2 * 16 * 8 * 16 // 32,
    _WGMMA: 8 * 2 * 64 * 128 * 16 // 128,
}


class _Peak:
    """The best rate seen for any of some pieces of work, each with its amount."""

    def __init__(self, device: Device, work: list[tuple[Callable[[], object], float]]) -> None:
        self._device, self._work = device, work
        self._retries = 3
        self._rate = self._measure()

    def _measure(self) -> float:
        rule = StoppingRule(max_time_s=0, precision=0, min_samples=4)
        timed_calls = [TimedCall.closure(run, hot=True) for run, _ in self._work]
        measured = timer.measure(self._device, timed_calls, rule)
        return max(n / min(m.samples_us) for (_, n), m in zip(self._work, measured, strict=True))

    def against(self, claimed: float) -> float:
        """The peak, measured again if `claimed` is well above it: the device may have been busy."""
        while claimed > _SUSPICIOUS * self._rate and self._retries:
            self._retries -= 1
            self._rate = max(self._rate, self._measure())
        return self._rate


@functools.cache
def _memory_peak(device: Device) -> _Peak:
    """GB/s, over memory that is far larger than the cache."""
    flush = cache_flush_of(device)
    nbytes = flush.buffer.nbytes
    amount = nbytes / 1e3
    work: list[tuple[Callable[[], object], float]]
    work = [(flush.evict, amount), (flush.evict_by_copying, amount)]
    if device.info.kind == "cpu":
        words, grid = flush.buffer.window(0, nbytes // 4, np.uint32), 4 * device.info.compute_units
        add = support_kernels.memory_kernels(device)["add_halves"].bind(
            words, nbytes // 128, grid=grid, block=1
        )
        work.append((add, 1.5 * amount))
    return _Peak(device, work)


def _arithmetic_peak(device: Device, dtype: DType) -> _Peak | None:
    """TFLOP/s. None where matrix units that are not measured here could do better."""
    if kind_of(dtype) != "float" or (dtype.itemsize == 1 and dtype.name not in _MATRIX_FP8):
        return None
    if dtype.itemsize > 2 or device.info.kind == "cpu":
        return _flops_peak(device, _FMA, "double" if dtype.itemsize == 8 else "float")
    instruction = matrix_instruction(device.info.arch)
    is_fp8 = dtype.itemsize == 1 and has_fp8_matrix_instruction(device.info.arch)
    bits = 8 if is_fp8 else 16  # without such an instruction, fp8 is widened to 16 bits at best
    return instruction and _flops_peak(device, _MATRIX_MODES[instruction], "float", bits)


@functools.cache
def _flops_peak(device: Device, mode: int, real: str, bits: int = 16) -> _Peak:
    """`real` is the type of the sums, and `bits` the width of a matrix instruction's operands."""
    dtype, grid = np.dtype(real.replace("float", "single")), 8 * device.info.compute_units
    if device.info.kind == "cpu":  # one of the widths fills the vector registers without spilling
        block, rounds, widths = 1, 40_000, [nbytes // dtype.itemsize for nbytes in (32, 64)]
    else:
        block, rounds, widths = 256, 4096 if mode == _FMA else 32, [1]
    work: list[tuple[Callable[[], object], float]] = []
    for lanes in widths:
        module = support_kernels.build(
            device, "peak.h", ("peak",), MODE=mode, REAL=real, LANES=lanes, BITS=bits
        )
        sink = device.zeros((2 + grid * block) * lanes, dtype)
        flops = grid * block * lanes * rounds * _FLOPS_PER_ROUND[mode] * 16 // bits
        work.append((module["peak"].bind(sink, rounds, grid=grid, block=block), flops / 1e6))
    return _Peak(device, work)


def measure_peaks(device: Device, dtype: DType | None) -> None:
    """Measure the peaks now, so that the first call of `rated` need not."""
    _memory_peak(device)
    if dtype is not None:
        _arithmetic_peak(device, dtype)


def rated(
    timing: Timing, device: Device | None, flops: float | None, nbytes: int, dtype: DType | None
) -> Timing:
    """`timing` with its rates. Without a `device` there is no roofline."""
    if timing.time_us <= 0:
        return timing
    gbps = nbytes / timing.time_us / 1e3 if nbytes else None
    tflops = flops / timing.time_us / 1e6 if flops else None
    fractions, peak_gbps, peak_tflops = [], None, None
    if device and gbps and timing.cold:
        peak_gbps = _memory_peak(device).against(gbps)
        fractions.append(gbps / peak_gbps)
    if device and tflops and dtype is not None and (peak := _arithmetic_peak(device, dtype)):
        peak_tflops = peak.against(tflops)
        fractions.append(tflops / peak_tflops)
    fraction, warnings = max(fractions, default=None), timing.warnings
    if fraction is not None and fraction > _SUSPICIOUS:
        advice = "the work is miscounted, or not done"
        warnings += (f"it beats the roofline {fraction:.2f} times: {advice}",)
    return msgspec.structs.replace(
        timing,
        gbps=gbps,
        tflops=tflops,
        peak_gbps=peak_gbps,
        peak_tflops=peak_tflops,
        roofline_fraction=fraction,
        warnings=warnings,
    )
