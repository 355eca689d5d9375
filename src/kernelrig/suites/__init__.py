"""Built-in ops, written with the public API alone. Each is imported when it is asked for."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, TypeVar

from kernelrig.errors import FormatError, unknown
from kernelrig.suites.gemm.workload import Workload, read_workload

if TYPE_CHECKING:
    import kernelrig as kr

__all__ = [
    "BUILTINS",
    "builtin",
    "linear_problems_of",
    "problems_of",
    "read_workload",
    "replace_linear",
]

_Model = TypeVar("_Model")

_PACKAGES = {
    "gemm": "gemm",
    "batched_gemm": "gemm",
    "sort": "sort",
    "linear": "linear",
    "scaled_linear": "linear",
}
BUILTINS = tuple(_PACKAGES)


def builtin(name: str) -> kr.Op:
    """One of the ops in `BUILTINS`."""
    if name not in _PACKAGES:
        raise unknown("built-in op", name, BUILTINS)
    op: kr.Op = getattr(importlib.import_module(f"{__name__}.{_PACKAGES[name]}.op"), name)
    return op


def problems_of(workload: Workload) -> list[kr.Problem]:
    """Each of `workload.problems`, in order, as a problem of `gemm` or `batched_gemm`."""
    from kernelrig.suites.gemm.problems import problem_of

    if not workload.problems and workload.fused:
        raise FormatError(
            "each GEMM of the workload has an epilogue or fp8 scales: tune linear or scaled_linear"
        )
    if not workload.problems and workload.skipped:
        first = workload.skipped[0]
        raise FormatError(f"the workload has no supported GEMM; line {first.line}: {first.reason}")
    return [problem_of(call) for call in workload.problems]


def linear_problems_of(workload: Workload) -> list[kr.Problem]:
    """Each plain or fused record that `linear` or `scaled_linear` can express, as its problem."""
    from kernelrig.suites.linear.problems import converted

    return [problem for _, problem in converted(workload) if not isinstance(problem, str)]


def replace_linear(model: _Model, lib: kr.Library) -> _Model:
    """Make a torch model's `nn.Linear` layers call `lib.linear`, in place. Returns the model.

    Torch still takes what that does not serve: unless `lib.linear.otherwise` is set, this sets it.
    It also takes calls that need gradients, so run the model under `torch.no_grad()`.
    """
    from kernelrig.suites.linear import torch_layer

    torch_layer.replace(model, lib["linear"])
    return model
