"""What every back end must do, on every device present."""

import numpy as np
import pytest
from portable import source

import kernelrig as kr
from kernelrig import backends


@pytest.fixture(scope="module")
def module(device):
    text = """
    KERNEL add(GLOBAL int* x, int value, int n) { if (ID < n) x[ID] += value; }
    KERNEL is_null(GLOBAL const int* x, GLOBAL int* answer) { answer[0] = x == 0; }
    KERNEL reverse(GLOBAL int* x) {
        SHARED int tile[64];
        tile[LOCAL_ID] = x[ID];
        SYNC;
        x[ID] = tile[63 - LOCAL_ID];
    }
    KERNEL where(GLOBAL int* x) {
    #ifdef __OPENCL_VERSION__
        int i = get_global_id(0), j = get_global_id(1), k = get_global_id(2);
    #else
        int i = ID, j = blockIdx.y * blockDim.y + threadIdx.y, k = blockIdx.z;
    #endif
        x[(k * 6 + j) * 8 + i] = 100 * k + 10 * j + i;
    }
    """
    return kr.compile(source(text), device=device)


def test_the_facts_are_plausible(device):
    info = device.info
    assert kr.device(info.id) is device
    assert info.compute_units >= 1
    assert 1 << 16 <= info.cache_nbytes < info.memory_nbytes
    assert info.max_threads >= 256
    assert info.max_shared_nbytes >= 32 << 10


@pytest.mark.parametrize("dtype", ["bool", "int8", "bfloat16", "float32", "complex128"])
@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (1,), (7, 33)])
def test_data_comes_back_as_it_went(device, shape, dtype):
    host = np.asarray(np.random.default_rng(0).integers(0, 100, shape)).astype(dtype)
    back = device.array(host).numpy()
    assert (back.shape, back.dtype, back.tobytes()) == (host.shape, host.dtype, host.tobytes())


@pytest.mark.parametrize(
    ("dtype", "value"), [("uint8", 7), ("float16", 1.5), ("int32", -9), ("float64", 0.1)]
)
def test_a_fill_touches_only_its_view(device, dtype, value):
    array = device.zeros(100, dtype)
    array[3:50].fill(value)
    expected = np.zeros(100, dtype)
    expected[3:50] = value
    np.testing.assert_array_equal(array.numpy(), expected)


def test_copies_and_slices_follow_numpy(device):
    host = np.arange(60, dtype=np.int32).reshape(6, 10)
    array = device.array(host)
    array[4].copy_from(array[1])
    host[4] = host[1]
    for key in [np.s_[:], np.s_[1:5, ::3], np.s_[-1], np.s_[2, 3], np.s_[:, 4]]:
        np.testing.assert_array_equal(array[key].numpy(), host[key])
    np.testing.assert_array_equal(array.T.numpy(), host.T)


def test_the_grid_counts_blocks(device, module):
    x = device.zeros((2, 6, 8), "int32")
    module["where"](x, grid=(2, 3, 2), block=(4, 2))
    k, j, i = np.indices(x.shape)
    np.testing.assert_array_equal(x.numpy(), 100 * k + 10 * j + i)


def test_a_block_shares_memory(device, module):
    x = device.array(np.arange(128, dtype=np.int32))
    module["reverse"](x, grid=2, block=64)
    np.testing.assert_array_equal(x.numpy(), np.arange(128).reshape(2, 64)[:, ::-1].ravel())


def test_a_view_of_a_view_starts_at_its_offset(device, module):
    x = device.zeros(1024, "int32")
    module["add"](x[256:][256:], 5, 10, grid=1, block=32)
    assert np.flatnonzero(x.numpy()).tolist() == list(range(512, 522))


def test_an_empty_view_and_none_are_null(device, module):
    answer, x = device.zeros(1, "int32"), device.zeros(4, "int32")
    for pointer, expected in ((None, 1), (x, 0), (x[4:], 1)):
        module["is_null"](pointer, answer, grid=1, block=1)
        assert answer.numpy()[0] == expected


def test_an_empty_grid_is_no_launch(device, module):
    x = device.zeros(4, "int32")
    module["add"](x, 1, 4, grid=0, block=32)
    assert not x.numpy().any()


def test_running_out_of_memory_leaves_it_usable(device):
    with pytest.raises(kr.DeviceMemoryError):
        device._backend.allocate(1 << 46)
    assert device.array([1, 2]).numpy().tolist() == [1, 2]


def test_a_wrong_name_says_what_there_is(device):
    with pytest.raises(kr.DeviceError, match=device.id):
        kr.device(f"{device.info.backend}:99")
    with pytest.raises(kr.ArgumentError, match="did you mean 'opencl'"):
        kr.device("opncl:0")


def test_without_a_device_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setattr(backends, "_enumerate", lambda name: ((), "nothing here"))
    with pytest.raises(kr.DeviceError, match=r"kernelrig\[cpu\].*pocl-opencl-icd"):
        backends.find()
