// The portable GEMM for few rows, whose time goes into reading b: any type, size and strides.
//
// A block computes ROWS x COLUMNS of d. Its threads form ACROSS (along n) by ALONG (along k), and
// neighbouring threads read neighbouring addresses of b. Each sums its share of k in registers, for
// every row and for OWN columns. Then the shares meet in shared memory, and are added in order.
#include "element.h"

#define THREADS 256
#define ACROSS (B_K_MAJOR ? THREADS / 32 : COLUMNS)
#define ALONG (THREADS / ACROSS)
#define OWN (COLUMNS / ACROSS)
#define STEPS (16 / OWN)  // of k, so that sixteen loads of b are on their way at once

// The operands at a thread's next k. Rows and columns beyond the edge repeat the last one.
typedef struct {
    const GLOBAL Operand *rows[ROWS], *columns[OWN];
    i64 a_step, b_step;  // in elements
} Cursor;

FUNCTION void accumulate(float sums[ROWS][OWN], Cursor* at, int steps) {
    float from_b[STEPS][OWN];
#pragma unroll
    for (int step = 0; step < steps; step++)
#pragma unroll
        for (int j = 0; j < OWN; j++) {
            from_b[step][j] = load_operand(at->columns[j]);
            at->columns[j] += at->b_step;
        }
#pragma unroll
    for (int step = 0; step < steps; step++)
#pragma unroll
        for (int i = 0; i < ROWS; i++) {
            float from_a = load_operand(at->rows[i]);
            at->rows[i] += at->a_step;
#pragma unroll
            for (int j = 0; j < OWN; j++) sums[i][j] += from_a * from_b[step][j];
        }
}

KERNEL(THREADS) few_rows(const OPERAND(a), const OPERAND(b), const MATRIX(c), MATRIX(d),
                         i64 m, i64 n, i64 k, ALPHA, float beta) {
    SHARED float shares[ROWS * COLUMNS][ALONG + 1];  // the odd pitch spreads them over the banks

    u32 tiles_m = cdiv(m, ROWS), tiles_n = cdiv(n, COLUMNS);
    i64 batch = BLOCK_ID / tiles_m / tiles_n;
    i64 top = (i64)(BLOCK_ID % tiles_m) * ROWS;
    i64 left = (i64)(BLOCK_ID / tiles_m % tiles_n) * COLUMNS;
    int thread_n = B_K_MAJOR ? THREAD_ID / ALONG : THREAD_ID % ACROSS;
    int thread_k = B_K_MAJOR ? THREAD_ID % ALONG : THREAD_ID / ACROSS;

    Cursor at;
    at.a_step = ALONG * a_col, at.b_step = ALONG * b_row;
#pragma unroll
    for (int i = 0; i < ROWS; i++)
        at.rows[i] = AT(a, batch, top + at_most(m - 1 - top, i), thread_k);
#pragma unroll
    for (int j = 0; j < OWN; j++)
        at.columns[j] = AT(b, batch, thread_k, left + at_most(n - 1 - left, thread_n * OWN + j));

    float sums[ROWS][OWN] = {{0}};
    i64 steps_left = cdiv(k - thread_k, ALONG);
    for (; steps_left >= STEPS; steps_left -= STEPS) accumulate(sums, &at, STEPS);
    for (; steps_left > 0; steps_left--) accumulate(sums, &at, 1);

#pragma unroll
    for (int i = 0; i < ROWS; i++)
#pragma unroll
        for (int j = 0; j < OWN; j++)
            shares[i * COLUMNS + thread_n * OWN + j][thread_k] = sums[i][j];
    sync_block();

    i64 row = top + THREAD_ID / COLUMNS, col = left + THREAD_ID % COLUMNS;
    if (THREAD_ID < ROWS * COLUMNS && row < m && col < n) {
        float sum = 0;
        for (int share = 0; share < ALONG; share++) sum += shares[THREAD_ID][share];
        finish(AT(d, batch, row, col), ALPHA_AT(row, col) * sum, beta, AT(c, batch, row, col));
    }
}
