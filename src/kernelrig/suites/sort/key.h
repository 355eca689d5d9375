// Keys of the static type T. They move as plain bits; only their order depends on the type.
#pragma once
#include "../portable.h"

// order() maps a key's bits to an unsigned number that sorts as the key does.
#if defined(T_uint32)
typedef u32 Key;
#define LAST_KEY 0xffffffffu
FUNCTION u32 order(u32 bits) { return bits; }
#elif defined(T_int32)
typedef int Key;
#define LAST_KEY 0x7fffffffu
FUNCTION u32 order(u32 bits) { return bits ^ 0x80000000u; }
#else
typedef float Key;
#define LAST_KEY 0x7fffffffu
FUNCTION u32 order(u32 bits) {
    if ((bits & 0x7fffffffu) > 0x7f800000u) return 0xffffffffu;  // NaNs of either sign come last
    return bits >> 31 ? ~bits : bits ^ 0x80000000u;
}
#endif

#define BITS_OF(keys) ((GLOBAL u32*)(keys))

FUNCTION u32 digit(u32 bits, int shift, u32 radix) { return order(bits) >> shift & (radix - 1); }

// The blocks share `count` things out in order and evenly. The share of `block` starts here.
FUNCTION i64 share_start(i64 count, u32 block) { return count * block / BLOCK_COUNT; }
