/* From a caller's arrays to an op's sizes, statics and strides. */
#include <string.h>

#include "call.h"

KR_FUNCTION inline void kr_begin(kr_call *call, kr_selector *selector, kr_value *registers)
{
    call->selector = selector;
    call->registers = registers;
    memcpy(registers, selector->device->facts, sizeof selector->device->facts);
    KR_FOR_EACH(kr_register, named, selector->op->named)
        registers[*named].integer = KR_UNDEFINED;
}

/* How many of a tensor's axes stand for the array's first. */
static inline int kr_leading_count(const kr_array *array, const kr_tensor *tensor)
{
    return tensor->ndim - (int)array->axes.count + 1;
}

/* The first array that was given with the same `*rows`, or null. */
static const kr_array *kr_leader(const kr_call *call, const kr_array *array)
{
    KR_FOR_EACH(kr_array, other, call->selector->op->arrays)
        if (other->leading_axes == array->leading_axes && kr_is_given(call, other))
            return other;
    return NULL;
}

/* The stride of an axis of one element says nothing. */
static inline void kr_set_axis(kr_value *registers, const kr_axis *axis, int64_t size,
                               int64_t stride)
{
    registers[axis->given_size].integer = size;
    registers[axis->given_stride].integer = size > 1 ? stride : KR_UNDEFINED;
}

/* Reads the leading axes as one. They must be the same in all arrays, and have a common stride. */
static bool kr_collapse(kr_call *call, const kr_array *array, bool is_empty)
{
    const kr_array *leader = kr_leader(call, array);
    const kr_tensor *tensor = &call->tensors[array->slot], *first = &call->tensors[leader->slot];
    const int count = kr_leading_count(array, tensor);
    int64_t size = 1, stride = 1, reach;
    if (count != kr_leading_count(leader, first))
        return false;
    for (int axis = count - 1; axis >= 0; axis--) {
        if (tensor->shape[axis] != first->shape[axis])
            return false;
        if (tensor->shape[axis] > 1 && size == 1)
            stride = kr_stride(tensor, axis);
        else if (tensor->shape[axis] > 1 && !is_empty &&
                 (__builtin_mul_overflow(size, stride, &reach) || kr_stride(tensor, axis) != reach))
            return false;
        if (__builtin_mul_overflow(size, tensor->shape[axis], &size))
            return false;
    }
    kr_set_axis(call->registers, KR_ITEMS(kr_axis, array->axes), size, stride);
    return true;
}

static inline bool kr_read_array(kr_call *call, const kr_array *array)
{
    kr_value *registers = call->registers;
    const kr_tensor *tensor = &call->tensors[array->slot];
    const kr_axis *axes = KR_ITEMS(kr_axis, array->axes);
    const int rank = (int)array->axes.count, has_leading_axes = array->leading_axes >= 0;
    bool is_empty = false;

    registers[array->alignment].integer = KR_FULL_ALIGNMENT;
    registers[array->in_place_of].integer = 0;
    if (!kr_is_given(call, array)) {
        registers[array->given_dtype].integer = KR_UNDEFINED;
        for (int axis = 0; axis < rank; axis++)
            kr_set_axis(registers, &axes[axis], KR_UNDEFINED, KR_UNDEFINED);
        return array->is_optional || array->role == KR_OUT;
    }
    if (has_leading_axes ? tensor->ndim < rank - 1 || tensor->ndim > KR_MAX_CALLERS_RANK
                         : tensor->ndim != rank)
        return false;
    for (int axis = 0; axis < tensor->ndim; axis++) {
        if (tensor->shape[axis] < 0)
            return false;
        is_empty |= tensor->shape[axis] == 0;
    }
    registers[array->given_dtype].integer = tensor->dtype;
    for (int axis = has_leading_axes; axis < rank; axis++) {
        const int theirs = axis + tensor->ndim - rank;
        kr_set_axis(registers, &axes[axis], tensor->shape[theirs], kr_stride(tensor, theirs));
    }
    if (!is_empty)
        registers[array->alignment].integer = kr_alignment(tensor);
    return (is_empty || tensor->data) && (!has_leading_axes || kr_collapse(call, array, is_empty));
}

/* Whether two indices may share an element. Interleaved axes count as overlapping. */
static inline bool kr_overlaps_itself(const kr_array *array, const kr_value *registers)
{
    KR_FOR_EACH(kr_axis, axis, array->axes) {
        const int64_t stride = registers[axis->stride].integer;
        int64_t reach = 1;
        KR_FOR_EACH(kr_axis, inner, array->axes)
            if (inner != axis && registers[inner->stride].integer <= stride)
                reach += (registers[inner->size].integer - 1) * registers[inner->stride].integer;
        if (registers[axis->size].integer > 1 && stride < reach)
            return true;
    }
    return false;
}

/* Compares an array with the layout that the op's values give it, and measures that layout. */
static inline bool kr_check_array(kr_call *call, const kr_array *array)
{
    kr_value *registers = call->registers;
    const bool is_given = kr_is_given(call, array);
    const int64_t dtype = registers[array->dtype].integer;
    int64_t count = 1, extent = 1, step, span_nbytes;
    bool is_empty = false, is_too_large = false, has_other_strides = false;

    registers[array->span_nbytes].integer = 0;
    if (!is_given && array->is_optional)
        return true;
    if (is_given && registers[array->given_dtype].integer != dtype)
        return false;
    KR_FOR_EACH(kr_axis, axis, array->axes) {
        const int64_t size = registers[axis->size].integer;
        const int64_t stride = registers[axis->stride].integer;
        if (size < 0 || stride < 0 || (is_given && registers[axis->given_size].integer != size))
            return false;
        if (is_given && size > 1)
            has_other_strides |= registers[axis->given_stride].integer != stride;
        is_empty |= size == 0;
        is_too_large |= __builtin_mul_overflow(count, size, &count);
        is_too_large |= __builtin_mul_overflow(size - 1, stride, &step);
        is_too_large |= __builtin_add_overflow(extent, step, &extent);
    }
    if (is_empty)
        return true;
    is_too_large |= __builtin_mul_overflow(extent, kr_itemsize(dtype), &span_nbytes);
    if (is_too_large || has_other_strides)
        return false;
    registers[array->span_nbytes].integer = span_nbytes;
    const int64_t reach = count > extent ? count : extent;
    const int index_bits = reach > INT64_C(1) << 32 ? 32 : reach > INT64_C(1) << 31 ? 31 : 0;
    if (index_bits > call->index_bits)
        call->index_bits = index_bits;
    return array->role == KR_IN || !kr_overlaps_itself(array, registers);
}

static const char *kr_blame(kr_call *call, const kr_array *array)
{
    call->misfit = array;
    return KR_TEXT(array->expectation);
}

KR_FUNCTION const char *kr_bind(kr_call *call)
{
    const kr_op *op = call->selector->op;
    call->misfit = NULL;
    call->index_bits = 0;
    KR_FOR_EACH(kr_array, array, op->arrays)
        if (!kr_read_array(call, array))
            return kr_blame(call, array);
    const char *reason = kr_evaluate(&op->binding, call->registers);
    if (reason)
        return reason;
    KR_FOR_EACH(kr_array, array, op->arrays)
        if (!kr_check_array(call, array))
            return kr_blame(call, array);
    kr_find_overlaps(call);
    return NULL;
}

KR_FUNCTION int kr_output_layout(const kr_call *call, const kr_array *output, int64_t *shape,
                                 int64_t *strides)
{
    const kr_axis *axis = KR_ITEMS(kr_axis, output->axes), *end = axis + output->axes.count;
    const kr_array *leader = output->leading_axes >= 0 ? kr_leader(call, output) : NULL;
    int ndim = 0;
    if (leader) {
        const kr_tensor *tensor = &call->tensors[leader->slot];
        uint64_t stride = (uint64_t)call->registers[axis++->stride].integer;
        ndim = kr_leading_count(leader, tensor);
        for (int index = ndim - 1; index >= 0; index--) {
            shape[index] = tensor->shape[index];
            strides[index] = (int64_t)stride;
            stride *= shape[index] > 1 ? (uint64_t)shape[index] : 1;
        }
    }
    for (; axis < end; axis++, ndim++) {
        shape[ndim] = call->registers[axis->size].integer;
        strides[ndim] = call->registers[axis->stride].integer;
    }
    return ndim;
}
