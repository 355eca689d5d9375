"""Making copies of torch tensors behave under autograd as their originals do."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

from kernelrig.memory import frameworks


def requires_grad(value: Any) -> bool:
    return frameworks.framework_of(type(value)) is frameworks.TORCH and value.requires_grad


def has_history(value: Any) -> bool:
    """Whether it is a tensor whose backward pass goes on to other tensors."""
    return requires_grad(value) and not value.is_leaf


def imitate(originals: Sequence[Any], copies: Sequence[Any]) -> None:
    """Give each copy its original's `requires_grad`, and its history or a copy of its gradient."""
    for original, copy in zip(originals, copies, strict=True):
        if copy is original or not requires_grad(original):
            continue
        if original.is_leaf:
            copy.requires_grad_()
        else:
            with sys.modules["torch"].enable_grad():
                _share_history().apply(copy, original)
    copy_gradients(originals, copies)


def copy_gradients(sources: Sequence[Any], targets: Sequence[Any]) -> None:
    """A backward pass adds to a gradient that exists, which is more work than setting it."""
    for source, target in zip(sources, targets, strict=True):
        is_leaf = requires_grad(source) and source.is_leaf
        if is_leaf and source.grad is not None and target.grad is None:
            target.grad = source.grad.detach().clone()


@functools.cache
def _share_history() -> Any:
    torch = sys.modules["torch"]

    class ShareHistory(torch.autograd.Function):  # type: ignore[misc,name-defined]
        """Passes the gradient of `copy` on to `original`. It launches nothing."""

        @staticmethod
        def forward(context: Any, copy: Any, original: Any) -> Any:
            context.mark_dirty(copy)
            return copy

        @staticmethod
        def backward(context: Any, gradient: Any) -> tuple[None, Any]:
            return None, gradient

    return ShareHistory
