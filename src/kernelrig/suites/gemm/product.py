"""What the plans compute. Each op that shares them puts its arguments into this form."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from kernelrig import Expr, PlanArray


@dataclass(frozen=True)
class Product:
    """d = activation(alpha * a @ b + beta * c). The arrays may have a batch axis.

    A bias is a `c` whose row stride is 0. With fp8 operands, `alpha` is two vectors: the scales of
    the rows of a, and of the columns of b.
    """

    a: PlanArray
    b: PlanArray
    c: PlanArray
    d: PlanArray
    alpha: Expr | float | tuple[PlanArray, PlanArray]
    beta: Expr | float
    activation: str = "none"

    @property
    def sizes(self) -> tuple[Any, Any, Any, Any]:
        """batch, m, n and k."""
        batch, m, n = self.d.shape if self.d.ndim == 3 else (1, *self.d.shape)
        return batch, m, n, self.a.shape[-1]

    @property
    def macros(self) -> dict[str, object]:
        """What the kernels know of it when they are compiled."""
        scaled = {"SCALED": 1} if isinstance(self.alpha, tuple) else {}
        return {"T": self.d.dtype.name, "ACTIVATION": self.activation, **scaled}


# From all that a plan function can ask for, by name.
ProductOf: TypeAlias = Callable[[Mapping[str, Any]], Product]
