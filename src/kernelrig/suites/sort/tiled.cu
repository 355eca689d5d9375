// One pass of a radix sort, for CUDA, HIP and OpenCL: count, scan, scatter.
//
// Each block owns a run of whole tiles. No block waits for another, and nothing depends on the
// width of a warp.
#include "key.h"

#define RADIX 256
#define THREADS RADIX  // so that each thread can look after one digit
#define TILE (THREADS * ITEMS)

#if ITEMS > 15
#error "split counts ITEMS keys in four bits"
#endif

// The sum of `value` over the threads before this one, in two steps of 16.
// `work` holds THREADS + 16 words, and may be used again after the next barrier.
FUNCTION u32 sum_before(u32 value, LOCAL u32* work) {
    int group = THREAD_ID / 16, member = THREAD_ID % 16;
    u32 sum = 0;
    work[THREAD_ID] = value;
    sync_block();
    for (int i = 0; i < 15; i++) sum += i < member ? work[group * 16 + i] : 0;
    if (member == 15) work[THREADS + group] = sum + value;
    sync_block();
    for (int i = 0; i < 15; i++) sum += i < group ? work[THREADS + i] : 0;
    return sum;
}

// counts[digit][block] is how often the block holds the digit. totals[digit] must start at zero.
KERNEL(THREADS) count(const GLOBAL Key* keys, GLOBAL u32* counts, GLOBAL u32* totals, i64 n,
                      int shift) {
    SHARED u32 histogram[RADIX];
    histogram[THREAD_ID] = 0;
    sync_block();

    i64 tiles = cdiv(n, TILE), end = share_start(tiles, BLOCK_ID + 1) * TILE;
    for (i64 start = share_start(tiles, BLOCK_ID) * TILE; start < end; start += TILE) {
        int size = at_most(n - start, TILE);
        u32 mine[ITEMS];  // all loads are under way before the first is needed
#pragma unroll
        for (int i = 0, j = THREAD_ID; i < ITEMS; i++, j += THREADS)
            mine[i] = j < size ? BITS_OF(keys)[start + j] : 0;
#pragma unroll
        for (int i = 0, j = THREAD_ID; i < ITEMS; i++, j += THREADS)
            if (j < size) atomic_add(&histogram[digit(mine[i], shift, RADIX)], 1u);
    }
    sync_block();

    counts[THREAD_ID * BLOCK_COUNT + BLOCK_ID] = histogram[THREAD_ID];
    atomic_add(&totals[THREAD_ID], histogram[THREAD_ID]);
}

// Turns each count into the position of the first of those keys. One block for each digit.
KERNEL(THREADS) scan(GLOBAL u32* counts, const GLOBAL u32* totals, int blocks) {
    SHARED u32 work[THREADS + 16];
    SHARED u32 smaller_keys[RADIX];
    smaller_keys[THREAD_ID] = sum_before(totals[THREAD_ID], work);
    sync_block();

    counts += BLOCK_ID * blocks;
    int first = blocks * THREAD_ID / THREADS, end = blocks * (THREAD_ID + 1) / THREADS;
    u32 sum = 0;
    for (int i = first; i < end; i++) sum += counts[i];
    u32 position = smaller_keys[BLOCK_ID] + sum_before(sum, work);
    for (int i = first; i < end; i++) {
        u32 count = counts[i];
        counts[i] = position;
        position += count;
    }
}

// A word of padding after every 32 keeps both ways of walking `ranks` free of bank conflicts.
#define PADDED(i) ((i) + (i) / 32)

// Sorts the tile by four bits, keeping the order of equals.
FUNCTION void split(LOCAL u32* tile, int shift, LOCAL u32* ranks, LOCAL u32* work) {
    // Each thread counts its own run of keys, in sixteen 4-bit counters.
    u32 mine[ITEMS], equals_before[ITEMS];
    u64 counters = 0;
#pragma unroll
    for (int i = 0; i < ITEMS; i++) {
        mine[i] = tile[THREAD_ID * ITEMS + i];
        u32 counter = 4 * digit(mine[i], shift, 16);
        equals_before[i] = counters >> counter & 15;
        counters += (u64)1 << counter;
    }
#pragma unroll
    for (int d = 0; d < 16; d++) ranks[PADDED(d * THREADS + THREAD_ID)] = counters >> 4 * d & 15;
    sync_block();

    // A running sum over ranks[digit][thread] is where each thread's keys of each digit go.
    LOCAL u32* run = ranks + PADDED(THREAD_ID * 16);
    u32 partial[16], sum = 0;
#pragma unroll
    for (int i = 0; i < 16; i++) partial[i] = sum, sum += run[i];
    sum = sum_before(sum, work);
#pragma unroll
    for (int i = 0; i < 16; i++) run[i] = sum + partial[i];
    sync_block();

#pragma unroll
    for (int i = 0; i < ITEMS; i++) {
        u32 rank = ranks[PADDED(digit(mine[i], shift, 16) * THREADS + THREAD_ID)];
        tile[rank + equals_before[i]] = mine[i];
    }
    sync_block();
}

// Sorts each tile in shared memory first, so that the keys of a digit are written side by side.
KERNEL(THREADS) scatter(const GLOBAL Key* keys, GLOBAL Key* out, const GLOBAL u32* positions,
                        i64 n, int shift) {
    SHARED u32 tile[TILE];
    SHARED u32 ranks[PADDED(16 * THREADS)];
    SHARED u32 work[THREADS + 16];
    SHARED u32 run_start[RADIX];  // where each digit's keys lie in the sorted tile
    SHARED u32 run_end[RADIX];
    SHARED u32 offsets[RADIX];    // from there to their place in `out`, modulo 2^32
    u32 position = positions[THREAD_ID * BLOCK_COUNT + BLOCK_ID];  // of digit THREAD_ID

    i64 tiles = cdiv(n, TILE), end = share_start(tiles, BLOCK_ID + 1) * TILE;
    for (i64 start = share_start(tiles, BLOCK_ID) * TILE; start < end; start += TILE) {
        int size = at_most(n - start, TILE);
#pragma unroll
        for (int i = 0, j = THREAD_ID; i < ITEMS; i++, j += THREADS)
            tile[j] = j < size ? BITS_OF(keys)[start + j] : LAST_KEY;  // padding stays at the end
        run_start[THREAD_ID] = run_end[THREAD_ID] = 0;
        sync_block();
        split(tile, shift, ranks, work);
        split(tile, shift + 4, ranks, work);

        for (int j = THREAD_ID; j < size; j += THREADS) {
            u32 here = digit(tile[j], shift, RADIX);
            u32 next = j + 1 < size ? digit(tile[j + 1], shift, RADIX) : RADIX;
            if (next != here) run_end[here] = j + 1;
            if (next != here && next != RADIX) run_start[next] = j + 1;
        }
        sync_block();
        offsets[THREAD_ID] = position - run_start[THREAD_ID];
        position += run_end[THREAD_ID] - run_start[THREAD_ID];
        sync_block();
        for (int j = THREAD_ID; j < size; j += THREADS)
            BITS_OF(out)[offsets[digit(tile[j], shift, RADIX)] + j] = tile[j];
        sync_block();
    }
}
