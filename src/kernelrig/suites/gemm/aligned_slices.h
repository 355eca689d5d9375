// How tiled.cu copies slices of a and b to shared memory four floats at a time. Their contiguous
// axes are known (A_K_MAJOR, B_K_MAJOR) and aligned, and k is a positive multiple of TILE_K.
#pragma once

#define RUNS(width) (LOADS(width) / 4)  // of four floats, per thread and slice

// One thread's share of copying slices. x runs along the rows of a, or the columns of b.
typedef struct {
    const GLOBAL float* next[RUNS(TILE_M > TILE_N ? TILE_M : TILE_N)];
    i64 slice_step;    // in elements
    int x, k, dx, dk;  // run i starts at element (x + i * dx, k + i * dk) of the slice
    bool along_k;
} Reader;

// Runs beyond the edge of the matrix repeat the last one. Their sums are never stored.
FUNCTION Reader reader(const GLOBAL float* corner, i64 x_stride, i64 k_stride, i64 x_left,
                       int width, bool along_k) {
    int line = (along_k ? TILE_K : width) / 4;  // the threads that read contiguous memory
    Reader r;
    r.along_k = along_k;
    r.x = along_k ? THREAD_ID / line : THREAD_ID % line * 4;
    r.k = along_k ? THREAD_ID % line * 4 : THREAD_ID / line;
    r.dx = along_k ? THREADS / line : 0;
    r.dk = along_k ? 0 : THREADS / line;
    r.slice_step = along_k ? TILE_K : TILE_K * k_stride;
#pragma unroll
    for (int i = 0; i < RUNS(width); i++) {
        int x = at_most(x_left - (along_k ? 1 : 4), r.x + i * r.dx);
        r.next[i] = corner + x * x_stride + (r.k + i * r.dk) * k_stride;
    }
    return r;
}

// From global memory to registers.
FUNCTION void fetch(Reader* r, float* staged, i64 k_left, int width) {
    if (k_left <= 0) return;
#pragma unroll
    for (int i = 0; i < RUNS(width); i++, staged += 4) {
        float4 run = *(const GLOBAL float4*)r->next[i];
        staged[0] = run.x, staged[1] = run.y, staged[2] = run.z, staged[3] = run.w;
        r->next[i] += r->slice_step;
    }
}

// From registers to shared memory, as slice[k][x].
FUNCTION void deposit(const Reader* r, const float* staged, LOCAL float* slice, int width) {
#pragma unroll
    for (int i = 0; i < RUNS(width); i++, staged += 4) {
        LOCAL float* first = slice + (r->k + i * r->dk) * PITCH(width) + r->x + i * r->dx;
        if (r->along_k) {
#pragma unroll
            for (int j = 0; j < 4; j++) first[j * PITCH(width)] = staged[j];
        } else {
            float4 run = {staged[0], staged[1], staged[2], staged[3]};
            *(LOCAL float4*)first = run;
        }
    }
}
