// Passes over raw bytes. Offsets come apart from pointers, which OpenCL wants aligned.
#include "dialect.h"

// Bytes that are no longer `pattern`, in a guard band.
KERNEL find_overwritten(GLOBAL const u8* memory, u64 offset, u64 nbytes, u8 pattern,
                        GLOBAL u32* report, u32 slot) {
    Tally tally = {0, 0, 0};
    FOR_EACH(i, nbytes) if (memory[offset + i] != pattern) note(&tally, i);
    publish(tally, report + slot);
}

// Elements of `width` bytes, at most 16, that differ from the original's.
KERNEL find_changed(GLOBAL const u8* memory, u64 offset, GLOBAL const u8* original,
                    u64 original_offset, u64 nbytes, u32 width, GLOBAL u32* report, u32 slot) {
    GLOBAL const u8 *now = memory + offset, *before = original + original_offset;
    const bool aligned = ((size_t)now | (size_t)before) % 16 == 0;
    Tally tally = {0, 0, 0};
    FOR_EACH(chunk, (nbytes + 15) / 16) {
        const u64 start = 16 * chunk, stop = start + 16 < nbytes ? start + 16 : nbytes;
        if (aligned && stop - start == 16) {
            const uint4 a = ((GLOBAL const uint4*)now)[chunk], b = ((GLOBAL const uint4*)before)[chunk];
            if (((a.x ^ b.x) | (a.y ^ b.y) | (a.z ^ b.z) | (a.w ^ b.w)) == 0) continue;
        }
        for (u64 element = start; element < stop; element += width) {
            bool differs = false;
            for (u32 i = 0; i < width; ++i) differs |= now[element + i] != before[element + i];
            if (differs) note(&tally, element / width);
        }
    }
    publish(tally, report + slot);
}

// Adds up the memory. Reading also evicts, and unlike writing leaves no dirty lines behind it.
KERNEL checksum(GLOBAL const uint4* memory, u64 count, GLOBAL u32* report, u32 slot) {
    uint4 lanes = {0, 0, 0, 0};
    FOR_EACH(i, count) {
#ifdef __OPENCL_VERSION__
        lanes += memory[i];
#else
        const uint4 v = memory[i];
        lanes.x += v.x, lanes.y += v.y, lanes.z += v.z, lanes.w += v.w;
#endif
    }
    const u32 sum = lanes.x + 3 * lanes.y + 5 * lanes.z + 7 * lanes.w;
    if (sum) atomicAdd(report + slot, sum);
}

#if ON_CPU
// A few cores move the most data with several streams, writing where they have just read.
KERNEL add_halves(GLOBAL uint16* memory, u64 half_count) {
    FOR_EACH(i, half_count) memory[i] += memory[half_count + i];
}
#endif

#ifndef __OPENCL_VERSION__
KERNEL nothing() {}

#ifdef __HIP__
#define CLOCK wall_clock64  // on gfx11, clock64 wraps after 20 bits
#else
#define CLOCK clock64
#endif

// Blocks its stream until the host sets flags[0], so that all work is queued before any starts.
// It times out after `ticks`, and says so in flags[1].
KERNEL gate(u64 address, long long ticks) {
    volatile u32* flags = (volatile u32*)address;
    const long long start = CLOCK();
    while (!flags[0]) {
        if (CLOCK() - start > ticks) {
            flags[1] = 1;
            return;
        }
    }
}
#endif
