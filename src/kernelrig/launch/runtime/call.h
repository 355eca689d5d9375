/* One call of an op: `kr_begin`, the arguments, `kr_resolve`, `kr_run`.
 *
 * Nothing here allocates or waits, and memory does not grow with the shapes that were seen. A
 * function that returns text returns null for success, and otherwise a reason, which lives as long
 * as the tables do. */
#ifndef KR_CALL_H
#define KR_CALL_H

#include <stdatomic.h>

#include "driver.h"
#include "table.h"

typedef struct { /* DLTensor */
    uint64_t data;
    int32_t device_type, device_id, ndim;
    uint32_t dtype; /* code, bits and lanes */
    int64_t *shape, *strides;
    uint64_t byte_offset;
} kr_tensor;

typedef struct {
    kr_driver driver;
    int64_t facts[KR_FACT_COUNT];
    int64_t max_grid[3], max_block[3], max_axis_threads, max_cluster;
    bool has_cooperative, has_pdl;
} kr_device;

/* What a launch or a call of a plan runs, once it is loaded. */
typedef struct {
    void *handle; /* a kernel, or a `kr_host_function` */
    int64_t max_threads, static_shared_nbytes;
    int64_t required_block[3];  /* zeros: any */
    _Atomic uint64_t occupancy; /* the last shape of block that was looked up, and the answer */
} kr_function;

typedef const char *(*kr_host_function)(const char *packed, void *stream);

typedef struct {
    uint64_t address, nbytes;
} kr_memory;

/* A variant on a device. `plan` is null until it is loaded. */
typedef struct {
    const kr_plan *plan;
    kr_function *functions; /* for each step */
    kr_memory *variables;   /* for each of the plan's */
} kr_loaded;

enum { KR_HINT_BITS = 14 };
enum { KR_RECENT_CALLS = 64, KR_RECENT_KEY_WORDS = 96, KR_RECENT_REGISTERS = 768 };

/* A call that was ready to run. */
typedef struct {
    _Atomic bool is_taken;
    int index_bits;
    int64_t row, workspace_nbytes, workspace_alignment;
    size_t key_size, register_count;
    int64_t key[KR_RECENT_KEY_WORDS];
    kr_value registers[KR_RECENT_REGISTERS];
} kr_recent;

/* An op on a device. It starts as zeros. Any number of threads may use it, except while a variant
 * is being loaded. */
typedef struct {
    const kr_op *op;
    const kr_device *device;
    int32_t *ranks;    /* for each row: the higher wins a tie, and a negative one never runs */
    kr_loaded *loaded; /* for each variant */
    _Atomic uint64_t hints[1 << KR_HINT_BITS]; /* a row, under the hash of a call that chose it */
    kr_recent recent[KR_RECENT_CALLS];
} kr_selector;

typedef struct {
    kr_selector *selector;
    kr_value *registers; /* as many as the op and any of its loaded plans have */

    /* The caller's. An array's shape and strides must outlive the call. */
    uint64_t given;                  /* a bit for the slot of each array that was passed */
    kr_tensor tensors[KR_MAX_SLOTS]; /* only `data` matters after `kr_bind` */

    /* From `kr_bind`. */
    const char *misfit_reason;
    const kr_array *misfit; /* the array that the reason is about, if any */
    int index_bits; /* 31 or 32 if an array reaches past what a signed, or an unsigned, index can */
    bool is_in_place;
    uint64_t overlap; /* a hash of how arrays may overlap other than in place; 0 if none do */

    /* From `kr_select`. */
    int64_t row;
    int64_t workspace_nbytes, workspace_alignment;
} kr_call;

/* evaluate.c */

/* Runs the instructions, and gives the reason of the first requirement that fails. */
KR_FUNCTION const char *kr_evaluate(const kr_code *code, kr_value *registers);

/* bind.c */

/* Starts a call in which no size or static is given by name. It leaves the arrays as they are. */
KR_FUNCTION void kr_begin(kr_call *call, kr_selector *selector, kr_value *registers);

/* Finds the op's sizes, statics and strides, and checks the arrays. Outputs may be left out. */
KR_FUNCTION const char *kr_bind(kr_call *call);

/* The shape and strides with which to allocate an output. Returns the number of its axes, which is
 * below KR_MAX_CALLERS_RANK + KR_MAX_RANK. */
KR_FUNCTION int kr_output_layout(const kr_call *call, const kr_array *output, int64_t *shape,
                                 int64_t *strides);

/* overlap.c */

/* Sets `in_place_of`, `is_in_place` and `overlap`, once the arrays are known to fit. Returns
 * whether any `in_place_of` changed. */
KR_FUNCTION bool kr_find_overlaps(kr_call *call);

/* select.c */

typedef enum {
    KR_CHOSEN,     /* `row` serves the call, which is ready to run */
    KR_NOT_LOADED, /* `row` may: load its variant, and begin again */
    KR_NONE,
    KR_MISFIT /* from `kr_resolve`: the arguments are not the op's */
} kr_selection;

KR_FUNCTION kr_selection kr_select(kr_call *call);

/* The place of the call's statics in `tuned_statics`, or -1. */
KR_FUNCTION int64_t kr_find_statics(const kr_call *call);

/* The row that is tried after `row`, or the first for -1. -1 if there is no other. */
KR_FUNCTION int64_t kr_next_row(const kr_call *call, int64_t row);

/* Why a row does not serve a call for which `kr_select` found none. `is_by_plan` tells whether it
 * is for a reason that its guards and probes do not give, such as a limit of the device. */
KR_FUNCTION const char *kr_refusal(kr_call *call, int64_t row, bool *is_by_plan);

/* What the chosen variant was never seen to do, as a set of these bits. */
enum { KR_UNTRIED_SIZE = 1, KR_UNTRIED_IN_PLACE = 2, KR_UNTRIED_OVERLAP = 4 };
KR_FUNCTION int kr_doubts(const kr_call *call);

/* recent.c */

/* `kr_bind` and then `kr_select`, or what they gave for a recent call that was like this one. */
KR_FUNCTION kr_selection kr_resolve(kr_call *call);

/* scratch.c */

/* Sets each buffer's offset, and the size and alignment of the workspace. */
KR_FUNCTION void kr_lay_out_scratch(kr_call *call, const kr_plan *plan);

/* steps.c */

/* Computes all that a loaded variant's steps need but the addresses, and checks their limits. */
KR_FUNCTION const char *kr_prepare(kr_call *call, const kr_loaded *loaded);

/* Puts the chosen variant's steps on a stream. Every output, and the workspace in its slot, must
 * have `data` by now. Returns the driver's status, or KR_HOST_FAILED with a text in `failure`. */
enum { KR_HOST_FAILED = -1 };
KR_FUNCTION int kr_run(const kr_call *call, void *stream, const char **failure);

/* Shared by those files. */

static inline uint64_t kr_mix(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * UINT64_C(0x9E3779B97F4A7C15);
    return hash ^ hash >> 32;
}

static inline int64_t kr_itemsize(int64_t dtype)
{
    return (dtype >> 8 & 0xFF) * (dtype >> 16) / 8;
}

/* A tensor without strides is contiguous. */
static inline int64_t kr_stride(const kr_tensor *tensor, int axis)
{
    if (tensor->strides)
        return tensor->strides[axis];
    uint64_t stride = 1;
    while (++axis < tensor->ndim)
        stride *= tensor->shape[axis] > 1 ? (uint64_t)tensor->shape[axis] : 1;
    return (int64_t)stride;
}

static inline int64_t kr_alignment(const kr_tensor *tensor)
{
    const uint64_t low_bits = tensor->data | KR_FULL_ALIGNMENT;
    return (int64_t)(low_bits & -low_bits);
}

static inline bool kr_is_given(const kr_call *call, const kr_array *array)
{
    return call->given >> array->slot & 1;
}

static inline const kr_row *kr_row_at(const kr_call *call, int64_t row)
{
    return KR_ITEMS(kr_row, call->selector->op->rows) + row;
}

static inline const kr_variant *kr_variant_of(const kr_call *call, const kr_row *row)
{
    return KR_ITEMS(kr_variant, call->selector->op->variants) + row->variant;
}

#endif
