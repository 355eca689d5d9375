"""What torch's autograd must know of a call that does not go through torch's dispatcher."""

import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from kernelrig.memory import frameworks
from kernelrig.memory.array import DeviceArray

DETACHED_WARNING = (
    "an input requires gradients, but autograd does not see a direct call, so none will flow "
    "through it: call it under torch.no_grad(), or use register_torch(namespace, backward=...)"
)


def _tensors(arrays: Iterable[DeviceArray]) -> Iterator[Any]:
    return (frameworks.origin(array) for array in arrays if array._framework is frameworks.TORCH)


def wants_gradients(inputs: Iterable[DeviceArray]) -> bool:
    """Whether torch would track an operator of its own on these."""
    return any(t.requires_grad for t in _tensors(inputs)) and sys.modules["torch"].is_grad_enabled()


def mark_written(arrays: Iterable[DeviceArray]) -> None:
    """Have a backward pass that saved one of these fail, instead of using its new contents."""
    if tensors := tuple(_tensors(arrays)):
        version_incrementer()(tensors)


@functools.cache
def version_incrementer() -> Callable[[tuple[Any, ...]], object]:
    """The C function behind `increment_version`, which takes under half of its time."""
    torch = sys.modules["torch"]
    try:
        torch._C._increment_version(())
    except (AttributeError, RuntimeError):  # in torch 2.4 it takes one tensor
        return lambda tensors: [*map(torch.autograd.graph.increment_version, tensors)]
    return torch._C._increment_version  # type: ignore[no-any-return]
