/* Running a table's arithmetic. */
#include <math.h>
#include <string.h>

#include "call.h"

static inline int64_t kr_floor_divide(int64_t left, int64_t right)
{
    return left / right - (left % right != 0 && (left < 0) != (right < 0));
}

/* Both operands are defined. */
static inline int64_t kr_integer_result(int64_t opcode, int64_t left, int64_t right)
{
    int64_t result;
    switch (opcode) {
    case KR_ADD: return __builtin_add_overflow(left, right, &result) ? KR_UNDEFINED : result;
    case KR_SUBTRACT: return __builtin_sub_overflow(left, right, &result) ? KR_UNDEFINED : result;
    case KR_MULTIPLY: return __builtin_mul_overflow(left, right, &result) ? KR_UNDEFINED : result;
    case KR_DIVIDE: return right ? kr_floor_divide(left, right) : KR_UNDEFINED;
    case KR_REMAINDER:
        if (!right)
            return KR_UNDEFINED;
        result = left % right;
        return result && (result < 0) != (right < 0) ? result + right : result;
    case KR_SHIFT_RIGHT: return left >> right;
    case KR_MINIMUM: return left < right ? left : right;
    case KR_MAXIMUM: return left > right ? left : right;
    case KR_AND: return left & right;
    case KR_OR: return left | right;
    case KR_EQUAL: return left == right;
    case KR_NOT_EQUAL: return left != right;
    case KR_LESS: return left < right;
    case KR_LESS_OR_EQUAL: return left <= right;
    default: return right ? left : KR_UNDEFINED; /* KR_ONLY_IF */
    }
}

static int64_t kr_float32_bits(double real)
{
    const float single = (float)real;
    uint32_t bits;
    memcpy(&bits, &single, sizeof bits);
    return bits;
}

/* Rounds to the nearest. A fraction that rounds up to 2 carries into the exponent, as it should. */
static int64_t kr_float16_bits(double real, int fraction_bits)
{
    const int least_exponent = 2 - (1 << (14 - fraction_bits));
    if (!isfinite(real))
        return KR_UNDEFINED;
    const int exponent = real != 0 && ilogb(real) > least_exponent ? ilogb(real) : least_exponent;
    const int64_t significand = (int64_t)rint(ldexp(fabs(real), fraction_bits - exponent));
    const int64_t magnitude = ((int64_t)(exponent - least_exponent) << fraction_bits) + significand;
    if (magnitude >> fraction_bits >= 0x7FFF >> fraction_bits)
        return KR_UNDEFINED;
    return (signbit(real) ? 0x8000 : 0) | magnitude;
}

static kr_value kr_other_result(int64_t opcode, kr_value left, kr_value right)
{
    const uint64_t dividend = (uint64_t)left.integer, divisor = (uint64_t)right.integer;
    switch (opcode) {
    case KR_UNSIGNED_DIVIDE: return (kr_value){.integer = (int64_t)(dividend / divisor)};
    case KR_UNSIGNED_REMAINDER: return (kr_value){.integer = (int64_t)(dividend % divisor)};
    case KR_TO_REAL: return (kr_value){.real = (double)left.integer};
    case KR_TO_FLOAT32: return (kr_value){.integer = kr_float32_bits(left.real)};
    case KR_TO_FLOAT16:
        return (kr_value){.integer = kr_float16_bits(left.real, (int)right.integer)};
    case KR_REAL_ADD: return (kr_value){.real = left.real + right.real};
    case KR_REAL_SUBTRACT: return (kr_value){.real = left.real - right.real};
    case KR_REAL_MULTIPLY: return (kr_value){.real = left.real * right.real};
    case KR_REAL_DIVIDE: return (kr_value){.real = left.real / right.real};
    case KR_REAL_POWER: return (kr_value){.real = pow(left.real, right.real)};
    case KR_REAL_MINIMUM: return (kr_value){.real = fmin(left.real, right.real)};
    case KR_REAL_MAXIMUM: return (kr_value){.real = fmax(left.real, right.real)};
    case KR_REAL_EQUAL: return (kr_value){.integer = left.real == right.real};
    case KR_REAL_NOT_EQUAL: return (kr_value){.integer = left.real != right.real};
    case KR_REAL_LESS: return (kr_value){.integer = left.real < right.real};
    default: return (kr_value){.integer = left.real <= right.real}; /* KR_REAL_LESS_OR_EQUAL */
    }
}

static inline bool kr_holds(kr_value value)
{
    return value.integer != 0 && value.integer != KR_UNDEFINED;
}

KR_FUNCTION const char *kr_evaluate(const kr_code *code, kr_value *registers)
{
    KR_FOR_EACH(kr_constant, constant, code->constants)
        registers[constant->target] = constant->value;
    KR_FOR_EACH(kr_instruction, next, code->instructions) {
        kr_value *target = &registers[next->target];
        const kr_value left = registers[next->left];
        const bool has_left = left.integer != KR_UNDEFINED;
        if (next->opcode <= KR_ONLY_IF) {
            const int64_t right = registers[next->right].integer;
            target->integer = has_left && right != KR_UNDEFINED
                                  ? kr_integer_result(next->opcode, left.integer, right)
                                  : KR_UNDEFINED;
        } else if (next->opcode == KR_OR_ELSE) {
            *target = has_left ? left : registers[next->right];
        } else if (next->opcode == KR_SKIP_IF_DEFINED) {
            *target = left;
            if (has_left)
                next += next->right;
        } else {
            *target = kr_other_result(next->opcode, left, registers[next->right]);
        }
    }
    KR_FOR_EACH(kr_requirement, each, code->requirements)
        if (!kr_holds(registers[each->condition]) && kr_holds(registers[each->when]))
            return KR_TEXT(each->reason);
    return NULL;
}
