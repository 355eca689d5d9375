// How tiled.cu copies slices of a and b to shared memory, for any type, size and strides.
#pragma once

// The layouts are known only at run time.
#ifndef A_K_MAJOR
#define A_K_MAJOR (a_col == 1)
#endif
#ifndef B_K_MAJOR
#define B_K_MAJOR (b_row == 1)
#endif

// One thread's share of copying slices. x runs along the rows of a, or the columns of b.
typedef struct {
    const GLOBAL Operand* next;
    i64 load_step, slice_step;  // in elements
    int x, k, dx, dk;           // load i is element (x + i * dx, k + i * dk) of the slice
    int x_room;                 // from x to the edge of the matrix
} Reader;

// Neighbouring threads take neighbouring addresses, whichever way the matrix lies.
FUNCTION Reader reader(const GLOBAL Operand* corner, i64 x_stride, i64 k_stride, i64 x_left,
                       int width, bool along_k) {
    Reader r;
    r.x = along_k ? THREAD_ID / TILE_K : THREAD_ID % width;
    r.k = along_k ? THREAD_ID % TILE_K : THREAD_ID / width;
    r.dx = along_k ? THREADS / TILE_K : 0;
    r.dk = along_k ? 0 : THREADS / width;
    r.x_room = at_most(x_left, width) - r.x;
    r.next = corner + r.x * x_stride + r.k * k_stride;
    r.load_step = r.dx * x_stride + r.dk * k_stride;
    r.slice_step = TILE_K * k_stride;
    return r;
}

// From global memory to registers, with zeros beyond the edges.
FUNCTION void fetch(Reader* r, float* staged, i64 k_left, int width) {
    int k_room = at_most(k_left, TILE_K) - r->k;
    const GLOBAL Operand* p = r->next;
#pragma unroll
    for (int i = 0; i < LOADS(width); i++, p += r->load_step)
        staged[i] = i * r->dx < r->x_room && i * r->dk < k_room ? load_operand(p) : 0.0f;
    r->next += r->slice_step;
}

// From registers to shared memory, as slice[k][x].
FUNCTION void deposit(const Reader* r, const float* staged, LOCAL float* slice, int width) {
#pragma unroll
    for (int i = 0; i < LOADS(width); i++)
        slice[(r->k + i * r->dk) * PITCH(width) + r->x + i * r->dx] = staged[i];
}
