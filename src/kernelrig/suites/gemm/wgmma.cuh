// Hopper's warpgroup matrix product for 64 x WIDTH and 32 bytes of k, with both operands in shared
// memory. WIDTH is a multiple of 8, up to 256.
#pragma once

#include "half.cuh"
#include "wgmma_widths.h"

#define QUOTE(text) #text
#define TEXT(macro) QUOTE(macro)

// Only 16-bit operands may have m or n as their contiguous axis.
#if SCALED
#define TRANSPOSES ""
#else
#define TRANSPOSES ", 1 - " TEXT(A_K_MAJOR) ", 1 - " TEXT(B_K_MAJOR)
#endif

// Tells wgmma where an operand lies: lines of SWIZZLE bytes in groups of eight, as TMA writes them.
// `panel_nbytes` steps along m or n when k is not the contiguous axis, and is unused otherwise.
template <int SWIZZLE>
__device__ unsigned long long matrix_descriptor(unsigned address, int panel_nbytes) {
    static_assert(SWIZZLE == 128 || SWIZZLE == 64);
    constexpr unsigned long long mode = SWIZZLE == 128 ? 1 : 2, group_nbytes = 8 * SWIZZLE;
    return (address & 0x3ffff) >> 4 | (panel_nbytes >> 4) << 16 | (group_nbytes >> 4) << 32 |
           mode << 62;
}

#define SLOTS(a, b, c, d) ", %" #a ", %" #b ", %" #c ", %" #d
#define SUMS(a, b, c, d) , "+f"(sums[a - 3]), "+f"(sums[b - 3]), "+f"(sums[c - 3]), "+f"(sums[d - 3])

// The inputs are listed as outputs so that their numbers do not depend on the width.
#define WGMMA(width)                                                                            \
    if constexpr (WIDTH == width)                                                               \
        asm volatile("{ .reg .pred accumulate;\n"                                               \
                     "setp.ne.b32 accumulate, %2, 0;\n"                                         \
                     "wgmma.mma_async.sync.aligned.m64n" #width PTX_K ".f32." PTX_OPERANDS      \
                     " {%3, %4, %5, %6" MORE_##width(SLOTS) "}, %0, %1, accumulate, 1, 1"       \
                     TRANSPOSES "; }"                                                           \
                     : "+l"(a), "+l"(b), "+r"(accumulate) SUMS(3, 4, 5, 6) MORE_##width(SUMS));

// Starts sums = a @ b, or sums += a @ b. Lane l of warp w holds, in sums[4 * j + 2 * h + e],
// row 16 * w + 8 * h + l / 4 and column 8 * j + 2 * (l % 4) + e.
template <int WIDTH>
__device__ void wgmma(float* sums, unsigned long long a, unsigned long long b, int accumulate) {
    FOR_EACH_WIDTH(WGMMA)
}

// A group of wgmma calls stands between these two.
__device__ inline void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void wgmma_commit() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until at most PENDING groups are still running.
template <int PENDING>
__device__ void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(PENDING) : "memory");
}

// Keeps the compiler from moving reads of `sums` above the wait that completes them.
template <int WIDTH>
__device__ void wgmma_claim(float* sums) {
#pragma unroll
    for (int i = 0; i < WIDTH / 2; ++i) asm volatile("" : "+f"(sums[i]));
}

// A value for each of WIDTH columns, dealt out among a warp's lanes. Read before a tile is
// multiplied, it takes few registers, and its latency is hidden.
template <typename Value, int WIDTH>
struct ColumnValues {
    Value values[cdiv(WIDTH, 32)];

    template <typename Read>
    __device__ void fill(Read read) {
#pragma unroll
        for (int i = 0; i < cdiv(WIDTH, 32); ++i) values[i] = read(32 * i + int(threadIdx.x % 32));
    }

    // The one that goes with sums[i]. The whole warp must ask.
    __device__ float operator[](int i) const {
        return __shfl_sync(~0u, float(values[i / 16]), i / 4 % 4 * 8 + threadIdx.x % 4 * 2 + i % 2);
    }
};
