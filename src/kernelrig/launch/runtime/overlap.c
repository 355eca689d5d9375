/* Which arrays of a call share memory with one that it writes. */
#include "call.h"

/* Whether the two have the same address, type and shape, and put each element in the same place. */
static bool kr_is_same_view(const kr_call *call, const kr_array *one, const kr_array *other)
{
    const kr_tensor *a = &call->tensors[one->slot], *b = &call->tensors[other->slot];
    if (a->data != b->data || a->dtype != b->dtype || a->ndim != b->ndim)
        return false;
    for (int axis = 0; axis < a->ndim; axis++)
        if (a->shape[axis] != b->shape[axis] ||
            (a->shape[axis] > 1 && kr_stride(a, axis) != kr_stride(b, axis)))
            return false;
    return true;
}

/* Rows lie along the axis with the longest stride, `pitch_nbytes` apart. */
static kr_memory kr_first_row(const kr_call *call, const kr_array *array, uint64_t *pitch_nbytes)
{
    const kr_value *registers = call->registers;
    int64_t rows = 1, pitch = 0;
    KR_FOR_EACH(kr_axis, axis, array->axes)
        if (registers[axis->size].integer > 1 && registers[axis->stride].integer > pitch) {
            rows = registers[axis->size].integer;
            pitch = registers[axis->stride].integer;
        }
    *pitch_nbytes = (uint64_t)(pitch * kr_itemsize(registers[array->dtype].integer));
    const uint64_t span_nbytes = (uint64_t)registers[array->span_nbytes].integer;
    return (kr_memory){call->tensors[array->slot].data,
                       span_nbytes - (uint64_t)(rows - 1) * *pitch_nbytes};
}

/* Whether they are different columns of one matrix, as the q and k of a fused projection are. */
static bool kr_are_interleaved(const kr_call *call, const kr_array *one, const kr_array *other)
{
    uint64_t pitch, other_pitch;
    const kr_memory a = kr_first_row(call, one, &pitch);
    const kr_memory b = kr_first_row(call, other, &other_pitch);
    if (!pitch || pitch != other_pitch)
        return false;
    const uint64_t apart = (b.address % pitch + pitch - a.address % pitch) % pitch;
    return apart >= a.nbytes && apart + b.nbytes <= pitch;
}

static uint64_t kr_mix_layout(uint64_t hash, const kr_call *call, const kr_array *array)
{
    const kr_value *registers = call->registers;
    hash = kr_mix(hash, (uint64_t)array->slot + 1);
    hash = kr_mix(hash, (uint64_t)registers[array->dtype].integer);
    KR_FOR_EACH(kr_axis, axis, array->axes) {
        hash = kr_mix(hash, (uint64_t)registers[axis->size].integer);
        hash = kr_mix(hash, (uint64_t)registers[axis->stride].integer);
    }
    return hash;
}

/* The inputs whose memory `written` takes, as in `in_place_of`. Other overlaps go in `overlap`. */
static inline int64_t kr_check_written(kr_call *call, const kr_array *written)
{
    const uint64_t start = call->tensors[written->slot].data;
    const uint64_t nbytes = (uint64_t)call->registers[written->span_nbytes].integer;
    int64_t taken = 0;
    KR_FOR_EACH(kr_array, other, call->selector->op->arrays) {
        const uint64_t other_nbytes = (uint64_t)call->registers[other->span_nbytes].integer;
        if (other == written || !kr_is_given(call, other) || !nbytes || !other_nbytes)
            continue;
        const uint64_t apart = call->tensors[other->slot].data - start;
        if (apart >= nbytes && -apart >= other_nbytes)
            continue;
        const bool may_be_in_place = written->role == KR_OUT && other->role == KR_IN;
        if (may_be_in_place && kr_is_same_view(call, written, other)) {
            taken |= INT64_C(1) << other->slot;
        } else if (!kr_are_interleaved(call, written, other)) {
            const uint64_t hash = kr_mix_layout(call->overlap, call, written);
            call->overlap = kr_mix(kr_mix_layout(hash, call, other), apart) | 1;
        }
    }
    return taken;
}

KR_FUNCTION inline bool kr_find_overlaps(kr_call *call)
{
    bool has_changed = false;
    call->is_in_place = false;
    call->overlap = 0;
    KR_FOR_EACH(kr_array, array, call->selector->op->arrays) {
        if (array->role == KR_IN || !kr_is_given(call, array))
            continue;
        const int64_t taken = kr_check_written(call, array);
        has_changed |= taken != call->registers[array->in_place_of].integer;
        call->registers[array->in_place_of].integer = taken;
        call->is_in_place |= taken != 0;
    }
    return has_changed;
}
