// GEMMs of few rows on a CPU. Their cost is reading b, so b is read where it lies, in the order
// in which it lies, once for every ROWS rows of a.
//
// Grid: (COLUMNS columns, ROWS rows, batch). Rows beyond the edge repeat the last one and are
// not stored.
#include "vector.h"

#define STEPS 4  // rows of b that are added to the sums at once

// For a b whose rows are contiguous: adds multiples of them to sums that stay in the L1 cache.
TASK add_rows(const MATRIX(a), const MATRIX(b), const MATRIX(c), MATRIX(d),
              i64 m, i64 n, i64 k, float alpha, float beta) {
    i64 left = get_global_id(0) * COLUMNS, top = get_global_id(1) * ROWS, batch = get_global_id(2);
    int width = at_most(n - left, COLUMNS);
    float16 sums[COLUMNS / LANES][ROWS] = {{0}};

    for (i64 step = 0; step < k; step += STEPS) {
        float factors[ROWS][STEPS];
        for (int i = 0; i < ROWS; i++)
            for (int s = 0; s < STEPS; s++) {
                i64 row = min(top + i, m - 1);
                factors[i][s] = step + s < k ? load(AT(a, batch, row, step + s)) : 0.0f;
            }

        for (int x = 0; x < width; x += LANES) {
            float16 values[STEPS];
#pragma unroll
            for (int s = 0; s < STEPS; s++)
                values[s] = load_lanes(AT(b, batch, step + s, left) + x, 1,
                                       step + s < k ? width - x : 0);
#pragma unroll
            for (int i = 0; i < ROWS; i++)
#pragma unroll
                for (int s = 0; s < STEPS; s++) sums[x / LANES][i] += factors[i][s] * values[s];
        }
    }

    for (int i = 0; i < at_most(m - top, ROWS); i++)
        for (int x = 0; x < width; x += LANES)
            finish_lanes(AT(d, batch, top + i, left + x), d_col, alpha * sums[x / LANES][i], beta,
                         AT(c, batch, top + i, left + x), c_col, width - x);
}

FUNCTION float sum_of_lanes(float16 x) { return dot(x.lo.lo + x.lo.hi + x.hi.lo + x.hi.hi, 1.0f); }

// For a b whose columns are contiguous, like the rows of a: one dot product for each result.
TASK dot_columns(const MATRIX(a), const MATRIX(b), const MATRIX(c), MATRIX(d),
                 i64 m, i64 n, i64 k, float alpha, float beta) {
    i64 left = get_global_id(0) * COLUMNS, top = get_global_id(1) * ROWS, batch = get_global_id(2);

    for (i64 col = left; col < min(left + COLUMNS, n); col++) {
        float16 sums[ROWS] = {0};
        for (i64 step = 0; step < k; step += LANES) {
            float16 values = load_lanes(AT(b, batch, 0, col) + step, 1, k - step);
#pragma unroll
            for (int i = 0; i < ROWS; i++) {
                i64 row = min(top + i, m - 1);
                sums[i] += values * load_lanes(AT(a, batch, row, 0) + step, 1, k - step);
            }
        }
#pragma unroll
        for (int i = 0; i < ROWS; i++)
            if (top + i < m)
                finish(AT(d, batch, top + i, col), alpha * sum_of_lanes(sums[i]), beta,
                       AT(c, batch, top + i, col));
    }
}
