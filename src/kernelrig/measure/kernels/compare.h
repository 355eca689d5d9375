// Judges the outputs of two runs in one pass. BITS is an unsigned integer as wide as an element.
// KIND is 'i' or 'u' for integers, 'f' for float32, 'd' for float64, and 't' for the narrow
// floating-point types, which a table decodes.
#include "dialect.h"

#if KIND == 'd'
typedef double real;
#else
typedef float real;
#endif

#if KIND == 'i' || KIND == 'u'
typedef BITS Expected;
typedef BITS Value;
// Flipping the sign bit puts signed integers in unsigned order.
FUNCTION Value lift(BITS bits) { return KIND == 'i' ? bits ^ (BITS)1 << (8 * sizeof(BITS) - 1) : bits; }
#define DECODE(bits) lift(bits)
#define EXPECTED(value) lift(value)

FUNCTION real margin(Value expected, real rtol, real atol) {
    const Value zero = lift(0);
    return atol + rtol * (real)(Value)(expected > zero ? expected - zero : zero - expected);
}

FUNCTION bool within(Value a, Value b, real allowed, real largest) {
    return a == b || (real)(Value)(a > b ? a - b : b - a) <= allowed;
}
#else
typedef real Expected;
typedef real Value;
#if KIND == 't'
#define DECODE(bits) table[bits]
#else
FUNCTION Value from_bits(BITS bits) {
    union { BITS bits; real value; } both;
    both.bits = bits;
    return both.value;
}
#define DECODE(bits) from_bits(bits)
#endif
#define EXPECTED(value) (value)

FUNCTION real margin(Value expected, real rtol, real atol) {
    return isfinite(expected) ? atol + rtol * fabs(expected) : 0;
}

FUNCTION bool within(Value got, Value expected, real allowed, real largest) {
    if (isnan(got) || isnan(expected)) return isnan(got) && isnan(expected);
    // Infinity is right where the true value rounds to it, and nowhere else.
    if (isinf(got)) return got > 0 ? expected + allowed > largest : expected - allowed < -largest;
    return fabs(got - expected) <= allowed;
}
#endif

// `first` is the output after the first run, and `memory + offset` after the second. Each run began
// with its own poison in every element, if `fresh`, and in the padding, where `used` is 0. Where
// `used` is 2, the reference is masked and anything is right.
KERNEL compare(GLOBAL const u8* memory, u64 offset, GLOBAL const BITS* first,
               GLOBAL const Expected* expected, GLOBAL const u8* used, GLOBAL const float* table,
               u64 start, u64 count, real rtol, real atol, real largest, BITS first_poison,
               BITS second_poison, u32 fresh, GLOBAL u32* report, u32 slot) {
    GLOBAL const BITS* second = (GLOBAL const BITS*)(memory + offset);
    Tally padding = {0, 0, 0}, unwritten = padding, not_finite = padding, first_wrong = padding,
          second_wrong = padding, unsteady = padding;
    FOR_EACH(i, count) {
        const BITS x = first[start + i], y = second[start + i];
        const bool untouched = x == first_poison && y == second_poison;
        if (used && !used[start + i]) {
            if (!untouched) note(&padding, i);
            continue;
        }
        if (used && used[start + i] == 2) continue;
        const Value a = DECODE(x), b = DECODE(y), wanted = EXPECTED(expected[start + i]);
        const real allowed = margin(wanted, rtol, atol);
        const bool a_right = within(a, wanted, allowed, largest);
        const bool b_right = within(b, wanted, allowed, largest);
        if (fresh && untouched) note(&unwritten, i);
        if (!a_right) note(&first_wrong, i);
        if (!b_right) note(&second_wrong, i);
        if (x != y && !within(a, b, allowed, largest) && !within(b, a, allowed, largest))
            note(&unsteady, i);
#if KIND != 'i' && KIND != 'u'
        if ((!a_right && !isfinite(a)) || (!b_right && !isfinite(b))) note(&not_finite, i);
#endif
    }
    publish(padding, report + slot);
    publish(unwritten, report + slot + 3);
    publish(not_finite, report + slot + 6);
    publish(first_wrong, report + slot + 9);
    publish(second_wrong, report + slot + 12);
    publish(unsteady, report + slot + 15);
}
