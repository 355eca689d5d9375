"""What reaches hipModuleLaunchKernel, from the compiled path and from Python."""

import random
import struct
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import torch

import kernelrig as kr
from kernelrig.abi.objects import read_objects
from kernelrig.memory import frameworks

SOURCE = """
__constant__ float weights[3] = {1, 2, 3};
extern "C" __global__ void scale(float a, const float* x, float* y, int n) {
    __shared__ float tile[256];
    tile[threadIdx.x] = x[n];
    __syncthreads();
    y[threadIdx.x] = a * tile[n] * weights[n];
}
extern "C" __global__ void nothing() {}
template <class T> __global__ void put(T* y, T value) { *y = value * weights[0]; }
"""

PAIR = np.dtype([("tag", "i1"), ("value", "f8")], align=True)
INTEGERS = {
    "signed char": "int8", "unsigned char": "uint8", "short": "int16", "unsigned short": "uint16",
    "int": "int32", "unsigned": "uint32", "long long": "int64", "size_t": "uint64",
}  # fmt: skip
FLOATS = {
    "__half": np.float16, "hip_bfloat16": ml_dtypes.bfloat16, "float": "f4", "double": "f8",
}  # fmt: skip
POINTERS = {"float*": "float32", "const __half*": "float16", "int4*": "int32", "void*": "uint8"}
AGGREGATES = {  # the type of a value, and the device's alignment for it
    "Pair": (PAIR, 8),
    "float4": (np.dtype([("lanes", "f4", 4)]), 16),
    "__half2": (np.dtype([("lanes", "f2", 2)]), 4),
    "Bytes": (np.dtype([("bytes", "u1", 3)]), 1),
}
STRUCTS = "struct Pair { signed char tag; double value; }; struct Bytes { char bytes[3]; };\n"


@pytest.fixture(scope="module")
def module(dev):
    return kr.compile(kr.Source(text=SOURCE), device=dev)


@pytest.fixture
def x(dev):
    return dev.zeros(8)


@pytest.fixture
def compiled_only(monkeypatch):
    """Fails any call that the compiled path hands to Python."""
    monkeypatch.setattr(kr.Kernel, "_launch_checked", lambda *_: pytest.fail("it left C"))


def append_random(arguments, name, ctype, rng, dev):
    """A value for `ctype`, which is also appended to `arguments`."""
    if ctype in POINTERS:
        array = dev.empty(8, POINTERS[ctype])
        arguments.append(name, array._span.address, "pointer")
        return array
    if ctype in AGGREGATES:
        dtype, align = AGGREGATES[ctype]
        value = np.zeros((), dtype)
        for field in dtype.names:
            value[field] = rng.randrange(100)
        arguments.append(name, value[()], dtype, align=align)
        return value[()]
    if ctype in INTEGERS:
        dtype, limits = INTEGERS[ctype], np.iinfo(INTEGERS[ctype])
        value = rng.choice([limits.min, limits.max, rng.randint(limits.min, limits.max)])
    elif ctype in FLOATS:
        dtype = FLOATS[ctype]
        value = rng.choice([rng.uniform(-1e3, 1e3), rng.randrange(99), -0.0, 1e-40, float("inf")])
    else:
        dtype, value = "bool", rng.random() < 0.5
    arguments.append(name, value, dtype)
    return rng.choice([value, value, np.dtype(dtype).type(value)])


def test_packed_bytes_are_those_of_kernel_arguments(dev, runtime, compiled_only):
    rng, types = random.Random(0), ["bool", *INTEGERS, *FLOATS, *POINTERS, *AGGREGATES]
    signatures = {f"k{index}": rng.choices(types, k=rng.randint(1, 12)) for index in range(30)}
    text = STRUCTS + "".join(
        f'extern "C" __global__ void {name}({", ".join(ctypes)}) {{}}\n'
        for name, ctypes in signatures.items()
    )
    module = kr.compile(kr.Source(text=text), device=dev)
    metadata = {kernel.name: kernel for kernel in read_objects(module._binary.code)[0].kernels}
    for name, ctypes in list(signatures.items()) * 5:
        expected = kr.KernelArguments()
        args = [append_random(expected, f"p{i}", ctype, rng, dev) for i, ctype in enumerate(ctypes)]
        places = [(param.offset, param.size) for param in metadata[name].params]
        assert [(each.offset, len(each.data)) for each in expected] == places, ctypes
        module[name](*args, grid=1, block=1)
        module[name].bind(*args, grid=1, block=1)()
        packed = [launch["packed"] for launch in runtime.launches()]
        assert packed == [bytes(expected).hex()] * 2, ctypes


def test_a_launch_in_full(module, x, runtime, compiled_only):
    module["scale"](2, x, x, -1, grid=(7, 6, 5), block=(4, 3, 2))
    address = x._span.address
    assert runtime.launches() == [
        {
            "call": "hipModuleLaunchKernel",
            "device": 0,
            "kernel": "scale",
            "grid": (7, 6, 5),
            "block": (4, 3, 2),
            "shared": 0,
            "stream": 0,
            "end": 3,  # HIP_LAUNCH_PARAM_END; CUDA's is 0
            "packed": struct.pack("<f4xQQi", 2, address, address, -1).hex(),
        }
    ]


def test_no_parameters_no_grid_and_null(module, x, runtime):
    module["nothing"](grid=1, block=1)
    module["nothing"](grid=(3, 0), block=1)
    module["scale"](0, None, x.window(0, 0, "float32"), 0, grid=1, block=1)
    assert [launch["packed"] for launch in runtime.launches()] == ["", "00" * 28]


def test_the_largest_launches_pass(module, x, runtime):
    module["nothing"](grid=(2**32 - 1) // 3, block=3)
    module["scale"](0, x, x, 0, grid=1, block=1024, shared=63 << 10)
    assert [(r["grid"][0], r["shared"]) for r in runtime.launches()] == [
        (1431655765, 0),
        (1, 63 << 10),
    ]


@pytest.mark.parametrize(
    ("geometry", "message"),
    [
        ({"grid": 2**22, "block": 1024}, "times block .* exceeds 4294967295"),
        ({"grid": (1, 65536), "block": 1}, r"grid \(1, 65536, 1\) exceeds"),
        ({"grid": 1, "block": (33, 32)}, "a block of 1056 threads"),
        ({"grid": 1, "block": 1, "shared": (63 << 10) + 1}, "1024 static and 64513 dynamic"),
        ({"grid": 2, "block": 1, "cluster": 2}, "hip:0 has no clusters"),
        ({"grid": 2, "block": 1, "cluster": 1}, "hip:0 has no clusters"),
    ],
)
def test_limits(module, x, runtime, geometry, message):
    with pytest.raises(kr.LimitError, match=message):
        module["scale"](0, x, x, 0, **geometry)
    assert runtime.launches() == []


@pytest.mark.parametrize(
    ("index", "make", "message"),
    [
        (0, lambda dev: 1e39, "'a' is float"),
        (1, lambda dev: dev.zeros(8, "float16"), r"'x' is const float\*, got a float16 array"),
        (1, lambda dev: dev.zeros(8).window(0, (4,), "float32", (2,)), "not contiguous"),
        (1, lambda dev: np.zeros(8, "float32"), "in host memory"),
        (2, lambda dev: kr.device("hip:1").zeros(8), "on hip:1, not on hip:0"),
        (2, lambda dev: torch.Tensor(kr.device("hip:1").zeros(8)), "on hip:1, not on hip:0"),
        (3, lambda dev: 2**31, "'n' is int"),
        (3, lambda dev: 1.5, "'n' is int"),
    ],
)
def test_a_wrong_argument_never_reaches_the_runtime(dev, module, x, runtime, index, make, message):
    args = [0.0, x, x, 0]
    args[index] = make(dev)
    with pytest.raises(kr.ArgumentError, match=message):
        module["scale"](*args, grid=1, block=1)
    assert runtime.launches() == []


def test_streams_are_given_or_the_threads_own(dev, module, runtime, compiled_only):
    kernel = module["nothing"]
    bound, pinned = kernel.bind(grid=1, block=1), kernel.bind(grid=1, block=1, stream=0x30)
    kernel(grid=1, block=1, stream=0x10)
    with frameworks.on_stream(dev, 0x20), ThreadPoolExecutor(1) as other:
        kernel(grid=1, block=1)
        bound()
        pinned()
        other.submit(kernel, grid=1, block=1).result()
    bound()
    assert [launch["stream"] for launch in runtime.launches()] == [0x10, 0x20, 0x20, 0x30, 0, 0]


def test_a_bound_call_keeps_its_arrays(dev, module, runtime):
    bound = module["scale"].bind(1, dev.zeros(8), dev.zeros(8), 0, grid=1, block=1)
    bound()
    assert [r["call"] for r in runtime.take("hipFree", "hipModuleLaunch")] == [
        "hipModuleLaunchKernel"
    ]


def test_torch_tensors_bring_their_stream(module, x, runtime, compiled_only):
    args = (1, x, torch.Tensor(x), 0)
    bound = module["scale"].bind(*args, grid=1, block=1)
    with torch.cuda.stream(torch.cuda.ExternalStream(0x40, 0)):
        module["scale"](*args, grid=1, block=1)
        bound()
    module["scale"](1, x, x, 0, grid=1, block=1)
    direct, through_bound, own = runtime.launches()
    assert direct == through_bound == own | {"stream": 0x40}


def test_another_producer_is_asked_for_rocms_default_stream(module, x, runtime):
    class Foreign:
        __dlpack_device__ = x.__dlpack_device__

        def __dlpack__(self, stream):
            assert stream == 0  # CUDA's name for it, 1, is forbidden on ROCm
            return x.__dlpack__(stream=stream)

    module["scale"](1, Foreign(), x, 0, grid=1, block=1)
    module["scale"](1, x, x, 0, grid=1, block=1)
    foreign, own = runtime.launches()
    assert foreign == own


def test_a_launch_switches_device_and_back(module, runtime, compiled_only):
    second = kr.compile(kr.Source(text=SOURCE), device="hip:1")["nothing"]
    for current, kernel in [(1, module["nothing"]), (0, second)]:
        runtime.library.hipSetDevice(current)
        kernel(grid=1, block=1)
        kernel.bind(grid=1, block=1)()
        assert runtime.current_device() == current
    assert [launch["device"] for launch in runtime.launches()] == [0, 0, 1, 1]

    runtime.fail_once("hipModuleLaunchKernel", 719)
    with pytest.raises(kr.DeviceError, match="hip:1: launch failed: hipErrorLaunchFailure"):
        second(grid=1, block=1)
    assert (runtime.current_device(), runtime.library.hipGetLastError()) == (0, 0)


def test_symbols_and_bound_calls_follow_a_rebuild(dev, x, runtime):
    module = kr.compile(kr.Source(text=SOURCE), device=dev)
    weights, bound = module.symbol("weights"), module["nothing"].bind(grid=1, block=1)
    assert (weights.dtype, weights.numpy().tolist()) == (np.float32, [1, 2, 3])
    weights.fill(9)
    module["put<float>"](x, 1, grid=1, block=1)
    bound()
    assert [launch["kernel"] for launch in runtime.launches()] == ["_Z3putIfEvPT_S0_", "nothing"]
    assert module.symbol("weights").numpy().tolist() == [9, 9, 9]


@pytest.mark.parametrize("arch", ["gfx999", "gfx1100:xnack+"])
def test_an_unknown_architecture_is_an_error_not_a_crash(dev, arch):
    with pytest.raises(kr.Error, match=f"hiprtc cannot compile for {arch[:-1]}"):
        kr.compile(kr.Source(text=SOURCE, arch=arch), device=dev)


def test_a_bound_call_on_a_symbol_follows_a_rebuild(dev, x, runtime):
    module = kr.compile(kr.Source(text=SOURCE), device=dev, kernels="put<float>")
    put, weights = module["put<float>"], module.symbol("weights")
    bound = put.bind(weights, 1, grid=1, block=1)
    module["put<int>"]
    bound()
    put(weights, 1, grid=1, block=1)
    first, second = runtime.launches()
    assert first == second
