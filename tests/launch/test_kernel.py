"""Checked launches, on every device present."""

import concurrent.futures

import numpy as np
import pytest
from portable import source

import kernelrig as kr

PAIR = np.dtype([("count", "i4"), ("weight", "f4"), ("offset", "f4")])
ONE = {"grid": 1, "block": 1}


@pytest.fixture(scope="module")
def module(device):
    text = """
    typedef float real;
    typedef struct { int count; float weight, offset; } Pair;
    KERNEL saxpy(real a, GLOBAL const real* x, GLOBAL real* y, int n) {
        if (ID < n) y[ID] += SCALE * a * x[ID];
    }
    KERNEL echo(GLOBAL long* out, unsigned char a, long b, short c, unsigned d, float e) {
        out[0] = a; out[1] = b; out[2] = c; out[3] = d; out[4] = 8 * e;
    }
    KERNEL pair(GLOBAL float* out, unsigned char pad, float4 v, Pair p, GLOBAL const Pair* more) {
        out[0] = v.w + p.count * p.weight + more[1].offset;
    }
    KERNEL wide(GLOBAL float4* x) { x[0].w = 5; }
    """
    return kr.compile(source(text), defines={"SCALE": 2}, device=device)


@pytest.fixture
def xy(device):
    return device.array(np.arange(100, dtype=np.float32)), device.zeros(100)


def test_a_call_and_a_bound_call_do_the_same(module, xy):
    x, y = xy
    module["saxpy"](0.5, x, y, 100, grid=kr.cdiv(100, 64), block=64)
    bound = module["saxpy"].bind(1, x, y, np.int64(100), grid=(2,), block=np.int32(64))
    bound()
    bound()
    np.testing.assert_array_equal(y.numpy(), 5 * np.arange(100))


@pytest.mark.parametrize(
    "values", [(0, -(2**63), -32768, 0, -0.25), (255, 2**63 - 1, 32767, 2**32 - 1, 3)]
)
def test_numbers_convert_to_the_declared_type(device, module, values):
    out = device.zeros(5, "int64")
    module["echo"](out, *values, **ONE)
    assert out.numpy().tolist() == [*values[:4], 8 * values[4]]


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (0, 256, r"'a' is .*char, got 256, which is outside 0\.\.255"),
        (1, 2**63, "'b' .* outside"),
        (2, 1.0, "'c' is short, got float 1.0"),
        (2, np.float32(1), "'c' is short, got float"),
        (3, -1, "'d' .* outside"),
        (4, 1e39, "'e' is float, got 1e.39, which overflows float32"),
        (4, "1", "'e' is float, got str"),
        (4, None, "'e' is float, got NoneType"),
    ],
)
def test_a_number_that_does_not_fit_is_refused(device, module, place, value, message):
    values = [0] * 5
    values[place] = value
    with pytest.raises(kr.ArgumentError, match=f"echo: parameter {message}"):
        module["echo"](device.zeros(5, "int64"), *values, **ONE)


def test_structs_and_vectors_go_by_value(device, module):
    out, more = device.zeros(1), device.array(np.array([(0, 0, 0), (0, 0, 100)], PAIR))
    vector, pair = np.array([1, 2, 3, 4], np.float32), np.array((3, 0.5, 0), PAIR)
    module["pair"](out, 1, vector, pair, more, **ONE)
    assert out.numpy()[0] == 105.5
    for args, message in [
        ((vector, np.zeros((), "i4,f4"), more), "which has 12 bytes, got a value of 8"),
        ((vector.astype(np.int32), pair, more), "got int32 values"),
        ((vector, 3, more), "pass a NumPy value"),
        ((vector, pair, device.zeros(2, "i4,f4")), "elements have 12 bytes, got elements of 8"),
    ]:
        with pytest.raises(kr.ArgumentError, match=message):
            module["pair"](out, 1, *args, **ONE)


def test_a_float_array_satisfies_float4_if_it_is_aligned(device, module):
    x = device.zeros(64)
    module["wide"](x, **ONE)
    assert x.numpy()[3] == 5
    with pytest.raises(kr.ArgumentError, match="aligned to 4 bytes"):
        module["wide"](x[1:], **ONE)


def test_a_wrong_array_is_refused(device, module, xy):
    x, y = xy
    frozen = device.zeros(100)
    frozen.readonly = True
    for args, message in [
        ((device.zeros(100, "float16"), y), r"'x' is const float\*, got a float16 array"),
        ((x, device.zeros(100, "int32")), r"'y' is float\*, got an int32 array"),
        ((x[::2], y), "not contiguous"),
        ((np.zeros(100, np.float32), y), "host memory"),
        ((x, frozen), "read-only"),
        ((12345, y), "got int 12345"),
    ]:
        with pytest.raises(kr.ArgumentError, match=f"saxpy: parameter .*{message}"):
            module["saxpy"](1.0, *args, 100, **ONE)
    module["saxpy"](1.0, frozen, y, 100, **ONE)
    with pytest.raises(kr.ArgumentError, match="'n' is int, got an array"):
        module["saxpy"](1.0, x, y, x, **ONE)
    with pytest.raises(kr.ArgumentError, match="takes 4 arguments, got 3"):
        module["saxpy"](1.0, x, y, **ONE)


def test_an_array_on_another_device_is_refused(device, module, xy):
    others = [other for other in kr.devices() if other is not device]
    if not others:
        pytest.skip("needs a second device")
    with pytest.raises(kr.ArgumentError, match=f"on {others[0].id}, not on {device.id}"):
        module["saxpy"](1.0, others[0].zeros(100), xy[1], 100, **ONE)


@pytest.mark.parametrize(
    ("geometry", "error"),
    [
        ({"grid": 1, "block": 1 << 20}, kr.LimitError),
        ({"grid": 1, "block": (1024, 1024)}, kr.LimitError),
        ({"grid": 1 << 40, "block": 1}, kr.LimitError),
        ({**ONE, "shared": 1 << 30}, kr.LimitError),
        ({"grid": 64, "block": 1, "cluster": 64}, kr.LimitError),
        ({"grid": -1, "block": 1}, kr.ArgumentError),
        ({"grid": 1.5, "block": 1}, kr.ArgumentError),
        ({"grid": 1, "block": 0}, kr.ArgumentError),
        ({"grid": (1, 1, 1, 1), "block": 1}, kr.ArgumentError),
        ({"block": 1}, kr.ArgumentError),
        ({**ONE, "sharde": 1}, kr.ArgumentError),
    ],
)
def test_a_launch_beyond_the_limits_is_refused(module, xy, geometry, error):
    with pytest.raises(error, match="saxpy: "):
        module["saxpy"](1.0, *xy, 100, **geometry)


def test_a_mistyped_kernel_gets_a_suggestion(module):
    with pytest.raises(kr.ArgumentError, match="did you mean 'saxpy'"):
        module["saxpi"]


def test_threads_may_share_a_kernel(device, module, xy):
    def work(scale):
        y = device.zeros(100)
        for _ in range(50):
            module["saxpy"](scale, xy[0], y, 100, grid=1, block=128)
        return y.numpy()[1]

    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, [1, 2, 3, 4])) == [100, 200, 300, 400]


@pytest.mark.parametrize("vector", ["half2", "half3", "half4", "half8", "half16", "alias"])
def test_an_opencl_pointer_to_half_vectors_takes_only_float16(device, vector):
    if device.info.backend != "opencl":
        pytest.skip("only OpenCL has these types")
    text = f"""
    #ifdef cl_khr_fp16
    #pragma OPENCL EXTENSION cl_khr_fp16 : enable
    typedef half4 alias;
    kernel void k(global {vector}* x) {{ x->y = 3; }}
    #else
    kernel void no_halves(int n) {{}}
    #endif
    """
    try:
        kernel = kr.compile(kr.Source(text=text), device=device)["k"]
    except kr.ArgumentError:
        pytest.skip("needs cl_khr_fp16")
    kernel(x := device.zeros(16, "float16"), **ONE)
    assert x.numpy()[:2].tolist() == [0, 3]
    with pytest.raises(kr.ArgumentError, match="got a float64 array"):
        kernel(device.zeros(16, "float64"), **ONE)


def test_a_local_pointer_is_sized_by_shared(device):
    if device.info.backend != "opencl":
        pytest.skip("only OpenCL has such parameters")
    text = "KERNEL k(__local int* tile, GLOBAL int* x) { tile[ID] = ID; SYNC; x[ID] = tile[7-ID]; }"
    kernel, x = kr.compile(source(text), device=device)["k"], device.zeros(8, "int32")
    kernel(x, grid=1, block=8, shared=32)
    assert x.numpy().tolist() == [7, 6, 5, 4, 3, 2, 1, 0]
    with pytest.raises(kr.ArgumentError, match="shared="):
        kernel(x, grid=1, block=8)
    with pytest.raises(kr.ArgumentError, match="got 2: a __local pointer takes none"):
        kernel(x, x, grid=1, block=8, shared=32)


def test_an_opencl_pointer_to_char_names_the_view_that_fits_it(device):
    if device.info.backend != "opencl":
        pytest.skip("in C++ it takes any array")
    kernel = kr.compile(kr.Source(text="kernel void k(global char* x) {}"), device=device)["k"]
    with pytest.raises(kr.ArgumentError, match=r'got a float32 array: .* x.view\("int8"\)'):
        kernel(device.zeros(4), **ONE)
