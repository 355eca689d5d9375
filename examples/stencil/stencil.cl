// A K x K filter over an image, which is zero beyond its edges. Each work-item makes ROWS pixels.
__kernel void stencil(__global const float* image, __constant float* filter, __global float* out,
                      int height, int width) {
    const int x = get_global_id(0), top = get_global_id(1) * ROWS;
    if (x >= width) return;

    for (int y = top; y < min(top + ROWS, height); ++y) {
        float sum = 0;
        for (int i = 0; i < K; ++i) {
            for (int j = 0; j < K; ++j) {
                const int row = y + i - K / 2, column = x + j - K / 2;
                if (row >= 0 && row < height && column >= 0 && column < width)
                    sum += filter[i * K + j] * image[(size_t)row * width + column];
            }
        }
        out[(size_t)y * width + x] = sum;
    }
}
