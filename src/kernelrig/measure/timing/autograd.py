"""Making copies of torch tensors behave under autograd as their originals do."""

import contextlib
import functools
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from kernelrig.memory import frameworks


def requires_grad(value: Any) -> bool:
    return frameworks.framework_of(type(value)) is frameworks.TORCH and value.requires_grad


def has_history(value: Any) -> bool:
    """Whether it is a tensor whose backward pass goes on to other tensors."""
    return requires_grad(value) and not value.is_leaf


def uncopied_leaves(arrays: Sequence[Any]) -> list[Any]:
    """As in `autograd.grad(y, x)`, a history may lead to a leaf, but not to a copy of it."""
    if not any(map(has_history, arrays)):
        return []
    return [array for array in arrays if requires_grad(array) and array.is_leaf]


@contextlib.contextmanager
def preserved(leaves: Sequence[Any]) -> Iterator[None]:
    """Put their values and gradients back as they were."""
    saved = [(leaf, leaf.data.clone(), leaf.grad) for leaf in leaves]
    for leaf, _, gradient in saved:
        leaf.grad = None if gradient is None else gradient.detach().clone()
    try:
        yield
    finally:
        for leaf, values, gradient in saved:
            leaf.grad = gradient
            if not leaf.data.equal(values):  # an expanded tensor cannot be written
                leaf.data.copy_(values)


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
