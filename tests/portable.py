"""Kernel sources that every back end compiles."""

import kernelrig as kr

DIALECT = """
#ifdef __OPENCL_VERSION__
#define KERNEL __kernel void
#define GLOBAL __global
#define SHARED __local
#define ID ((int)get_global_id(0))
#define LOCAL_ID ((int)get_local_id(0))
#define BLOCK_ID ((int)get_group_id(0))
#define SYNC barrier(CLK_LOCAL_MEM_FENCE)
#define atomicAdd atomic_add
#else
#define KERNEL extern "C" __global__ void
#define GLOBAL
#define SHARED __shared__
#define ID ((int)(blockIdx.x * blockDim.x + threadIdx.x))
#define LOCAL_ID ((int)threadIdx.x)
#define BLOCK_ID ((int)blockIdx.x)
#define SYNC __syncthreads()
#define as_float __uint_as_float
#define as_uint __float_as_uint
#endif
"""

SPIN = """
extern "C" __global__ void spin(long long cycles, float* done) {
    const long long start = clock64();
    while (clock64() - start < cycles) {}
    if (done) done[0] += 1;
}
"""


def source(text):
    return kr.Source(text=DIALECT + text)
