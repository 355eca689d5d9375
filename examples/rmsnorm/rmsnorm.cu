// One block to a row. The hidden size H is static, so the row stays in registers between passes.
#include <cuda_bf16.h>

constexpr int PER_THREAD = (H + BLOCK - 1) / BLOCK;

extern "C" __global__ void __launch_bounds__(BLOCK)
rmsnorm(const T* x, const T* weight, T* y, float epsilon) {
    __shared__ float partial[BLOCK];
    x += (size_t)blockIdx.x * H;
    y += (size_t)blockIdx.x * H;

    float values[PER_THREAD], squares = 0;
#pragma unroll
    for (int i = 0; i < PER_THREAD; ++i) {
        const int column = i * BLOCK + threadIdx.x;
        values[i] = column < H ? float(x[column]) : 0;
        squares += values[i] * values[i];
    }

    partial[threadIdx.x] = squares;
    for (int half = BLOCK / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) partial[threadIdx.x] += partial[threadIdx.x + half];
    }
    __syncthreads();

    const float scale = rsqrtf(partial[0] / H + epsilon);
#pragma unroll
    for (int i = 0; i < PER_THREAD; ++i) {
        const int column = i * BLOCK + threadIdx.x;
        if (column < H) y[column] = T(values[i] * scale * float(weight[column]));
    }
}
