"""A dispatched call asks the driver for just what the validated program would."""

import concurrent.futures
import ctypes
import random
import struct

import as_validated
import c_calls
import made_up
import numpy as np
import pytest

import kernelrig as kr

SOURCE = kr.Source(
    text="""
struct alignas(64) Map { char bytes[128]; };
extern "C" __global__ void tile(const __grid_constant__ Map map) {}
extern "C" __global__ void sweep(float* y, int n) {}
extern "C" __global__ void stage(float* y, int n) {
    __shared__ volatile float staged[1000];
    staged[threadIdx.x] = *y;
    *y = staged[n];
}
"""
)


def built(plan, **args):
    op = kr.Op("op", SOURCE, args=args or {"y": kr.InOut("float32", "n")})
    op.plan()(plan)
    return op.build()


def padded(dev, shape, dtype, generator):
    """Mostly as TMA needs it; at times transposed, or with an odd pitch or start."""
    is_transposed = len(shape) > 1 and generator.random() < 0.15
    *outer, columns = (*shape[:-2], *shape[:-3:-1]) if is_transposed else shape
    start = generator.choice([0] * 8 + [8, 1])
    whole = dev.empty((*outer, columns + generator.choice([0, 0, 0, 8, 64, 3]) + start), dtype)
    view = whole[(*[slice(None)] * len(outer), slice(start, start + columns))]
    if not is_transposed:
        return view
    return view._view(0, shape, view.dtype, (*view.strides[:-2], *view.strides[:-3:-1]))


@pytest.mark.parametrize(
    ("plan", "config"),
    [
        ("hopper", {"B_K_MAJOR": 0}),
        ("hopper", {"B_K_MAJOR": 0, "CLUSTER": 1}),
        ("skinny_workspace", {}),
    ],
)
def test_the_built_in_gemm_from_python_and_c(dev, driver, plan, config, tmp_path):
    gemm, generator = kr.suites.builtin("batched_gemm").build(plan, config=config), random.Random(0)
    problem = {"batch": 1, "m": 8, "n": 8, "k": 8, "T": "bfloat16"}
    in_c, served = c_calls.compiled(made_up.of_built(gemm, dev, problem), tmp_path), []
    room = dev.empty(1 << 32, "uint8")
    for _ in range(100):
        batch = generator.choice([1, 1, 3])
        m, n, k = (generator.choice([0, 1, 8, 8, 16, 64, 64, 136, 4096]) for _ in range(3))
        shapes = (batch, m, k), (batch, k, n), (batch, m, n), (batch, m, n)
        *inputs, d = (padded(dev, shape, "bfloat16", generator) for shape in shapes)
        steps = as_validated.check(gemm, driver.steps, *inputs, beta=0.5, out=d, workspace=room)
        status = in_c(*inputs, d, 1.0, 0.5, workspace=room)
        assert (status, driver.steps()) == (
            (c_calls.NO_VARIANT, []) if steps is None else (0, steps)
        )
        served.append(steps)
    assert None in served
    assert sum(map(bool, served)) >= 3


@pytest.mark.parametrize(
    ("plan", "config"),
    [
        ("skinny_cluster", {"ROWS": 16, "COLUMNS": 32, "WARPS": 4, "SPLIT": 4}),
        ("hopper", {"BLOCK_M": 64, "BLOCK_N": 64, "CLUSTER": 1, "A_K_MAJOR": 1}),
    ],
)
def test_the_built_in_linear_with_leading_axes(dev, driver, plan, config):
    linear = kr.suites.builtin("linear").build(plan, config | {"B_K_MAJOR": 1})
    w, bias = dev.empty((328, 200), "bfloat16"), dev.empty(328, "bfloat16")
    for rows in [(), (2, 4), (3, 111)]:
        x, y = dev.empty((*rows, 200), "bfloat16"), dev.empty((*rows, 328), "bfloat16")
        assert as_validated.check(linear, driver.steps, x, w, bias, out=y)


@pytest.mark.filterwarnings("ignore:.*would load and store wider vectors")
@pytest.mark.parametrize("plan", ["every_kind", "host_descriptors", "device_descriptors"])
def test_triton_kernels_from_python_and_c(dev, driver, plan, tmp_path):
    import triton_ops

    tiles = {} if plan == "every_kind" else {"ROWS": [128], "COLUMNS": [64], "num_ctas": [2]}
    op = triton_ops.matrix_op(getattr(triton_ops, plan), dtype="float32", **tiles).build()
    in_c = c_calls.compiled(made_up.of_built(op, dev, {"m": 8, "n": 8}), tmp_path)
    room = dev.empty(1 << 20, "uint8")
    for shape in [(1, 8), (300, 1000)]:
        x, y = dev.empty(shape), dev.empty(shape)
        steps = as_validated.check(op, driver.steps, x, 3.0, out=y, workspace=room)
        assert steps
        assert (in_c(x, y, 3.0, workspace=room), driver.steps()) == (c_calls.OK, steps)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float16", "int32", "float32", "float64"])
@pytest.mark.parametrize(("box", "swizzle"), [((16,), 0), ((2, 4, 16), 128), ((1,) * 4 + (16,), 0)])
def test_tensor_maps(dev, driver, dtype, box, swizzle):
    def plan(p, y):
        p.launch("tile", p.tensor_map(y, box=box, swizzle=swizzle), grid=1, block=1)

    op, generator = (
        built(plan, y=kr.InOut(dtype, *"abcde"[: len(box)], strides="any")),
        random.Random(0),
    )
    shapes = [(*generator.choices([1, 1, 2, 5], k=len(box) - 1), 32) for _ in range(12)]
    arrays = (padded(dev, shape, dtype, generator) for shape in shapes)
    assert sum(bool(as_validated.check(op, driver.steps, y)) for y in arrays) > 3


def test_a_box_that_depends_on_the_call(dev, driver):
    def plan(p, y, m):
        p.launch("tile", p.tensor_map(y, box=(m - 1, 16)), grid=1, block=1)

    op = built(plan, y=kr.InOut("float32", "m", "n"))
    steps = {m: as_validated.check(op, driver.steps, dev.empty((m, 16))) for m in (1, 2, 257, 258)}
    assert [m for m in steps if steps[m]] == [2, 257]
    for m in 2, 257:
        assert struct.pack("5H", 16, m - 1, 0, 0, 0).hex() in steps[m][0]["arguments"]  # Map.box


@pytest.mark.parametrize(
    ("options", "most"),
    [
        ({"cooperative": True}, 132 * 8),
        ({"cooperative": True, "cluster": 2}, 120),
        ({"cluster": (2, 1, 1), "pdl": True}, None),
        ({"pdl": True}, None),
    ],
)
def test_launch_attributes(dev, driver, options, most, tmp_path):
    op = built(lambda p, y, n: p.launch("sweep", y, n, grid=n, block=256, **options))
    in_c = c_calls.compiled(made_up.of_built(op, dev, {"n": 2}), tmp_path)
    for n in (0, 2, 3, 120, 122, 1056, 1058):
        steps = as_validated.check(op, driver.steps, y := dev.empty(n))
        assert (in_c(y) == c_calls.OK, driver.steps()) == (steps is not None, steps or [])
        is_refused = n > (most or n) or ("cluster" in options and n % 2 == 1)
        assert (steps is None) == is_refused
        for step in steps or ():
            assert step["cooperative"] == options.get("cooperative", 0)
            assert step["pdl"] == options.get("pdl", 0)
            assert step["cluster"] == ((2, 1, 1) if "cluster" in options else (0, 0, 0))


def test_shared_memory_that_grows_with_a_size_is_allowed_up_to_the_limit(dev, driver):
    op = built(lambda p, y, n: p.launch("sweep", y, n, grid=1, block=1, shared=4 * n))
    sizes = (10, 58112, 20)
    for n in sizes:
        op(dev.empty(n))
    assert [step["shared"] for step in driver.steps()] == [4 * n for n in sizes]
    with pytest.raises(kr.LimitError, match="232452 dynamic bytes of shared memory exceed"):
        op(dev.empty(58113))


def test_static_shared_memory_counts_against_that_limit(dev, driver, tmp_path):
    op = built(lambda p, y, n: p.launch("stage", y, n, grid=1, block=1, shared=4 * n))
    in_c = c_calls.compiled(made_up.of_built(op, dev, {"n": 2}), tmp_path)
    for n, status in [(57112, c_calls.OK), (57113, c_calls.NO_VARIANT)]:
        y = dev.empty(n)
        assert (op.supports(y), in_c(y)) == (status == c_calls.OK, status)
    op(dev.empty(57112))
    assert [step["shared"] for step in driver.steps()] == [4 * 57112] * 2


def test_an_axis_too_long_for_a_tensor_map_is_refused_before_the_launch(dev, driver):
    def plan(p, y):
        p.launch("tile", p.tensor_map(y, box=(16,)), grid=1, block=1)

    op = built(plan, y=kr.InOut("uint8", "n"))
    assert as_validated.check(op, driver.steps, dev.empty(2**31, "uint8"))
    assert as_validated.check(op, driver.steps, dev.empty(2**31 + 16, "uint8")) is None


def test_a_c_library_refuses_pdl_where_the_driver_is_too_old(dev, driver, tmp_path):
    op = built(lambda p, y, n: p.launch("sweep", y, n, grid=1, block=1, pdl=True))
    in_c = c_calls.compiled(made_up.of_built(op, dev, {"n": 2}), tmp_path)
    with driver.version(12020):
        assert in_c(dev.empty(2)) == c_calls.NO_VARIANT
    assert "no programmatic dependent launch" in in_c.last_error()


@pytest.mark.parametrize("has_context", [False, True])
def test_a_call_makes_its_context_current_and_puts_the_callers_back(
    dev, driver, has_context, tmp_path
):
    def plan(p, y):
        p.launch("tile", p.tensor_map(y, box=(4,)), grid=1, block=1)

    op, arrays = built(plan), [each.empty(8) for each in (dev, kr.device("cuda:1"))]
    in_c = c_calls.compiled(made_up.of_built(op, dev, {"n": 8}), tmp_path)
    callers = dev._backend._context if has_context else None

    def from_a_new_thread():
        driver.library.cuCtxSetCurrent(ctypes.c_void_p(callers))
        for y in arrays * 2:
            for call in (op, in_c):
                call(y)
                assert driver.current_context() == callers

    assert all(map(op.supports, arrays))
    driver.take()
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        thread.submit(from_a_new_thread).result()
    assert [step["device"] for step in driver.steps()] == [0, 0, 1, 1] * 2


def test_a_workspace_on_another_device_does_not_send_later_calls_astray(dev, driver):
    op = built(lambda p, y, n: p.launch("sweep", y, n, grid=1, block=1), y=kr.Out("float32", "n"))
    other = kr.device("cuda:1")
    for _ in range(2):
        with pytest.raises(kr.ArgumentError, match="on cuda:1, not on cuda:0"):
            op(n=4, workspace=other.empty(4))
    driver.take()
    op(out=other.empty(4))
    assert [step["device"] for step in driver.steps()] == [1]


def test_a_host_function_gets_its_arguments_and_the_stream(dev):
    text = """
    #include <stdexcept>
    #include <string>
    void tell(float* y, int n, float a, cudaStream_t stream) {
        using std::to_string;
        throw std::runtime_error(to_string((size_t)y) + " " + to_string(n) + " " + to_string(a) +
                                 " " + to_string((size_t)stream));
    }
    """
    args = {"y": kr.InOut("float32", "n"), "a": kr.Scalar("float32")}
    op, y = kr.Op("op", kr.Source(text=text, compiler="nvcc"), args=args), dev.empty(9)
    op.plan()(lambda p, y, n, a: p.call("tell", y[1:], n, a / 2, p.stream))
    tell = op.build()
    for a in (1, 3):
        with pytest.raises(kr.DeviceError, match=f"{y._span.address + 4} 9 {a / 2}0+ 64"):
            tell(y, a, stream=64)


def test_a_checked_launch_passes_its_attributes(dev, driver):
    sweep, y = kr.compile(SOURCE, device=dev)["sweep"], dev.empty(4)
    driver.take()
    for _ in range(2):
        sweep(y, 7, grid=4, block=32, cluster=2, cooperative=True, pdl=True)
    first, second = driver.steps()
    assert first == second
    assert (first["cluster"], first["cooperative"], first["pdl"]) == ((2, 1, 1), 1, 1)
    assert first["arguments"] == (np.uint64(y._span.address).tobytes() + b"\7\0\0\0").hex()
