/* Choosing the row, and so the variant, that serves a call: the first in `kr_order` whose guards
 * hold, whose probes cover the call, and whose steps are within the device's limits. */
#include <math.h>
#include <string.h>

#include "call.h"

/* Where a row comes in the order in which rows are tried. Earlier fields count first. */
typedef struct {
    bool is_last_resort; /* an outdated row follows all current ones, except for its own problem */
    bool is_fallback;
    double distance; /* squared, by ratio along each axis: 4096x16 is far from 256x256 */
    int64_t differences; /* in strides and guarded scalars */
    bool is_outdated;
    int32_t rank;
    int64_t row;
} kr_order;

static inline bool kr_precedes(const kr_order *a, const kr_order *b)
{
    if (a->is_last_resort != b->is_last_resort)
        return b->is_last_resort;
    if (a->is_fallback != b->is_fallback)
        return b->is_fallback;
    if (a->distance != b->distance)
        return a->distance < b->distance;
    if (a->differences != b->differences)
        return a->differences < b->differences;
    if (a->is_outdated != b->is_outdated)
        return b->is_outdated;
    return a->rank != b->rank ? a->rank > b->rank : a->row < b->row;
}

KR_FUNCTION inline int64_t kr_find_statics(const kr_call *call)
{
    const kr_op *op = call->selector->op;
    const kr_register *statics = KR_ITEMS(kr_register, op->statics);
    for (int64_t place = 0; place < op->tuned_statics.count; place++) {
        const int64_t *tuned = KR_ITEMS(int64_t, KR_ITEMS(kr_list, op->tuned_statics)[place]);
        int64_t same = 0;
        while (same < op->statics.count && call->registers[statics[same]].integer == tuned[same])
            same++;
        if (same == op->statics.count)
            return place;
    }
    return -1;
}

/* A size of 0 counts as 1/2. */
static void kr_log_sizes(const kr_call *call, double *logs)
{
    KR_FOR_EACH(kr_register, size, call->selector->op->sizes) {
        const int64_t value = call->registers[*size].integer;
        *logs++ = value ? log2((double)value) : -1;
    }
}

static inline kr_order kr_order_of(const kr_call *call, const double *logs, int64_t index)
{
    const kr_op *op = call->selector->op;
    const kr_row *row = kr_row_at(call, index);
    const kr_register *size = KR_ITEMS(kr_register, op->sizes);
    const kr_register *other = KR_ITEMS(kr_register, op->others);
    kr_order order = {.is_fallback = row->is_fallback, .is_outdated = row->is_outdated,
                      .rank = call->selector->ranks[index], .row = index};
    KR_FOR_EACH(kr_interval, interval, row->intervals) {
        const int64_t value = call->registers[*size++].integer;
        const double apart = value < interval->first  ? interval->log_first - *logs
                             : value > interval->last ? *logs - interval->log_last
                                                      : 0;
        order.distance += apart * apart;
        logs++;
    }
    KR_FOR_EACH(int64_t, tuned, row->others)
        order.differences += call->registers[*other++].integer != *tuned;
    order.is_last_resort = row->is_outdated && (order.distance > 0 || order.differences > 0);
    return order;
}

static inline bool kr_is_candidate(const kr_call *call, int64_t statics, int64_t row)
{
    return kr_row_at(call, row)->statics == statics && call->selector->ranks[row] >= 0;
}

static inline const char *kr_failed_guard(kr_call *call, const kr_row *row)
{
    return kr_evaluate(&kr_variant_of(call, row)->guards, call->registers);
}

static inline const char *kr_not_covered(kr_call *call, const kr_row *row)
{
    return row->coverage.requirements.count ? kr_evaluate(&row->coverage, call->registers) : NULL;
}

/* What a search knows about a variant. */
enum { KR_UNTRIED, KR_GUARDS_HOLD, KR_REFUSED };

/* The first row whose guards and coverage allow the call, or -1. It looks at each row once. */
static int64_t kr_first_allowed(kr_call *call, int64_t statics, const double *logs, char *verdicts)
{
    kr_order best = {.row = -1};
    for (int64_t index = 0; index < call->selector->op->rows.count; index++) {
        const kr_row *row = kr_row_at(call, index);
        char *verdict = &verdicts[row->variant];
        if (!kr_is_candidate(call, statics, index) || *verdict == KR_REFUSED)
            continue;
        const kr_order order = kr_order_of(call, logs, index);
        if (best.row >= 0 && !kr_precedes(&order, &best))
            continue;
        if (*verdict == KR_UNTRIED)
            *verdict = kr_failed_guard(call, row) ? KR_REFUSED : KR_GUARDS_HOLD;
        if (*verdict == KR_GUARDS_HOLD && !kr_not_covered(call, row))
            best = order;
    }
    return best.row;
}

static kr_selection kr_search(kr_call *call, int64_t statics)
{
    const kr_op *op = call->selector->op;
    double logs[op->sizes.count + 1];
    char verdicts[op->variants.count + 1];
    kr_log_sizes(call, logs);
    memset(verdicts, KR_UNTRIED, sizeof verdicts);
    while ((call->row = kr_first_allowed(call, statics, logs, verdicts)) >= 0) {
        const int64_t variant = kr_row_at(call, call->row)->variant;
        const kr_loaded *loaded = &call->selector->loaded[variant];
        if (!loaded->plan)
            return KR_NOT_LOADED;
        if (!kr_prepare(call, loaded))
            return KR_CHOSEN;
        verdicts[variant] = KR_REFUSED;
    }
    return KR_NONE;
}

/* Of all that the choice depends on. */
static inline uint64_t kr_hash_of(const kr_call *call, int64_t statics)
{
    const kr_op *op = call->selector->op;
    const kr_value *registers = call->registers;
    uint64_t hash = kr_mix(0, (uint64_t)statics + 1);
    KR_FOR_EACH(kr_register, size, op->sizes)
        hash = kr_mix(hash, (uint64_t)registers[*size].integer);
    KR_FOR_EACH(kr_register, other, op->others)
        hash = kr_mix(hash, (uint64_t)registers[*other].integer);
    KR_FOR_EACH(kr_array, array, op->arrays) {
        hash = kr_mix(hash, (uint64_t)registers[array->alignment].integer);
        if (call->is_in_place)
            hash = kr_mix(hash, (uint64_t)registers[array->in_place_of].integer);
    }
    return hash;
}

/* A hint is one word, so that threads need no lock: the upper bits of a hash, and then the row
 * plus 1. The row is checked again, so a hint can never run a variant on a call that it refuses. */
enum { KR_ROW_BITS = 20, KR_ROW_MASK = (1 << KR_ROW_BITS) - 1 };

static inline bool kr_serves(kr_call *call, int64_t statics, int64_t index)
{
    const kr_row *row = kr_row_at(call, index);
    return row->statics == statics && !kr_failed_guard(call, row) && !kr_not_covered(call, row) &&
           !kr_prepare(call, &call->selector->loaded[row->variant]);
}

KR_FUNCTION kr_selection kr_select(kr_call *call)
{
    const int64_t statics = kr_find_statics(call);
    const uint64_t hash = kr_hash_of(call, statics), tag = hash >> KR_ROW_BITS << KR_ROW_BITS;
    _Atomic uint64_t *place = &call->selector->hints[hash % (1 << KR_HINT_BITS)];
    const uint64_t hint = atomic_load_explicit(place, memory_order_relaxed);

    call->row = (int64_t)(hint & KR_ROW_MASK) - 1;
    if (call->row >= 0 && (hint ^ tag) <= KR_ROW_MASK && kr_serves(call, statics, call->row))
        return KR_CHOSEN;
    const kr_selection selection = kr_search(call, statics);
    if (selection == KR_CHOSEN && call->row < KR_ROW_MASK)
        atomic_store_explicit(place, tag | (uint64_t)(call->row + 1), memory_order_relaxed);
    return selection;
}

KR_FUNCTION int64_t kr_next_row(const kr_call *call, int64_t row)
{
    const kr_op *op = call->selector->op;
    const int64_t statics = kr_find_statics(call);
    double logs[op->sizes.count + 1];
    kr_order last = {.row = -1}, next = {.row = -1};
    kr_log_sizes(call, logs);
    if (row >= 0)
        last = kr_order_of(call, logs, row);
    for (int64_t index = 0; index < op->rows.count; index++) {
        if (!kr_is_candidate(call, statics, index))
            continue;
        const kr_order order = kr_order_of(call, logs, index);
        if ((row < 0 || kr_precedes(&last, &order)) && (next.row < 0 || kr_precedes(&order, &next)))
            next = order;
    }
    return next.row;
}

KR_FUNCTION const char *kr_refusal(kr_call *call, int64_t index, bool *is_by_plan)
{
    const kr_row *row = kr_row_at(call, index);
    const char *reason = kr_failed_guard(call, row);
    if (!reason)
        reason = kr_not_covered(call, row);
    *is_by_plan = !reason;
    return reason ? reason : kr_prepare(call, &call->selector->loaded[row->variant]);
}

KR_FUNCTION inline int kr_doubts(const kr_call *call)
{
    const kr_row *row = kr_row_at(call, call->row);
    return (call->index_bits > kr_variant_of(call, row)->index_bits ? KR_UNTRIED_SIZE : 0) |
           (call->is_in_place && !row->is_probed ? KR_UNTRIED_IN_PLACE : 0) |
           (call->overlap ? KR_UNTRIED_OVERLAP : 0);
}
