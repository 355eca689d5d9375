"""Arrays that have only `__cuda_array_interface__`."""

import types

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from portable import SPIN, source

import kernelrig as kr
from kernelrig.memory import cuda_array

ONE = {"grid": 1, "block": 1}
LONG = 40_000_000  # cycles: tens of milliseconds
VALID = {"version": 3, "data": (4096, False), "typestr": "<f4", "shape": (2, 3)}


@pytest.fixture(scope="module")
def module(cuda):
    text = "KERNEL add(const float* x, float* y) { if (x) y[0] += x[0]; }"
    return kr.compile(source(text + SPIN), device=cuda)


def exported(array, **fields):
    interface = cuda_array.write(array._span.address, array.dtype, array.shape, array.strides)
    return types.SimpleNamespace(__cuda_array_interface__=interface | fields, owner=array)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(
    st.sampled_from(["?", "u1", "f2", "i8", "c16", "V3", np.dtype("i1,f8", align=True)]),
    st.lists(st.tuples(st.integers(1, 9), st.integers(0, 99)), max_size=4),
)
def test_what_is_written_is_read(dtype, axes):
    layout = np.dtype(dtype), tuple(size for size, _ in axes), tuple(step for _, step in axes)
    expected = cuda_array.CudaArray(256, *layout, readonly=False, stream=None)
    assert cuda_array.read(cuda_array.write(256, *layout)) == expected


@pytest.mark.parametrize(("given", "handle"), [(None, None), (1, 0), (2, 2), (0xABC0, 0xABC0)])
def test_streams_become_handles(given, handle):
    assert cuda_array.read(VALID | {"stream": given}).stream == handle


@pytest.mark.parametrize(
    ("interface", "message"),
    [
        (VALID | {"version": 4}, "versions up to 3"),
        (VALID | {"mask": object()}, "mask"),
        (VALID | {"stream": 0}, "its stream is None, 1, 2 or a handle"),
        (VALID | {"typestr": ">f4"}, "cannot hold"),
        (VALID | {"typestr": "V0"}, "no size"),
        (VALID | {"typestr": "V4", "descr": [("a", "<f8")]}, "descr has 8 bytes"),
        (VALID | {"strides": (12, 3)}, "do not fit"),
        (VALID | {"strides": (4,)}, "do not fit"),
        (VALID | {"shape": (-1,)}, "negative"),
        (VALID | {"data": (-8, False)}, "no address"),
        (VALID | {"data": 4096}, "cannot be used"),
        ({"version": 3}, "lacks 'typestr'"),
    ],
)
def test_a_bad_interface_is_refused(interface, message):
    with pytest.raises(kr.ArgumentError, match=message):
        cuda_array.read(interface)


def test_they_are_accepted_where_device_arrays_are(cuda, module):
    x, y = cuda.array(np.arange(1, 7, dtype="float32").reshape(2, 3)), cuda.zeros(1)
    module["add"](exported(x), exported(y), **ONE)
    module["add"].bind(exported(x, strides=None), exported(y), **ONE)()
    module["add"](exported(x[:0], data=(0, False)), y, **ONE)
    assert y.numpy() == 2
    assert cuda.array(exported(x.T)).numpy().tolist() == [[1, 4], [2, 5], [3, 6]]
    addresses = set()

    def work(x, y):
        addresses.add(x.__cuda_array_interface__["data"][0])
        module["add"](x, y, **ONE)

    assert kr.bench(work, exported(x), exported(y)).cold
    assert len(addresses) > 2
    assert y.numpy() == 2


def test_an_op_takes_them(cuda):
    text = "KERNEL twice(const float* x, float* y) { y[ID] = 2 * x[ID]; }"
    args = {"x": kr.In("float32", "n"), "y": kr.Out("float32", "n")}
    op = kr.Op("twice", {"cuda": source(text)}, args=args)

    @op.plan()
    def plain(p, x, y, n):
        p.launch("twice", x, y, grid=n, block=1)

    twice, x, y = op.build(), exported(cuda.array([1, 2], "float32")), cuda.zeros(2)
    twice(x, out=exported(y))
    assert twice(x).numpy().tolist() == y.numpy().tolist() == [2, 4]


def test_read_only_and_host_memory_are_refused(cuda, module):
    x = cuda.zeros(1)
    readonly = exported(x, data=(x._span.address, True))
    module["add"](readonly, cuda.zeros(1), **ONE)
    with pytest.raises(kr.ArgumentError, match="read-only"):
        module["add"](x, readonly, **ONE)
    on_host = np.zeros(1, "float32")
    with pytest.raises(kr.ArgumentError, match="no CUDA device has memory"):
        module["add"](exported(x, data=(on_host.ctypes.data, False)), x, **ONE)


def test_a_launch_waits_for_the_producers_stream(cuda, module):
    x, y, side = cuda.zeros(1), cuda.zeros(1), cuda._backend.create_stream()
    module["add"](x, y, **ONE)
    cuda.synchronize()
    module["spin"](LONG, x, **ONE, stream=side)
    module["add"](exported(x, stream=side), y, **ONE)
    assert y.numpy() == 1


def test_the_producers_stream_waits_for_a_launch(cuda, module):
    x, y, side = cuda.zeros(1), cuda.zeros(1), cuda._backend.create_stream()
    module["add"](x, y, **ONE)
    cuda.synchronize()
    module["spin"](LONG, exported(x, stream=side), **ONE)
    module["add"](x, y, **ONE, stream=side)
    assert y.numpy() == 1
