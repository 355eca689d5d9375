import numpy as np
import pytest

import kernelrig as kr


@pytest.mark.parametrize(
    ("dtype", "value"), [("u1,u1,u1", (1, 2, 3)), ("u2,u2", (1, 2)), ("f8", 0.1), ("i8", -1)]
)
@pytest.mark.parametrize("offset", [0, 2])
def test_any_element_can_be_filled_in(device, dtype, value, offset):
    array = device.empty(64, "uint8").window(offset, (2, 3), dtype)
    array.fill(value)
    assert array.numpy().tolist() == [[value] * 3] * 2


def test_a_copy_may_overlap_its_source(device):
    array = device.array(np.arange(5))
    array[1:].copy_from(array[:-1])
    assert array.numpy().tolist() == [0, 0, 1, 2, 3]


def test_a_copy_keeps_the_shape_unless_one_side_is_flat(best):
    array = best.empty((2, 3), "int64")
    array.copy_from(np.arange(6))
    assert array.window(0, (3, 2), "int64", [1, 3]).numpy().tolist() == [[0, 3], [1, 4], [2, 5]]
    with pytest.raises(kr.ArgumentError, match=r"cannot copy int64\[3, 2\] to int64\[2, 3\]"):
        array.copy_from(np.zeros((3, 2), "int64"))


def test_a_device_is_named_not_numbered():
    with pytest.raises(kr.ArgumentError, match="cuda, hip, opencl"):
        kr.device(0)


def test_infinity_does_not_become_nan(best):
    with pytest.raises(kr.ArgumentError, match="overflows float8_e4m3fn"):
        best.empty(1, "float8_e4m3fn").fill(np.inf)


def test_numpy_is_told_to_copy(best):
    with pytest.raises(TypeError, match=r"copy it with \.numpy"):
        np.allclose(best.zeros(3), 0)


@pytest.mark.parametrize("values", [[1.5, 2], [np.int64(300), 1], [-1, 0], ["a", "b"]])
def test_integers_are_copied_exactly_or_not_at_all(best, values):
    array = best.zeros(2, "uint8")
    array.copy_from([255, 2.0])
    with pytest.raises(kr.ArgumentError, match="do not fit"):
        array.copy_from(values)
    assert array.numpy().tolist() == [255, 2]
