// Scales a vector to length 1. It is an ordinary program: nvcc normalize.cu && ./a.out
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

#define CHECK(call)                                                         \
    if (const cudaError_t status = (call)) {                                \
        std::fprintf(stderr, #call ": %s\n", cudaGetErrorString(status));   \
        std::exit(1);                                                       \
    }

__global__ void add_squares(const float* x, double* total, int n) {
    float sum = 0;
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        sum += x[i] * x[i];
    }
    for (int lanes = 16; lanes; lanes /= 2) sum += __shfl_down_sync(~0u, sum, lanes);
    if (threadIdx.x % 32 == 0) atomicAdd(total, double(sum));
}

__global__ void divide(const float* x, float* y, const double* total, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] * rsqrtf(float(*total));
}

void normalize(const float* x, float* y, double* total, int n, int block, int max_blocks) {
    if (n == 0) return;
    const int blocks = (n + block - 1) / block;
    CHECK(cudaMemset(total, 0, sizeof(double)));
    add_squares<<<std::min(blocks, max_blocks), block>>>(x, total, n);
    divide<<<blocks, block>>>(x, y, total, n);
    CHECK(cudaGetLastError());
}

int main() {
    std::vector<float> host = {3, 4};
    float *x, *y;
    double* total;
    CHECK(cudaMalloc(&x, 2 * sizeof(float)));
    CHECK(cudaMalloc(&y, 2 * sizeof(float)));
    CHECK(cudaMalloc(&total, sizeof(double)));
    CHECK(cudaMemcpy(x, host.data(), 2 * sizeof(float), cudaMemcpyHostToDevice));
    normalize(x, y, total, 2, 128, 1);
    CHECK(cudaMemcpy(host.data(), y, 2 * sizeof(float), cudaMemcpyDeviceToHost));
    std::printf("%g %g\n", host[0], host[1]);
}
