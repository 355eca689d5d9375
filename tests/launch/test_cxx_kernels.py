"""What CUDA and HIP have and OpenCL lacks."""

import ml_dtypes
import numpy as np
import pytest

import kernelrig as kr

ONE = {"grid": 1, "block": 1}


@pytest.fixture
def module(gpu):
    text = """
    __constant__ float weights[4];
    namespace ns {
    __device__ int calls;
    template <class X, int I> __global__ void pick(X* out, X bias) {
        calls += 1;
        out[0] = X(weights[I] + float(bias));
    }
    __global__ void count(int* out) { out[0] = ++calls; }
    }
    extern "C" __global__ void far(int* out, int words) {
        extern __shared__ int tile[];
        tile[words - 1] = 42;
        __syncthreads();
        out[0] = ((volatile int*)tile)[words - 1];
    }
    struct Big { int values[2000]; };
    struct alignas(64) Odd { int values[16]; };
    extern "C" __global__ void big(char pad, Odd odd, Big big, int* out) {
        out[0] = odd.values[15] + big.values[1999];
    }
    extern "C" __global__ void nothing() {}
    """
    return kr.compile(kr.Source(text=text), device=gpu)


def test_a_late_template_sees_the_same_symbols(gpu, module):
    weights, count, total = module.symbol("weights"), module["ns::count"], gpu.zeros(1, "int32")
    weights.copy_from(np.array([1, 2, 3, 4], np.float32))
    bound = count.bind(total, **ONE)
    bound()
    out = gpu.zeros(1, "float64")
    module["ns::pick<double, 2>"](out, 0.5, **ONE)
    assert out.numpy()[0] == 3.5
    weights.fill(10)
    module["ns::pick<double, 2>"](out, 0.5, **ONE)
    bound()
    assert (out.numpy()[0], total.numpy()[0], module.symbol("ns::calls").numpy()[0]) == (10.5, 4, 4)


def test_shared_memory_may_exceed_48_kib(gpu, module):
    out, nbytes = gpu.zeros(1, "int32"), gpu.info.max_shared_nbytes
    for size in (1024, nbytes, nbytes):
        out.fill(0)
        module["far"](out, size // 4, **ONE, shared=size)
        assert out.numpy()[0] == 42


def test_large_and_overaligned_structs_arrive(cuda, module):
    out = cuda.zeros(1, "int32")
    module["big"](1, np.arange(16, dtype=np.int32), np.arange(2000, dtype=np.int32), out, **ONE)
    module["nothing"](**ONE)
    assert out.numpy()[0] == 15 + 1999


def test_narrow_floats_are_told_apart(cuda):
    text = """
    #include <cuda_bf16.h>
    #include <cuda_fp16.h>
    #include <cuda_fp8.h>
    template <class X> __global__ void add(X* x, X y) { x[0] = X(float(x[0]) + float(y)); }
    """
    types = {"half": "float16", "__nv_bfloat16": "bfloat16", "__nv_fp8_e4m3": "float8_e4m3fn"}
    names = [f"add<{name}>" for name in types]
    module = kr.compile(kr.Source(text=text), device=cuda, kernels=names)
    for name, dtype in zip(names, types.values(), strict=True):
        x = cuda.array([1.5], dtype)
        module[name](x, 0.25, **ONE)
        assert float(x.numpy()[0]) == 1.75
        with pytest.raises(kr.ArgumentError, match="got a float8_e5m2 array"):
            module[name](cuda.zeros(2, ml_dtypes.float8_e5m2), 0.25, **ONE)


def test_blocks_form_clusters(cuda):
    if cuda.info.max_cluster == 1:
        pytest.skip("needs clusters")
    text = 'extern "C" __global__ void k(int* x) { x[blockIdx.x] = __clusterRelativeBlockRank(); }'
    kernel, x = kr.compile(kr.Source(text=text), device=cuda)["k"], cuda.zeros(8, "int32")
    kernel(x, grid=8, block=1, cluster=4)
    assert x.numpy().tolist() == [0, 1, 2, 3] * 2
    with pytest.raises(kr.ArgumentError, match="no multiple"):
        kernel(x, grid=6, block=1, cluster=4)
