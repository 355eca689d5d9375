// Just enough for the measuring kernels to compile as CUDA, HIP and OpenCL.
#ifdef __OPENCL_VERSION__
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#define KERNEL __kernel void
#define FUNCTION static inline
#define GLOBAL __global
#define THREAD get_global_id(0)
#define THREADS get_global_size(0)
#define atomicAdd atomic_add
#define atomicMax atomic_max
typedef ulong u64;
#else
#define KERNEL extern "C" __global__ void
#define FUNCTION static __device__ inline
#define GLOBAL
#define THREAD (blockIdx.x * (u64)blockDim.x + threadIdx.x)
#define THREADS (gridDim.x * (u64)blockDim.x)
typedef unsigned long long u64;
#endif
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;

// A CPU thread wants one stretch of memory; a GPU's threads want neighbouring elements.
#if ON_CPU
#define FOR_EACH(i, count) \
    for (u64 i = (count) * THREAD / THREADS, end = (count) * (THREAD + 1) / THREADS; i < end; ++i)
#else
#define FOR_EACH(i, count) for (u64 i = THREAD; i < (count); i += THREADS)
#endif

// Where something is wrong. A report starts as zeros, so it holds the complement of `first`.
typedef struct { u32 count, not_first, last; } Tally;

FUNCTION void note(Tally* tally, u64 index) {
    if (tally->count++ == 0) tally->not_first = ~(u32)index;
    tally->last = (u32)index;
}

FUNCTION void publish(Tally tally, GLOBAL u32* report) {
    if (tally.count == 0) return;
    atomicAdd(report, tally.count);
    atomicMax(report + 1, tally.not_first);
    atomicMax(report + 2, tally.last);
}
