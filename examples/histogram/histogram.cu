// Each block counts a stretch of bytes in shared memory, then adds its counts to the total.
extern "C" __global__ void histogram(const unsigned char* values, unsigned* counts, long n) {
    __shared__ unsigned partial[256];
    for (int bin = threadIdx.x; bin < 256; bin += BLOCK) partial[bin] = 0;
    __syncthreads();

    for (int item = 0; item < ITEMS; ++item) {
        const long i = ((long)blockIdx.x * ITEMS + item) * BLOCK + threadIdx.x;
        if (i < n) atomicAdd(&partial[values[i]], 1);
    }
    __syncthreads();

    for (int bin = threadIdx.x; bin < 256; bin += BLOCK) atomicAdd(&counts[bin], partial[bin]);
}
