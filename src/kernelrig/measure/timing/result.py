"""A measured time, with its evidence."""

import msgspec


class Timing(msgspec.Struct, frozen=True):
    """`time_us` is the median of `samples`, and `interval_us` its 95% confidence interval.

    `rotated_nbytes` is how much data passes between two uses of the same buffer; compare it with
    `cache_nbytes`. If the time is not `cold`, `reason` says why. `warnings` give cause for doubt.
    """

    time_us: float
    interval_us: tuple[float, float]
    samples: int
    method: str
    cold: bool
    reason: str | None = None
    rotated_nbytes: int = 0
    cache_nbytes: int = 0
    warnings: tuple[str, ...] = ()
    tflops: float | None = None
    gbps: float | None = None
    roofline_fraction: float | None = None
    peak_tflops: float | None = None  # the roofs: the most that the device was measured to do
    peak_gbps: float | None = None

    def __str__(self) -> str:
        low, high = self.interval_us
        state = "cold" if self.cold else f"not cold: {self.reason}"
        rates = [
            f"{value:.4g} {unit}"
            for value, unit in ((self.tflops, "TFLOP/s"), (self.gbps, "GB/s"))
            if value
        ]
        head = f"{self.time_us:.2f} µs [{low:.2f}, {high:.2f}]"
        return "; ".join(
            [head, *rates, state, f"{self.samples} samples by {self.method}", *self.warnings]
        )
