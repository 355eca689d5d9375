// The portable GEMM, for CUDA, HIP and OpenCL: any size and any strides, unless ALIGNED.
//
// A block computes TILE_M x TILE_N of d and each thread MICRO x MICRO of that, in registers.
// While one TILE_K-deep slice of a and b is multiplied out of shared memory, the next is on its
// way from global memory.
#include "element.h"

#define THREADS_N (TILE_N / MICRO)
#define THREADS_M (TILE_M / MICRO)
#define THREADS (THREADS_M * THREADS_N)
#define LOADS(width) ((width) * TILE_K / THREADS)  // per thread and slice
#define PITCH(width) ((width) + 4)                 // spreads a column of a slice over the banks

#if ALIGNED
#include "aligned_slices.h"
#else
#include "strided_slices.h"
#endif

// Where a thread's i-th row or column lies in the tile: the threads take runs of four in turn.
FUNCTION int place(int thread, int threads, int i) {
    return (i / 4 * threads + thread) * 4 + i % 4;
}

FUNCTION void gather(float* values, const LOCAL float* line, int thread, int threads) {
#pragma unroll
    for (int i = 0; i < MICRO; i += 4) {
        float4 run = *(const LOCAL float4*)(line + place(thread, threads, i));
        values[i] = run.x, values[i + 1] = run.y, values[i + 2] = run.z, values[i + 3] = run.w;
    }
}

KERNEL(THREADS) tiled(const OPERAND(a), const OPERAND(b), const MATRIX(c), MATRIX(d),
                      i64 m, i64 n, i64 k, ALPHA, float beta) {
    // Two of each, used in turn, so that one barrier per slice is enough.
    SHARED float a_slices[2][TILE_K * PITCH(TILE_M)];
    SHARED float b_slices[2][TILE_K * PITCH(TILE_N)];

    u32 tiles_m = cdiv(m, TILE_M), tiles_n = cdiv(n, TILE_N);
    i64 batch = BLOCK_ID / tiles_n / tiles_m;
    i64 top = (i64)(BLOCK_ID / tiles_n % tiles_m) * TILE_M;
    i64 left = (i64)(BLOCK_ID % tiles_n) * TILE_N;
    int thread_m = THREAD_ID / THREADS_N, thread_n = THREAD_ID % THREADS_N;

    Reader a_reader = reader(AT(a, batch, top, 0), a_row, a_col, m - top, TILE_M, A_K_MAJOR);
    Reader b_reader = reader(AT(b, batch, 0, left), b_col, b_row, n - left, TILE_N, B_K_MAJOR);
    float a_staged[LOADS(TILE_M)], b_staged[LOADS(TILE_N)];
    fetch(&a_reader, a_staged, k, TILE_M);
    fetch(&b_reader, b_staged, k, TILE_N);

    float sums[MICRO][MICRO] = {{0}};
    int turn = 0;
    i64 k_left = k;
    do {
        deposit(&a_reader, a_staged, a_slices[turn], TILE_M);
        deposit(&b_reader, b_staged, b_slices[turn], TILE_N);
        sync_block();
        fetch(&a_reader, a_staged, k_left - TILE_K, TILE_M);
        fetch(&b_reader, b_staged, k_left - TILE_K, TILE_N);
#pragma unroll
        for (int step = 0; step < TILE_K; step++) {
            float a_values[MICRO], b_values[MICRO];
            gather(a_values, a_slices[turn] + step * PITCH(TILE_M), thread_m, THREADS_M);
            gather(b_values, b_slices[turn] + step * PITCH(TILE_N), thread_n, THREADS_N);
#pragma unroll
            for (int i = 0; i < MICRO; i++)
#pragma unroll
                for (int j = 0; j < MICRO; j++) sums[i][j] += a_values[i] * b_values[j];
        }
        k_left -= TILE_K, turn ^= 1;
    } while (k_left > 0);

#pragma unroll
    for (int i = 0; i < MICRO; i++)
#pragma unroll
        for (int j = 0; j < MICRO; j++) {
            i64 row = top + place(thread_m, THREADS_M, i);
            i64 col = left + place(thread_n, THREADS_N, j);
            if (row < m && col < n)
                finish(AT(d, batch, row, col), ALPHA_AT(row, col) * sums[i][j], beta,
                       AT(c, batch, row, col));
        }
}
