import numpy as np
import pytest

from kernelrig.suites import builtin
from kernelrig.testing import assert_valid

pytestmark = pytest.mark.slow

VARIANTS = [
    ("tiled", "uint32", {"ITEMS": 15}),
    ("tiled", "float32", {"ITEMS": 7}),
    ("serial", "int32", {"DIGIT_BITS": 8}),
    ("serial", "float32", {"DIGIT_BITS": 11, "BLOCKS_PER_UNIT": 4}),
]


@pytest.fixture(params=VARIANTS, ids=lambda variant: "-".join(variant[:2]))
def check(request, device):
    """Sorts 32-bit patterns, which include NaNs of both signs when they are read as floats."""
    plan, dtype, config = request.param
    if plan == "serial" and device.info.kind != "cpu":
        pytest.skip("serial is for CPUs")
    sort = builtin("sort").build(plan, config)

    def check_bits(bits):
        keys = np.asarray(bits, np.uint32).view(dtype)
        result = sort(device.array(keys)).numpy()
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(result, np.sort(keys))
        np.testing.assert_array_equal(np.sort(result.view(np.uint32)), np.sort(bits))

    return check_bits


def random_bits(n):
    return np.random.default_rng(n).integers(0, 2**32, n, np.uint32)


def test_sizes_around_tiles_and_blocks(check):
    for n in 0, 1, 2, 255, 1791, 1792, 1793, 3840, 3841, 100_003:
        check(random_bits(n))


def test_more_tiles_than_blocks(check, device):
    check(random_bits(3840 * (2 * device.info.compute_units + 1) + 5))


def test_extreme_and_equal_keys(check):
    extremes = [0, 1, 0x7F800000, 0x7FFFFFFF, 0x80000000, 0xFF800000, 0xFFC00001, 0xFFFFFFFF]
    check(np.random.default_rng(0).choice(np.array(extremes, np.uint32), 5000))
    check(np.full(5000, 0xFFFFFFFF, np.uint32))
    check(np.arange(5000, dtype=np.uint32)[::-1].copy())


def test_the_passes_share_one_spare_array(device):
    keys = device.empty(1 << 22, "uint32")
    sort = builtin("sort").build("tiled", {"ITEMS": 15})
    assert keys.nbytes < sort.workspace_nbytes(keys) < 1.5 * keys.nbytes
    assert sort.workspace_nbytes(keys, shared=False) > 2 * keys.nbytes


def test_it_relies_on_no_scratch_being_zero(device):
    shape = {"n": 5000, "T": "float32"}
    assert_valid(builtin("sort"), shape, device=device, plan="tiled", config={"ITEMS": 7})


@pytest.mark.parametrize("config", [{"ITEMS": 7}, {"DIGIT_BITS": 8}, {"DIGIT_BITS": 11}], ids=str)
def test_it_sorts_in_place(device, config):
    if "DIGIT_BITS" in config and device.info.kind != "cpu":
        pytest.skip("that plan is for CPUs")
    keys = np.random.default_rng(0).integers(0, 2**32, 100_000, np.uint32)
    both = device.array(keys)
    assert np.array_equal(
        builtin("sort").build(config=config)(both, out=both).numpy(), np.sort(keys)
    )
