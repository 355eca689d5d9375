"""The reference and the baseline of both ops in NumPy. Only `scaled_linear` passes scales."""

import math
from typing import Any

import numpy as np


def expected(
    x: Any, w: Any, bias: Any, ACTIVATION: str, x_scale: Any = None, w_scale: Any = None
) -> Any:
    wider = np.float64 if x.dtype == np.float32 else np.float32
    return _layer(wider, x, w, bias, ACTIVATION, x_scale, w_scale)


def baseline(
    x: Any, w: Any, bias: Any, T: str, ACTIVATION: str, x_scale: Any = None, w_scale: Any = None
) -> Any:
    """BLAS has no narrow types, and converting is far quicker than NumPy's own loops."""
    return _layer(np.float32, x, w, bias, ACTIVATION, x_scale, w_scale).astype(T, copy=False)


def _layer(
    real: Any, x: Any, w: Any, bias: Any, activation: str, x_scale: Any, w_scale: Any
) -> Any:
    y = np.asarray(x, real) @ np.asarray(w, real).T
    if x_scale is not None:
        y *= np.outer(x_scale, w_scale)
    if bias is not None:
        y += np.asarray(bias, real)
    match activation:
        case "relu":
            return np.maximum(y, 0)
        case "gelu":
            return y / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y * y * y)))
        case "silu":
            return y / 2 * (1 + np.tanh(y / 2))  # y * sigmoid(y), with nothing that overflows
    return y
