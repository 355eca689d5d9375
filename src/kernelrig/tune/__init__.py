"""Validating, timing and ranking an op's configurations, in worker processes."""

from kernelrig.tune.api import bench, check, tune
from kernelrig.tune.offline import Compiled, compile_only
from kernelrig.tune.options import Progress
from kernelrig.tune.ranges.results import RangeInterval, RangeResult
from kernelrig.tune.results import Candidate, ProblemResult, Results
from kernelrig.tune.storage.store import load_results

__all__ = [
    "Candidate",
    "Compiled",
    "ProblemResult",
    "Progress",
    "RangeInterval",
    "RangeResult",
    "Results",
    "bench",
    "check",
    "compile_only",
    "load_results",
    "tune",
]
