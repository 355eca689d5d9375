// C = A B for square, row-major matrices, in CUDA and OpenCL alike. Each thread computes TM x TN
// elements, from tiles of A and B in shared memory. The tiles must divide n.
#ifdef __OPENCL_VERSION__
#define KERNEL __kernel
#define GLOBAL __global
#define SHARED __local
#define THREAD(axis, index) (int)get_local_id(index)
#define BLOCK(axis, index) (int)get_group_id(index)
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE)
#else
#define KERNEL extern "C" __global__ __launch_bounds__(BX * BY)
#define GLOBAL
#define SHARED __shared__
#define THREAD(axis, index) (int)threadIdx.axis
#define BLOCK(axis, index) (int)blockIdx.axis
#define SYNC() __syncthreads()
#endif

#define ROWS (BY * TM)
#define COLUMNS (BX * TN)

KERNEL void sgemm(GLOBAL const float* a, GLOBAL const float* b, GLOBAL float* c, int n) {
    SHARED float a_tile[ROWS][TK];
    SHARED float b_tile[TK][COLUMNS];
    const int x = THREAD(x, 0), y = THREAD(y, 1);
    const int top = BLOCK(y, 1) * ROWS, left = BLOCK(x, 0) * COLUMNS;
    float sums[TM][TN] = {{0}};

    for (int start = 0; start < n; start += TK) {
        for (int at = y * BX + x; at < ROWS * TK; at += BX * BY)
            a_tile[at / TK][at % TK] = a[(top + at / TK) * n + start + at % TK];
        for (int at = y * BX + x; at < TK * COLUMNS; at += BX * BY)
            b_tile[at / COLUMNS][at % COLUMNS] = b[(start + at / COLUMNS) * n + left + at % COLUMNS];
        SYNC();
#pragma unroll
        for (int k = 0; k < TK; ++k)
#pragma unroll
            for (int i = 0; i < TM; ++i)
#pragma unroll
                for (int j = 0; j < TN; ++j)
                    sums[i][j] += a_tile[y + i * BY][k] * b_tile[k][x + j * BX];
        SYNC();
    }
#pragma unroll
    for (int i = 0; i < TM; ++i)
#pragma unroll
        for (int j = 0; j < TN; ++j)
            c[(top + y + i * BY) * n + left + x + j * BX] = sums[i][j];
}
