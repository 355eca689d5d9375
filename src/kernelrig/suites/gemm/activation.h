// The last step of every kernel here: ACTIVATION names one of these functions, which is applied to
// the float32 result before that is rounded. To add one, define it and list it in linear/op.py.
#pragma once

#ifndef ACTIVATION
#define ACTIVATION none
#endif

#ifdef __OPENCL_VERSION__
#define ELEMENTWISE static inline float
ELEMENTWISE times_sigmoid(float x, float of) { return x / (1.0f + exp(-of)); }
#elif defined(T_bfloat16) && __CUDA_ARCH__ >= 750
#define ELEMENTWISE static __device__ __forceinline__ float
// One special-function instruction in place of two. Its 11 bits leave an error of up to |x| / 4096:
// less than bfloat16's rounding, except in the small results of a negative x.
ELEMENTWISE times_sigmoid(float x, float of) {
    float tanh;
    asm("tanh.approx.f32 %0, %1;" : "=f"(tanh) : "f"(0.5f * of));
    return 0.5f * x * (1.0f + tanh);
}
#else
#define ELEMENTWISE static __device__ __forceinline__ float
ELEMENTWISE times_sigmoid(float x, float of) { return __fdividef(x, 1.0f + __expf(-of)); }
#endif

ELEMENTWISE none(float x) { return x; }

ELEMENTWISE relu(float x) { return x < 0.0f ? 0.0f : x; }  // unlike fmax, it keeps a NaN

ELEMENTWISE silu(float x) { return times_sigmoid(x, x); }

// x * (1 + tanh(u)) / 2 with u = sqrt(2 / pi) * (x + 0.044715 * x^3), which is x * sigmoid(2 * u).
ELEMENTWISE gelu(float x) { return times_sigmoid(x, 1.5957691f * x * (1.0f + 0.044715f * x * x)); }
