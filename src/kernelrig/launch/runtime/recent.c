/* Binding and selecting, unless a recent call differed from this one only in its addresses. */
#include <string.h>

#include "call.h"

/* All that `kr_bind` and `kr_select` read but addresses. Returns its size; 0 if it is too long. */
static inline size_t kr_write_key(const kr_call *call, int64_t *key)
{
    const kr_op *op = call->selector->op;
    int64_t *next = key;
    if (1 + op->named.count + op->scalars.count > KR_RECENT_KEY_WORDS)
        return 0;
    *next++ = (int64_t)call->given;
    KR_FOR_EACH(kr_register, named, op->named)
        *next++ = call->registers[*named].integer;
    KR_FOR_EACH(kr_scalar, scalar, op->scalars)
        *next++ = call->registers[scalar->bits].integer;
    KR_FOR_EACH(kr_array, array, op->arrays) {
        const kr_tensor *tensor = &call->tensors[array->slot];
        if (!kr_is_given(call, array))
            continue;
        if (tensor->ndim < 0 || 1 + 2 * (int64_t)tensor->ndim > key + KR_RECENT_KEY_WORDS - next)
            return 0;
        const int64_t alignment = tensor->data ? kr_alignment(tensor) : 0;
        *next++ = alignment << 48 | (int64_t)tensor->ndim << 32 | tensor->dtype;
        for (int axis = 0; axis < tensor->ndim; axis++) {
            *next++ = tensor->shape[axis];
            *next++ = kr_stride(tensor, axis);
        }
    }
    return (size_t)(next - key);
}

static inline kr_recent *kr_place_for(kr_selector *selector, const int64_t *key, size_t size)
{
    uint64_t sum = 0, weighted = 0; /* Fletcher's checksum, which takes one cycle a word */
    for (size_t index = 0; index < size; index++) {
        sum += (uint64_t)key[index];
        weighted += sum;
    }
    return &selector->recent[kr_mix(0, weighted ^ weighted >> 32) % KR_RECENT_CALLS];
}

/* A thread never waits for an entry: if another has it, this one works the call out itself. */
static inline bool kr_take(kr_recent *recent)
{
    return !atomic_exchange_explicit(&recent->is_taken, true, memory_order_acquire);
}

static inline void kr_put_back(kr_recent *recent)
{
    atomic_store_explicit(&recent->is_taken, false, memory_order_release);
}

static inline bool kr_recall(kr_call *call, kr_recent *recent, const int64_t *key, size_t size)
{
    if (!kr_take(recent))
        return false;
    const bool is_same = recent->key_size == size && !memcmp(recent->key, key, size * sizeof *key);
    if (is_same) {
        memcpy(call->registers, recent->registers, recent->register_count * sizeof(kr_value));
        call->row = recent->row;
        call->index_bits = recent->index_bits;
        call->workspace_nbytes = recent->workspace_nbytes;
        call->workspace_alignment = recent->workspace_alignment;
    }
    kr_put_back(recent);
    return is_same && !kr_find_overlaps(call);
}

static void kr_remember(const kr_call *call, kr_recent *recent, const int64_t *key, size_t size)
{
    const kr_plan *plan = call->selector->loaded[kr_row_at(call, call->row)->variant].plan;
    if (plan->register_count > KR_RECENT_REGISTERS || !kr_take(recent))
        return;
    recent->key_size = size;
    memcpy(recent->key, key, size * sizeof *key);
    recent->register_count = (size_t)plan->register_count;
    memcpy(recent->registers, call->registers, recent->register_count * sizeof(kr_value));
    recent->row = call->row;
    recent->index_bits = call->index_bits;
    recent->workspace_nbytes = call->workspace_nbytes;
    recent->workspace_alignment = call->workspace_alignment;
    kr_put_back(recent);
}

KR_FUNCTION inline kr_selection kr_resolve(kr_call *call)
{
    int64_t key[KR_RECENT_KEY_WORDS];
    const size_t size = kr_write_key(call, key);
    kr_recent *recent = kr_place_for(call->selector, key, size);
    if (size && kr_recall(call, recent, key, size))
        return KR_CHOSEN;
    if ((call->misfit_reason = kr_bind(call)))
        return KR_MISFIT;
    const kr_selection selection = kr_select(call);
    if (size && selection == KR_CHOSEN)
        kr_remember(call, recent, key, size);
    return selection;
}
