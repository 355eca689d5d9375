// The few words in which CUDA, HIP and OpenCL C differ, so that one source serves all three.
#pragma once

typedef unsigned int u32;

#ifdef __OPENCL_VERSION__

typedef long i64;
typedef ulong u64;

#define KERNEL(threads) __kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void
#define FUNCTION static inline __attribute__((always_inline))
#define GLOBAL __global  // what a pointer to device memory points to
#define LOCAL __local    // what a pointer to a SHARED array points to
#define SHARED __local __attribute__((aligned(16)))

#define THREAD_ID ((int)get_local_id(0))
#define BLOCK_ID ((u32)get_group_id(0))
#define BLOCK_COUNT ((u32)get_num_groups(0))
// PoCL 5 miscompiles a barrier in a loop that may not be entered. Make that a do-while loop.
#define sync_block() barrier(CLK_LOCAL_MEM_FENCE)

#else

typedef long long i64;
typedef unsigned long long u64;

#ifdef __HIP__
#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)
#else  // leave registers for two blocks on a multiprocessor
#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads, 2)
#endif
#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define SHARED __shared__ __attribute__((aligned(16)))

#define THREAD_ID ((int)threadIdx.x)
#define BLOCK_ID ((u32)blockIdx.x)
#define BLOCK_COUNT ((u32)gridDim.x)
#define sync_block() __syncthreads()

#define atomic_add atomicAdd
#define as_float __uint_as_float
#define as_uint __float_as_uint

#endif

FUNCTION i64 cdiv(i64 a, i64 b) { return (a + b - 1) / b; }

FUNCTION int at_most(i64 value, int limit) { return value < limit ? (int)value : limit; }
