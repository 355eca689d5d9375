// One pass of a radix sort on a CPU: each block is one work-item, which walks its share in order.
#include "key.h"

#define RADIX (1 << DIGIT_BITS)

// counts[block][digit] is how often the block holds the digit.
KERNEL(1) count(const GLOBAL Key* keys, GLOBAL u32* counts, i64 n, int shift) {
    u32 histogram[RADIX] = {0};
    i64 end = share_start(n, BLOCK_ID + 1);
    for (i64 i = share_start(n, BLOCK_ID); i < end; i++)
        histogram[digit(BITS_OF(keys)[i], shift, RADIX)]++;
    for (int d = 0; d < RADIX; d++) counts[BLOCK_ID * RADIX + d] = histogram[d];
}

// With so few blocks, each can add up for itself where its keys go.
KERNEL(1) scatter(const GLOBAL Key* keys, GLOBAL Key* out, const GLOBAL u32* counts, i64 n,
                  int shift) {
    u32 positions[RADIX], sum = 0;
    for (int d = 0; d < RADIX; d++)
        for (u32 block = 0; block < BLOCK_COUNT; block++) {
            if (block == BLOCK_ID) positions[d] = sum;
            sum += counts[block * RADIX + d];
        }

    i64 end = share_start(n, BLOCK_ID + 1);
    for (i64 i = share_start(n, BLOCK_ID); i < end; i++) {
        u32 key = BITS_OF(keys)[i];
        BITS_OF(out)[positions[digit(key, shift, RADIX)]++] = key;
    }
}
