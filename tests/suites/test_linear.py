"""`linear` and `scaled_linear` on their portable and CPU plans, and what judges them."""

import math

import numpy as np
import pytest

from kernelrig.suites import builtin
from kernelrig.suites.linear import by_numpy, by_torch
from kernelrig.testing import assert_valid

pytestmark = pytest.mark.slow

FP8 = "float8_e4m3fn"
ACTIVATIONS = {
    "none": lambda x: x,
    "relu": lambda x: max(x, 0.0),
    "gelu": lambda x: x / 2 * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "silu": lambda x: x / (1 + math.exp(-x)),
}


def eighths(seed, dtype, *shape):
    """Their products and sums are exact in float32, and small enough for activations to differ."""
    return (np.random.default_rng(seed).integers(-4, 5, shape) / 8).astype(dtype)


def expected(x, w, bias, activation, x_scale=1.0, w_scale=1.0):
    y = x.astype(float) @ w.astype(float).T * np.asarray(x_scale)[..., None] * w_scale
    y += 0 if bias is None else bias.astype(float)
    return np.vectorize(ACTIVATIONS[activation], otypes=[float])(y)


def assert_rounded(got, wanted, dtype):
    assert (got.dtype.name, got.shape) == (dtype, wanted.shape)
    rtol = {"float32": 1e-5, "float16": 2**-10, "bfloat16": 2**-7}[dtype]
    np.testing.assert_allclose(got.astype(float), wanted, rtol=rtol, atol=1e-6)


# Each costs a compilation, so the types and the activations are spread over the plans.
@pytest.mark.parametrize(
    ("plan", "dtype", "activation"),
    [
        ("tiled", "bfloat16", "gelu"),
        ("few_rows", "float16", "silu"),
        ("packed", "float32", "silu"),
        ("add_rows", "float16", "relu"),
        ("dot_columns", "float32", "none"),
    ],
)
def test_linear_with_any_leading_axes_and_with_or_without_a_bias(device, plan, dtype, activation):
    if plan not in ("tiled", "few_rows") and device.info.kind != "cpu":
        pytest.skip(f"{plan} is for CPUs")
    linear = builtin("linear").build(plan, {"B_K_MAJOR": 1} if plan == "few_rows" else {})
    for rows, n, k in ((2, 7), 70, 45), ((), 16, 8), ((3,), 1, 1), ((3,), 5, 0), ((0,), 5, 4):
        x, w, bias = eighths(0, dtype, *rows, k), eighths(1, dtype, n, k), eighths(2, dtype, n)
        weights = device.array(w.T.copy()).T if plan == "add_rows" else device.array(w)
        y = linear(device.array(x), weights, device.array(bias), ACTIVATION=activation)
        assert_rounded(y.numpy(), expected(x, w, bias, activation), dtype)
        y = linear(device.array(x), weights, ACTIVATION=activation)
        assert_rounded(y.numpy(), expected(x, w, None, activation), dtype)


@pytest.mark.parametrize("activation", ["relu", "gelu", "silu"])
def test_an_activation_is_right_far_from_zero_and_keeps_a_nan(device, activation):
    x = np.array([[-3e38], [-1e13], [-100], [100], [1e13], [3e38], [np.inf], [np.nan]], "float32")
    linear, one = builtin("linear").build("tiled"), device.array(np.ones((1, 1), "float32"))
    y = linear(device.array(x), one, ACTIVATION=activation)
    np.testing.assert_allclose(y.numpy(), np.maximum(x, 0), rtol=1e-6, atol=1e-30)


def test_every_fp8_value_is_decoded(device):
    x = np.arange(256, dtype=np.uint8).view(FP8).reshape(256, 1)
    ones = (device.array(np.ones(size, "float32")) for size in (256, 1))
    scaled_linear = builtin("scaled_linear").build()
    y = scaled_linear(device.array(x), device.array(np.ones((1, 1), FP8)), *ones)
    np.testing.assert_array_equal(y.numpy().astype(float), x.astype(float))


@pytest.mark.parametrize(("x_step", "w_step"), [(1, 1), (0, 0), (0, 1)])
@pytest.mark.parametrize(
    ("plan", "config", "rows"), [("tiled", {}, 67), ("few_rows", {"ROWS": 4, "B_K_MAJOR": 1}, 7)]
)
def test_scales_for_each_row_or_for_a_tensor(device, plan, config, rows, x_step, w_step):
    n, k = 70, 45
    x, w, bias = eighths(0, FP8, rows, k), eighths(1, FP8, n, k), eighths(2, "float16", n)
    x_scale, w_scale = np.random.default_rng(3).integers(1, 9, (2, n)).astype("float32") / 4
    y = builtin("scaled_linear").build(plan, config)(
        device.array(x),
        device.array(w),
        device.array(x_scale).window(0, (rows,), "float32", (x_step,)),
        device.array(w_scale).window(0, (n,), "float32", (w_step,)),
        device.array(bias),
        ACTIVATION="silu",
    )
    scales = x_scale[np.arange(rows) * x_step], w_scale[np.arange(n) * w_step]
    assert_rounded(y.numpy(), expected(x, w, bias, "silu", *scales), "float16")


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("linear", [{"ACTIVATION": "gelu"}, {"ACTIVATION": "silu", "bias": None}]),
        ("scaled_linear", [{}, {"bias": None, "x_scale.stride0": 0, "w_scale.stride0": 0}]),
    ],
)
def test_a_long_sum_passes_validation(best, name, shapes):
    shapes = [{"rows": 3, "n": 5, "k": 20_001, **shape} for shape in shapes]
    tile = {"TILE_M": 64, "TILE_N": 64, "TILE_K": 16, "MICRO": 4}
    assert_valid(builtin(name), shapes, device=best, plan="tiled", config=tile)


def operands(is_scaled, has_bias):
    kind = FP8 if is_scaled else "float32"
    arrays = {"x": eighths(0, kind, 3, 32), "w": eighths(1, kind, 16, 32)}
    arrays["bias"] = eighths(2, "bfloat16" if is_scaled else kind, 16) if has_bias else None
    if is_scaled:
        arrays |= {"x_scale": np.float32([1, 2, 0.5]), "w_scale": np.float32([1, 0.25] * 8)}
    return arrays


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("is_scaled", [False, True])
class TestReferencesAndBaselines:
    def test_of_numpy(self, is_scaled, has_bias, activation):
        arrays, dtype = operands(is_scaled, has_bias), "bfloat16" if is_scaled else "float32"
        wanted = expected(**arrays, activation=activation)
        reference = by_numpy.expected(**arrays, ACTIVATION=activation)
        np.testing.assert_allclose(reference, wanted, atol=1e-6)
        assert_rounded(by_numpy.baseline(**arrays, T=dtype, ACTIVATION=activation), wanted, dtype)

    def test_of_torch(self, is_scaled, has_bias, activation):
        torch = pytest.importorskip("torch")
        arrays = operands(is_scaled, has_bias)
        wanted = expected(**arrays, activation=activation)
        named = {"ACTIVATION": activation, "bias": None} | {
            name: torch.from_numpy(array.astype("float32")).to(getattr(torch, array.dtype.name))
            for name, array in arrays.items()
            if array is not None
        }
        np.testing.assert_allclose(by_torch.expected(**named), wanted, atol=1e-6)
        if is_scaled:
            y = by_torch.scaled_linear(**named, T="bfloat16")
            np.testing.assert_allclose(y.float(), wanted, rtol=2**-6, atol=2**-8)
        else:
            np.testing.assert_allclose(by_torch.linear(**named), wanted, atol=1e-6)
