"""A `torch.nn.Linear` that calls a shipped `linear`. Importing this module imports torch."""

from collections.abc import Callable
from typing import Any

import torch

import kernelrig as kr
from kernelrig.suites.linear.by_torch import activated

_PLAIN = torch.Tensor, torch.nn.Parameter  # a subclass, such as DTensor, has a product of its own

# A compiled graph cannot hold an op, so it holds the op's index here.
_ops: list[Callable[..., Any]] = []


class ShippedLinear(torch.nn.Linear):  # type: ignore[misc]
    """`replace` gives this class to existing layers, which keep their parameters and hooks."""

    def use(self, op: Callable[..., Any]) -> None:
        if op not in _ops:
            _ops.append(op)
        self.op, self.op_index = op, _ops.index(op)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.use(self.op)

    def forward(self, input: Any) -> Any:
        x, w, bias = input, self.weight, self.bias
        if _needs_torch(x, w, bias):
            return torch.nn.functional.linear(x, w, bias)
        if torch.compiler.is_compiling():
            return torch.ops.kernelrig_layers.linear(x, w, bias, self.op_index)
        return _call(self.op, x, w, bias)


def replace(model: Any, op: Any) -> None:
    if not isinstance(model, torch.nn.Module):
        raise kr.ArgumentError(f"the model must be a torch.nn.Module, got {type(model).__name__}")
    layers = [each for each in model.modules() if type(each) in (torch.nn.Linear, ShippedLinear)]
    if not layers:
        raise kr.ArgumentError(f"this {type(model).__name__} has no torch.nn.Linear to replace")
    if op.otherwise is None:
        op.otherwise = _torch_linear
    for layer in layers:
        layer.__class__ = ShippedLinear
        layer.use(op)


def _is_on_gpu(x: Any) -> bool:
    return bool(x.is_cuda)


def _needs_torch(x: Any, w: Any, bias: Any) -> bool:
    if type(x) not in _PLAIN or type(w) not in _PLAIN or x.is_nested or not _is_on_gpu(x):
        return True
    if torch.is_autocast_enabled() or torch.jit.is_tracing():
        return True
    return bool(torch.is_grad_enabled()) and any(
        each is not None and each.requires_grad for each in (x, w, bias)
    )


def _call(op: Callable[..., Any], x: Any, w: Any, bias: Any) -> Any:
    try:
        return op(x, w, bias)
    except kr.ArgumentError:  # such as float64, or leading axes that do not collapse
        pass
    return torch.nn.functional.linear(x, w, bias)


def _torch_linear(
    x: Any, w: Any, bias: Any = None, *, ACTIVATION: str = "none", out: Any = None, **_: Any
) -> Any:
    y = activated(torch.nn.functional.linear(x, w, bias), ACTIVATION)
    return y if out is None else out.copy_(y)


def _operator(x: Any, w: Any, bias: Any, op_index: int) -> Any:
    return _call(_ops[op_index], x, w, bias).contiguous()


def _output_like(x: Any, w: Any, bias: Any, op_index: int) -> Any:
    return x.new_empty(*x.shape[:-1], w.shape[0])


_library = torch.library.Library("kernelrig_layers", "DEF")
_library.define("linear(Tensor x, Tensor w, Tensor? bias, int op_index) -> Tensor")
_library.impl("linear", _operator, "CompositeExplicitAutograd")
torch.library.register_fake("kernelrig_layers::linear", _output_like, lib=_library)
