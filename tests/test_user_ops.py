"""The stencil, histogram and softmax of examples/, used as their authors would use them."""

from pathlib import Path

import numpy as np
import pytest

import kernelrig as kr

EXAMPLES = Path(__file__).parents[1] / "examples"
RAGGED = {
    "stencil": ({"height": 37, "width": 45, "K": 5}, {"BLOCK_X": 32, "BLOCK_Y": 2, "ROWS": 4}),
    "histogram": ({"n": 10_007}, {"BLOCK": 128, "ITEMS": 4}),
    "softmax": ({"rows": 7, "columns": 101}, {"BLOCK": 32}),
}


def load(name):
    return kr.load_op(EXAMPLES / name / f"{name}.py")


def shipped(name, shape, device, folder):
    kr.tune.tune(load(name), shape, device=device, results=folder / "runs.db")
    kr.ship.ship(folder / "runs.db", folder / "ops.krig")
    return getattr(kr.load(folder / "ops.krig"), name)


@pytest.mark.parametrize("name", RAGGED)
def test_an_example_is_valid_at_a_ragged_shape(name, best):
    shape, config = RAGGED[name]
    kr.testing.assert_valid(load(name), shapes=[shape], config=config, device=best)


def test_a_shipped_stencil_uses_the_filter_of_each_call(cuda, tmp_path):
    stencil = shipped("stencil", {"height": 512, "width": 512, "K": 5}, cuda, tmp_path)
    rng = np.random.default_rng(0)
    image = rng.standard_normal((301, 77), "float32")
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, 2), (5, 5))
    for weights in rng.standard_normal((2, 5, 5), "float32"):
        out = stencil(cuda.array(image), cuda.array(weights))
        np.testing.assert_allclose(out.numpy(), (windows * weights).sum(axis=(2, 3)), atol=1e-4)


def test_a_shipped_histogram_starts_each_call_from_zero(cuda, tmp_path):
    histogram = shipped("histogram", {"n": 1 << 20}, cuda, tmp_path)
    values = np.random.default_rng(0).integers(256, size=54_321, dtype="uint8")
    counts = histogram(cuda.array(values))
    histogram(cuda.array(values), out=counts)
    np.testing.assert_array_equal(counts.numpy(), np.bincount(values, minlength=256))


def test_a_shipped_softmax_serves_another_shape(cuda, tmp_path):
    softmax = shipped("softmax", {"rows": 256, "columns": 1024}, cuda, tmp_path)
    x = np.random.default_rng(0).standard_normal((33, 777), "float32")
    expected = np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(softmax(cuda.array(x)).numpy(), expected, rtol=1e-4)
