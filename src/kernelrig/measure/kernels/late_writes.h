// Taking a kernel's writes back, and making them again late. CUDA only, from sm_90.
#include "dialect.h"

// A buffer, and as many bytes again to hold an earlier copy of it, and then its changes.
struct Buffer { u8 *memory, *saved; u64 nbytes; };

// Puts the saved bytes back, and saves the bits in which they differed.
KERNEL undo_writes(const u64* table, u32 count) {
    for (const Buffer *b = (const Buffer*)table, *end = b + count; b < end; ++b)
        FOR_EACH(i, b->nbytes) {
            const u8 before = b->saved[i];
            b->saved[i] = before ^ b->memory[i];
            b->memory[i] = before;
        }
}

// Lets the next kernel start at once, and flips those bits again only after `cycles`.
KERNEL redo_writes_late(const u64* table, u32 count, long long cycles) {
    asm volatile("griddepcontrol.launch_dependents;");
    for (const long long start = clock64(); clock64() - start < cycles;) {}
    for (const Buffer *b = (const Buffer*)table, *end = b + count; b < end; ++b)
        FOR_EACH(i, b->nbytes) if (const u8 flipped = b->saved[i]) b->memory[i] ^= flipped;
}
