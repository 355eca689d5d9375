"""Passing matrices to the kernels of `element.h`."""

from kernelrig import PlanArray


def matrices(*arrays: PlanArray) -> list[object]:
    """The arguments for a `MATRIX(x)` of each array: itself, then batch, row and column stride."""
    stacks = (array if array.ndim == 3 else array[None] for array in arrays)
    return [argument for stack in stacks for argument in (stack, *stack.strides)]
