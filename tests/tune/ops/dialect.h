#ifdef __OPENCL_VERSION__
#define KERNEL __kernel void
#define GLOBAL __global
#define ID ((int)get_global_id(0))
#else
#define KERNEL extern "C" __global__ void
#define GLOBAL
#define ID ((int)(blockIdx.x * blockDim.x + threadIdx.x))
#endif
