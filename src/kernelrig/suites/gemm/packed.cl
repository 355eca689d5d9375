// The GEMM for CPUs: any size, any strides.
//
// a and b are first copied into float32 panels, ROWS and COLUMNS wide and padded with zeros, in
// the order in which `multiply` reads them. Its inner loop then has no strides, edges or
// conversions to think of, and keeps ROWS x COLUMNS sums in vector registers.
#include "vector.h"

#define VECTORS (COLUMNS / LANES)

// Grid: (panel, batch).
TASK pack_a(const MATRIX(a), GLOBAL float* restrict panels, i64 m, i64 k) {
    i64 panel = get_global_id(0), batch = get_global_id(1), top = panel * ROWS;
    panels += (batch * get_global_size(0) + panel) * k * ROWS;
    for (i64 step = 0; step < k; step++)
#pragma unroll
        for (int i = 0; i < ROWS; i++)
            *panels++ = top + i < m ? load(AT(a, batch, top + i, step)) : 0.0f;
}

// Grid: (DEPTH rows of b, batch). Going across the panels reads a row-major b in long runs.
TASK pack_b(const MATRIX(b), GLOBAL float* restrict panels, i64 n, i64 k) {
    i64 first = get_global_id(0) * DEPTH, batch = get_global_id(1), count = cdiv(n, COLUMNS);
    for (i64 panel = 0; panel < count; panel++)
        for (i64 step = first; step < min(first + DEPTH, k); step++)
            for (int v = 0; v < VECTORS; v++) {
                i64 col = panel * COLUMNS + v * LANES;
                vstore16(load_lanes(AT(b, batch, step, col), b_col, n - col), v,
                         panels + ((batch * count + panel) * k + step) * COLUMNS);
            }
}

// Grid: (PANELS panels of a, PANELS panels of b, batch). Those of b stay in the core's cache.
TASK multiply(const GLOBAL float* a_panels, const GLOBAL float* b_panels, const MATRIX(c),
              MATRIX(d), i64 m, i64 n, i64 k, float alpha, float beta) {
    i64 a_first = get_global_id(0) * PANELS, a_count = cdiv(m, ROWS);
    i64 b_first = get_global_id(1) * PANELS, b_count = cdiv(n, COLUMNS);
    i64 batch = get_global_id(2);

    for (i64 a_panel = a_first; a_panel < min(a_first + PANELS, a_count); a_panel++)
        for (i64 b_panel = b_first; b_panel < min(b_first + PANELS, b_count); b_panel++) {
            const GLOBAL float* a = a_panels + (batch * a_count + a_panel) * k * ROWS;
            const GLOBAL float* b = b_panels + (batch * b_count + b_panel) * k * COLUMNS;

            float16 sums[ROWS * VECTORS] = {0};
#pragma unroll 4
            for (i64 step = 0; step < k; step++, a += ROWS, b += COLUMNS)
#pragma unroll
                for (int i = 0; i < ROWS * VECTORS; i++)
                    sums[i] += a[i / VECTORS] * vload16(i % VECTORS, b);

#pragma unroll
            for (int i = 0; i < ROWS * VECTORS; i++) {
                i64 row = a_panel * ROWS + i / VECTORS;
                i64 col = b_panel * COLUMNS + i % VECTORS * LANES;
                if (row < m)
                    finish_lanes(AT(d, batch, row, col), d_col, alpha * sums[i], beta,
                                 AT(c, batch, row, col), c_col, n - col);
            }
        }
}
