"""Running a function of `@triton.heuristics` on a plan's arguments.

It was written for what Triton's launcher is given: torch tensors, Python numbers and descriptors.
So each argument has a stand-in that answers as those would, to `isinstance` too, or else raises.
"""

import functools
import importlib
import operator
import sys
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np

from kernelrig.compilers.triton.driver import library
from kernelrig.compilers.triton.unit import TYPE_NAMES
from kernelrig.errors import ArgumentError
from kernelrig.ops.arguments import contiguous_terms
from kernelrig.ops.triton.tuples import mapped
from kernelrig.ops.views import PlanArray
from kernelrig.plan import model
from kernelrig.plan.symbolic import Expr, Size, is_condition, size_of

SIZE_CURE = (
    "Make that size static, or state the answer with p.require(...); or pass {name}= yourself, "
    "with a p.require for what it assumes"
)


def evaluated(
    title: str, name: str, heuristic: Callable[[dict[str, Any]], Any], values: Mapping[str, Any]
) -> Any:
    """The value of the parameter `name` of the kernel `title`."""
    try:
        result = heuristic({key: mapped(_stand_in, key, value) for key, value in values.items()})
    except Exception as error:
        cause, cure = f"{type(error).__name__}: {error}", f"Pass {name}= yourself"
        if isinstance(error, ArgumentError):
            cause, cure = "it needs a size that is known only at each call", SIZE_CURE
        raise ArgumentError(
            f"{title}: the heuristic for {name} cannot be run on a plan's arguments ({cause}). "
            + cure.format(name=name)
        ) from None
    return mapped(_original, name, result)


def _stand_in(name: str, value: object) -> object:
    match value:
        case PlanArray():
            return _Tensor(name, value)
        case model.TensorMap():
            return _Descriptor(name, value)
        case Expr():
            return _Number(value)
        case np.dtype() if value.name in TYPE_NAMES:
            return library().language.str_to_ty(TYPE_NAMES[value.name], None)
    return value


def _original(name: str, value: Any) -> object:
    if type(value) in (_Tensor, _Descriptor, _Number):
        return value._original
    if type(value).__module__ == "torch" and type(value).__name__ == "dtype":
        return np.dtype(str(value).removeprefix("torch."))
    return value


class _Number(Expr):
    def __init__(self, original: Expr) -> None:
        vars(self).update(vars(original))
        self._original = original

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return float if self._is_float else bool if is_condition(self._term) else int


class _StandIn:
    def __init__(self, name: str, original: Any) -> None:
        self._name, self._original = name, original

    def __getattr__(self, attribute: str) -> NoReturn:
        # An AttributeError would make `hasattr` give a wrong answer.
        raise NotImplementedError(f"{self._name}.{attribute} is not known to a plan")


class _Tensor(_StandIn):
    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return getattr(sys.modules.get("torch"), "Tensor", _Tensor)

    @property
    def dtype(self) -> Any:
        return getattr(importlib.import_module("torch"), self._original.dtype.name)

    @property
    def shape(self) -> Any:
        return self._original.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def dim(self) -> int:
        return self.ndim

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def stride(self, dim: int | None = None) -> Any:
        return self._original.stride(dim)

    def numel(self) -> Any:
        return self._original.numel()

    def element_size(self) -> Any:
        return self._original.dtype.itemsize

    def is_contiguous(self) -> Any:
        view = self._original._view
        axes = zip(self.shape, view.strides, contiguous_terms(view.shape), strict=True)
        conditions = (
            (size == 1) | (size_of(stride) == size_of(dense))
            for size, stride, dense in axes
            if stride != dense
        )
        return functools.reduce(operator.and_, [*conditions] or [True])


class _Descriptor(_StandIn):
    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return importlib.import_module("triton.tools.tensor_descriptor").TensorDescriptor

    @property
    def block_shape(self) -> list[Size]:
        return [*map(size_of, self._original.box)]
