// Hopper's warpgroup matrix product for 64 x BLOCK_N and 32 bytes of k, with both operands in
// shared memory. BLOCK_N is a multiple of 32, up to 256.
#pragma once

#include "half.cuh"

// The instruction names each of its BLOCK_N / 2 accumulators, so the lists are built by macros.
#define SLOTS_32 "%3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18"
#define SLOTS_64 SLOTS_32 ", %19, %20, %21, %22, %23, %24, %25, %26," \
    " %27, %28, %29, %30, %31, %32, %33, %34"
#define SLOTS_96 SLOTS_64 ", %35, %36, %37, %38, %39, %40, %41, %42," \
    " %43, %44, %45, %46, %47, %48, %49, %50"
#define SLOTS_128 SLOTS_96 ", %51, %52, %53, %54, %55, %56, %57, %58," \
    " %59, %60, %61, %62, %63, %64, %65, %66"
#define SLOTS_160 SLOTS_128 ", %67, %68, %69, %70, %71, %72, %73, %74," \
    " %75, %76, %77, %78, %79, %80, %81, %82"
#define SLOTS_192 SLOTS_160 ", %83, %84, %85, %86, %87, %88, %89, %90," \
    " %91, %92, %93, %94, %95, %96, %97, %98"
#define SLOTS_224 SLOTS_192 ", %99, %100, %101, %102, %103, %104, %105, %106," \
    " %107, %108, %109, %110, %111, %112, %113, %114"
#define SLOTS_256 SLOTS_224 ", %115, %116, %117, %118, %119, %120, %121, %122," \
    " %123, %124, %125, %126, %127, %128, %129, %130"

#define FOUR(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SIXTEEN(i) FOUR(i), FOUR(i + 4), FOUR(i + 8), FOUR(i + 12)
#define SUMS_32 SIXTEEN(0)
#define SUMS_64 SUMS_32, SIXTEEN(16)
#define SUMS_96 SUMS_64, SIXTEEN(32)
#define SUMS_128 SUMS_96, SIXTEEN(48)
#define SUMS_160 SUMS_128, SIXTEEN(64)
#define SUMS_192 SUMS_160, SIXTEEN(80)
#define SUMS_224 SUMS_192, SIXTEEN(96)
#define SUMS_256 SUMS_224, SIXTEEN(112)

#define PASTE(prefix, suffix) prefix##suffix
#define FOR_WIDTH(list, width) PASTE(list, width)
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

// Starts sums = a @ b, or sums += a @ b. Lane l of warp w holds, in sums[4 * j + 2 * h + e],
// row 16 * w + 8 * h + l / 4 and column 8 * j + 2 * (l % 4) + e.
__device__ inline void wgmma(float (&sums)[BLOCK_N / 2], unsigned long long a,
                             unsigned long long b, int accumulate) {
    // The inputs are listed as outputs so that their numbers do not depend on the width.
    asm volatile("{ .reg .pred accumulate;\n"
                 "setp.ne.b32 accumulate, %2, 0;\n"
                 "wgmma.mma_async.sync.aligned.m64n" TEXT(BLOCK_N) PTX_K ".f32." PTX_OPERANDS
                 " {" FOR_WIDTH(SLOTS_, BLOCK_N) "}, %0, %1, accumulate, 1, 1" TRANSPOSES "; }"
                 : "+l"(a), "+l"(b), "+r"(accumulate), FOR_WIDTH(SUMS_, BLOCK_N));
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
__device__ inline void wgmma_claim(float (&sums)[BLOCK_N / 2]) {
    asm volatile("" : FOR_WIDTH(SUMS_, BLOCK_N));
}
