// The 16-bit element type of the tensor-core kernels, and a strided view of matrices of it.
#pragma once

#if T_bfloat16
#include <cuda_bf16.h>
using Half = __nv_bfloat16;
#define PTX_HALF "bf16"
#else
#include <cuda_fp16.h>
using Half = __half;
#define PTX_HALF "f16"
#endif

// A batch of matrices, with strides in elements. half.py fills it in.
struct Matrices {
    Half* data;
    long long batch_stride, row_stride, column_stride;

    __device__ Half& operator()(unsigned batch, unsigned row, unsigned column) const {
        return data[batch * batch_stride + row * row_stride + column * column_stride];
    }
};

__device__ constexpr int cdiv(int size, int part) { return (size + part - 1) / part; }

// Rounds two floats into one register; `first` lands at the lower address.
__device__ inline unsigned pack_halves(float first, float second) {
    unsigned pair;
    asm("cvt.rn." PTX_HALF "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}
