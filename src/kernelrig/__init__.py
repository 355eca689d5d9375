"""Launch, validate, time, tune and ship hand-written CUDA, HIP and OpenCL kernels.

What a shipped library needs is imported at once. The rest, compilers included, on first use.
"""

import importlib
from typing import TYPE_CHECKING, Any

from kernelrig import _version, embedded, workspace
from kernelrig.abi.arguments import KernelArguments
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
from kernelrig.launch.kernel import Kernel
from kernelrig.launch.module import Module
from kernelrig.library.loading import Library, load
from kernelrig.memory.array import DeviceArray
from kernelrig.memory.device import Device, device, devices
from kernelrig.memory.pool import BufferPool
from kernelrig.plan.symbolic import Expr, cdiv, maximum, minimum, symbols

if TYPE_CHECKING:
    from kernelrig.compilers.modules import compile
    from kernelrig.compilers.source import Source
    from kernelrig.library.inspection import inspect
    from kernelrig.measure.bench import bench, do_bench
    from kernelrig.measure.timing import Timing
    from kernelrig.memory.rotation import plan_rotation
    from kernelrig.ops.arguments import In, InOut, Out, Scalar
    from kernelrig.ops.loading import load_op
    from kernelrig.ops.op import Op, Problem
    from kernelrig.ops.planner import Planner
    from kernelrig.ops.views import PlanArray

__version__ = _version.VERSION

_LAZY = {
    "compile": "compilers.modules",
    "Source": "compilers.source",
    "inspect": "library.inspection",
    "bench": "measure.bench",
    "do_bench": "measure.bench",
    "Timing": "measure.timing",
    "plan_rotation": "memory.rotation",
    "In": "ops.arguments",
    "InOut": "ops.arguments",
    "Out": "ops.arguments",
    "Scalar": "ops.arguments",
    "load_op": "ops.loading",
    "Op": "ops.op",
    "Problem": "ops.op",
    "Planner": "ops.planner",
    "PlanArray": "ops.views",
}
_LAZY_PACKAGES = ("report", "ship", "suites", "testing", "tune")

__all__ = [
    "ArgumentError", "BufferPool", "CompileError", "Device", "DeviceArray", "DeviceError",
    "DeviceMemoryError", "Error", "Expr", "FormatError", "In", "InOut", "Kernel", "KernelArguments",
    "Library", "LimitError", "Module", "NoVariantError", "Op", "OpError", "Out", "PlanArray",
    "Planner", "Problem", "Scalar", "Source", "Timing", "bench", "cdiv", "compile", "device",
    "devices", "do_bench", "embedded", "inspect", "load", "load_op", "maximum", "minimum",
    "plan_rotation", "symbols", "workspace",
]  # fmt: skip


def __dir__() -> list[str]:
    return [*__all__, *_LAZY_PACKAGES]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _LAZY_PACKAGES:
            return importlib.import_module(f"{__name__}.{name}")
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
        return globals()[name]
