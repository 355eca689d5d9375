"""Launch, validate, time, tune and ship hand-written CUDA, HIP and OpenCL kernels.

Devices and arrays are imported at once, and all else on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

from kernelrig import _startup, _version  # noqa: F401 - the first must precede NumPy
from kernelrig.errors import (
    ArgumentError,
    CompileError,
    DeviceError,
    DeviceMemoryError,
    Error,
    FormatError,
    LimitError,
    NoVariantError,
    OpError,
)
from kernelrig.memory.array import DeviceArray
from kernelrig.memory.device import Device, device, devices
from kernelrig.memory.pool import BufferPool

if TYPE_CHECKING:
    from kernelrig import embedded, report, ship, suites, testing, tune, workspace
    from kernelrig.abi.arguments import KernelArguments
    from kernelrig.compilers.modules import compile
    from kernelrig.compilers.source import Source
    from kernelrig.launch.kernel import Kernel
    from kernelrig.launch.module import Module
    from kernelrig.library.inspection import inspect
    from kernelrig.library.loading import Library, load
    from kernelrig.measure.timing.bench import bench, bench_kernels, do_bench
    from kernelrig.measure.timing.result import Timing
    from kernelrig.memory.rotation import plan_rotation
    from kernelrig.ops.arguments import In, InOut, Out, Scalar
    from kernelrig.ops.configs import configs
    from kernelrig.ops.loading import load_op
    from kernelrig.ops.op import Op, Problem
    from kernelrig.ops.planner import Planner
    from kernelrig.ops.views import PlanArray
    from kernelrig.plan.call import CallableOp
    from kernelrig.plan.symbolic import Expr, cdiv, maximum, minimum, symbols

__version__ = _version.VERSION

_HOMES = {
    "abi.arguments": ("KernelArguments",),
    "compilers.modules": ("compile",),
    "compilers.source": ("Source",),
    "launch.kernel": ("Kernel",),
    "launch.module": ("Module",),
    "library.inspection": ("inspect",),
    "library.loading": ("Library", "load"),
    "measure.timing.bench": ("bench", "bench_kernels", "do_bench"),
    "measure.timing.result": ("Timing",),
    "memory.rotation": ("plan_rotation",),
    "ops.arguments": ("In", "InOut", "Out", "Scalar"),
    "ops.configs": ("configs",),
    "ops.loading": ("load_op",),
    "ops.op": ("Op", "Problem"),
    "ops.planner": ("Planner",),
    "ops.views": ("PlanArray",),
    "plan.call": ("CallableOp",),
    "plan.symbolic": ("Expr", "cdiv", "maximum", "minimum", "symbols"),
}
_MODULES = ("embedded", "report", "ship", "suites", "testing", "tune", "workspace")

__all__ = [
    "ArgumentError", "BufferPool", "CallableOp", "CompileError", "Device", "DeviceArray",
    "DeviceError", "DeviceMemoryError", "Error", "Expr", "FormatError", "In", "InOut", "Kernel",
    "KernelArguments", "Library", "LimitError", "Module", "NoVariantError", "Op", "OpError", "Out",
    "PlanArray", "Planner", "Problem", "Scalar", "Source", "Timing", "bench", "bench_kernels",
    "cdiv", "compile", "configs", "device", "devices", "do_bench", "embedded", "inspect", "load",
    "load_op", "maximum", "minimum", "plan_rotation", "report", "ship", "suites", "symbols",
    "testing", "tune", "workspace",
]  # fmt: skip


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _MODULES:
            return importlib.import_module(f"{__name__}.{name}")
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(importlib.import_module(f"{__name__}.{home}"), name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
