/* The data that selection and launching run on. `kernelrig.plan.lowering` writes it.
 *
 * A table is one block of memory with no pointers in it, so the same bytes serve in a Python
 * process and in a generated library. Every field is 8 bytes wide, so no struct has padding.
 * It is never stored: the version of kernelrig that writes a table also supplies its reader. */
#ifndef KR_TABLE_H
#define KR_TABLE_H

#include <stdint.h>

/* Items that lie `offset` bytes after the list itself. A zero follows the bytes of a text. */
typedef struct {
    int64_t count, offset;
} kr_list;

#define KR_ITEMS(type, list) ((const type *)((const char *)&(list) + (list).offset))
#define KR_TEXT(list) KR_ITEMS(char, list)
#define KR_FOR_EACH(type, item, list)                                                  \
    for (const type *item = KR_ITEMS(type, list), *item##_end = item + (list).count;   \
         item < item##_end; item++)

/* Arithmetic. All that varies between calls is computed in a call's registers. */

typedef int64_t kr_register; /* an index into them */

typedef union {
    int64_t integer;
    double real;
} kr_value;

/* An integer that is unknown, overflowed, or was divided by zero. Arithmetic passes it on. */
#define KR_UNDEFINED INT64_MIN

typedef enum {
    KR_ADD,
    KR_SUBTRACT,
    KR_MULTIPLY,
    KR_DIVIDE, /* rounds down, as in Python */
    KR_REMAINDER,
    KR_SHIFT_RIGHT,
    KR_MINIMUM,
    KR_MAXIMUM,
    KR_AND,
    KR_OR,
    KR_EQUAL,
    KR_NOT_EQUAL,
    KR_LESS,
    KR_LESS_OR_EQUAL,
    KR_ONLY_IF, /* left if right is not 0, and else undefined */
    /* Those from here on also accept undefined operands. */
    KR_OR_ELSE,         /* left if it is defined, and else right */
    KR_SKIP_IF_DEFINED, /* left; if it is defined, the next `right` instructions are skipped */
    KR_UNSIGNED_DIVIDE, /* by a constant above 1 */
    KR_UNSIGNED_REMAINDER,
    KR_TO_REAL,
    KR_TO_FLOAT32, /* the bits of a real in that format */
    KR_TO_FLOAT16, /* of a finite one, with `right` bits of fraction */
    KR_REAL_ADD,
    KR_REAL_SUBTRACT,
    KR_REAL_MULTIPLY,
    KR_REAL_DIVIDE,
    KR_REAL_POWER,
    KR_REAL_MINIMUM,
    KR_REAL_MAXIMUM,
    KR_REAL_EQUAL,
    KR_REAL_NOT_EQUAL,
    KR_REAL_LESS,
    KR_REAL_LESS_OR_EQUAL
} kr_opcode;

typedef struct {
    int64_t opcode;
    kr_register target, left, right;
} kr_instruction;

typedef struct {
    kr_register target;
    kr_value value;
} kr_constant;

/* If `when` holds, so must `condition`. A value holds if it is defined and not 0. */
typedef struct {
    kr_register when, condition;
    kr_list reason;
} kr_requirement;

typedef struct {
    kr_list constants, instructions, requirements;
} kr_code;

/* An op: its arguments, and the problems on which its variants were tuned. */

enum { KR_MAX_SLOTS = 64, KR_MAX_RANK = 8, KR_MAX_CALLERS_RANK = 64, KR_MAX_SCRATCH = 64 };
enum { KR_FULL_ALIGNMENT = 256 }; /* what fresh memory has, and the most that a guard can ask */

/* The first registers hold facts of the device. */
enum {
    KR_COMPUTE_UNITS,
    KR_WARP_SIZE,
    KR_MAX_THREADS,
    KR_MAX_SHARED_NBYTES,
    KR_BASE_ALIGNMENT,
    KR_FACT_COUNT
};

typedef enum { KR_IN, KR_OUT, KR_INOUT } kr_role;

typedef struct {
    kr_register given_size, given_stride; /* of the caller's array, before `binding` runs */
    kr_register size, stride;             /* that the array must have, after it */
} kr_axis;

typedef struct {
    int64_t slot, role, is_optional;
    int64_t leading_axes; /* the first slot with the same `*rows`, or -1 if it has none */
    kr_list axes;
    kr_register given_dtype, dtype; /* a DLDataType, as one word */
    kr_register alignment, span_nbytes;
    kr_register in_place_of; /* a bit for the slot of each input whose memory it takes */
    kr_list expectation;     /* text: what it must be */
} kr_array;

/* A number has its bytes, sign-extended, in `bits`, and its value in `real`. */
typedef struct {
    int64_t slot;
    kr_register bits, real;
} kr_scalar;

typedef struct {
    kr_code guards;
    int64_t index_bits; /* as in `kr_call`, of the largest problem that it was tuned on */
    kr_list name;
} kr_variant;

/* The values of one size for which a row counts as being at no distance. */
typedef struct {
    int64_t first, last;
    double log_first, log_last;
} kr_interval;

typedef struct {
    int64_t variant;
    int64_t statics; /* their place in `tuned_statics` */
    int64_t is_fallback, is_outdated, is_probed;
    int64_t is_slower_than_baseline;
    kr_list intervals; /* for each of the op's `sizes` */
    kr_list others;    /* the tuned value of each of the op's `others` */
    kr_code coverage;  /* which calls its probes let it serve */
} kr_row;

typedef struct {
    int64_t register_count; /* without those of the plans */
    int64_t workspace_slot;
    kr_list arrays, scalars;
    kr_list named;   /* registers for the sizes and statics that a caller may give by name */
    kr_code binding; /* from the arrays to the op's sizes, statics and strides */
    kr_list statics, sizes, others; /* registers; `others` are strides and guarded scalars */
    kr_list tuned_statics;          /* of lists of values */
    kr_list variants, rows;
} kr_op;

/* A variant's plan. Its code runs after the op's `binding`, whose registers it may read. */

typedef struct {
    kr_register nbytes; /* computed by the plan's `sizing` */
    kr_register offset; /* in the workspace; set before the plan's `code` runs */
    int64_t alignment, first_step, last_step;
} kr_scratch;

typedef struct {
    kr_register address, nbytes; /* set before the plan's `code` runs */
    int64_t binary;
    kr_list symbol;
} kr_variable;

typedef struct {
    int64_t slot; /* -1 if `offset` is an address */
    kr_register offset, nbytes;
} kr_range;

/* The parts of a step's packed arguments that vary. Each lies `at` some bytes into them. */

typedef struct {
    int64_t at, nbytes;
    kr_register value; /* its low bytes */
} kr_number;

typedef struct {
    int64_t at;
    kr_range range; /* null if it is empty */
} kr_pointer;

enum { KR_MAX_TENSOR_MAP_RANK = 5 };

typedef struct {
    kr_register size, stride_nbytes, box;
} kr_tensor_map_axis;

typedef struct {
    int64_t at;
    kr_range range;
    int64_t element_type, swizzle; /* as CUDA numbers them */
    kr_list axes;                  /* from the innermost outwards */
} kr_tensor_map;

typedef enum { KR_LAUNCH, KR_CALL, KR_FILL, KR_COPY } kr_action;

typedef struct {
    int64_t action;
    /* A launch or a call. */
    int64_t binary;
    kr_list symbol, packed;
    kr_list numbers, pointers, tensor_maps;
    kr_list streams;    /* where the caller's stream goes */
    kr_list parameters; /* where each begins */
    /* A launch. Without clusters, `has_cluster` is 0. */
    kr_register grid[3], block[3], cluster[3], shared_nbytes;
    int64_t has_cluster, is_cooperative, is_pdl;
    int64_t most_shared_nbytes; /* of any call; -1 if that is not known */
    int64_t local_buffers;      /* OpenCL's `__local` pointers, which each take `shared_nbytes` */
    /* A fill or a copy. */
    kr_range target, source;
    kr_list pattern;
} kr_step;

typedef struct {
    int64_t register_count;
    kr_code sizing, code;
    kr_list scratch, variables, steps;
} kr_plan;

#endif
