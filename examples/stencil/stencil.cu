// A K x K filter over an image, which is zero beyond its edges. Each thread makes ROWS pixels.
__constant__ float d_filter[K][K];

extern "C" __global__ void stencil(const float* image, float* out, int height, int width) {
    const int x = blockIdx.x * BLOCK_X + threadIdx.x;
    const int top = (blockIdx.y * BLOCK_Y + threadIdx.y) * ROWS;
    if (x >= width) return;

    for (int y = top; y < min(top + ROWS, height); ++y) {
        float sum = 0;
#pragma unroll
        for (int i = 0; i < K; ++i) {
#pragma unroll
            for (int j = 0; j < K; ++j) {
                const int row = y + i - K / 2, column = x + j - K / 2;
                if (row >= 0 && row < height && column >= 0 && column < width)
                    sum += d_filter[i][j] * image[(size_t)row * width + column];
            }
        }
        out[(size_t)y * width + x] = sum;
    }
}
