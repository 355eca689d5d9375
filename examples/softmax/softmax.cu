// One block to a row, in three passes: the largest value, the sum, and the result.
#include <math.h>

template <typename Combine>
__device__ float reduce(float value, Combine combine) {
    __shared__ float partial[BLOCK];
    __syncthreads();
    partial[threadIdx.x] = value;
    for (int step = BLOCK / 2; step > 0; step /= 2) {
        __syncthreads();
        if (threadIdx.x < step)
            partial[threadIdx.x] = combine(partial[threadIdx.x], partial[threadIdx.x + step]);
    }
    __syncthreads();
    return partial[0];
}

extern "C" __global__ void softmax(const float* x, float* y, int columns) {
    x += (size_t)blockIdx.x * columns;
    y += (size_t)blockIdx.x * columns;

    float top = -INFINITY, sum = 0;
    for (int i = threadIdx.x; i < columns; i += BLOCK) top = fmaxf(top, x[i]);
    top = reduce(top, [](float a, float b) { return fmaxf(a, b); });
    for (int i = threadIdx.x; i < columns; i += BLOCK) sum += expf(x[i] - top);
    sum = reduce(sum, [](float a, float b) { return a + b; });
    for (int i = threadIdx.x; i < columns; i += BLOCK) y[i] = expf(x[i] - top) / sum;
}
