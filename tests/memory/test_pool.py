import gc

import numpy as np
import pytest

import kernelrig as kr


@pytest.fixture
def pool(device):
    pool = kr.BufferPool(device)
    pool.resize(a=((8, 4), "float16"), b=(16, "int32"))
    pool.host["b"][:] = np.arange(16)
    pool.to_device()
    return pool


def test_a_smaller_request_keeps_address_and_contents(pool):
    root, address = pool.device["b"]._span.root, pool.host["b"].ctypes.data
    pool.resize(b=(4, "int32"))
    assert pool.device["b"]._span.root is root
    assert pool.host["b"].ctypes.data == address
    assert pool.device["b"].numpy().tolist() == pool.host["b"].tolist() == [0, 1, 2, 3]
    assert (pool.allocations, pool.device["a"].shape) == (2, (8, 4))


def test_each_pair_grows_on_its_own_and_may_change_type(pool):
    root = pool.device["a"]._span.root
    pool.resize(a=(8, "float64"), b=(17, "int32"))
    assert pool.device["a"]._span.root is root
    assert (pool.allocations, pool.host["a"].dtype) == (3, np.float64)


def test_copies_move_the_current_size_only(pool):
    pool.resize(b=(4, "int32"))
    pool.host["b"][:] = -1
    pool.to_device()
    pool.device["b"][:2].fill(9)
    pool.resize(b=(16, "int32"))
    pool.to_host()
    assert pool.host["b"].tolist() == [9, 9, -1, -1, *range(4, 16)]


def test_an_old_view_outlives_growth_and_reset(pool):
    on_device, on_host = pool.device["b"], pool.host["b"]
    pool.resize(b=(1 << 20, "int32"))
    pool.device["b"].fill(7)
    pool.reset()
    gc.collect()
    assert not pool.device
    assert on_device.numpy().tolist() == on_host.tolist() == list(range(16))


def test_running_out_of_memory_changes_nothing(pool):
    with pytest.raises(kr.DeviceMemoryError):
        pool.resize(b=(32, "int32"), c=(1 << 50, "uint8"))
    assert list(pool.device) == ["a", "b"]
    assert pool.device["b"].numpy().tolist() == list(range(16))


def test_a_key_names_one_shared_pool(device):
    assert device.pool("one") is device.pool("one") is not device.pool("two")
