"""Guards on the layouts of matrices, and passing them to the kernels of `element.h`."""

from kernelrig import Expr, PlanArray, Planner
from kernelrig.suites.gemm.product import Product


def has_dense_rows(array: PlanArray) -> Expr | bool:
    return (array.strides[-1] == 1) | (array.shape[-1] == 1) | (array.size == 0)


def piece(itemsize: int) -> int:
    """The elements in the widest load."""
    return 16 // itemsize


def require_pieces(p: Planner, array: PlanArray) -> None:
    """Its rows are made of whole, aligned pieces of 16 bytes."""
    elements = piece(array.dtype.itemsize)
    p.require(array.aligned(16), array.strides[-1] == 1, array.shape[-1] % elements == 0)
    for size, stride in zip(array.shape[:-1], array.strides[:-1], strict=True):
        p.require((size == 1) | (stride % elements == 0))


def matrices(*arrays: PlanArray) -> list[object]:
    """The arguments for a `MATRIX(x)` of each array: itself, then batch, row and column stride."""
    stacks = (array if array.ndim == 3 else array[None] for array in arrays)
    return [argument for stack in stacks for argument in (stack, *stack.strides)]


def arguments(product: Product) -> list[object]:
    """Those of a whole portable GEMM: a, b, c, d, m, n, k, `ALPHA` and beta."""
    alpha: list[object] = [product.alpha]
    if isinstance(product.alpha, tuple):
        alpha = [argument for scales in product.alpha for argument in (scales, *scales.strides)]
    arrays = matrices(product.a, product.b, product.c, product.d)
    return [*arrays, *product.sizes[1:], *alpha, product.beta]
