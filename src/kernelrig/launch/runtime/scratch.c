/* Laying out scratch so that buffers whose lifetimes do not overlap share memory. It gives the
 * offsets of `kernelrig.plan.scratch.shared_layout`, with which the plan was validated. */
#include <string.h>

#include "call.h"

typedef struct {
    uint64_t nbytes, alignment, offset;
    int64_t first_step, last_step;
    kr_register target;
} kr_buffer;

typedef struct {
    uint64_t nbytes, alignment;
} kr_region;

/* Moves the buffers that it picks to the front, and returns how many they are. Each of the two
 * groups keeps its order. */
typedef int (*kr_picker)(kr_buffer *buffers, int count);

static void kr_move_back(kr_buffer *buffers, int from, int to)
{
    const kr_buffer moved = buffers[from];
    memmove(&buffers[to + 1], &buffers[to], (size_t)(from - to) * sizeof moved);
    buffers[to] = moved;
}

static int kr_longest_lived(kr_buffer *buffers, int count)
{
    int longest = 0;
    for (int index = 1; index < count; index++)
        if (buffers[index].last_step - buffers[index].first_step >
            buffers[longest].last_step - buffers[longest].first_step)
            longest = index;
    kr_move_back(buffers, longest, 0);
    return 1;
}

/* Buffers that are never live together, picked greedily from the largest down. */
static int kr_disjoint(kr_buffer *buffers, int count)
{
    for (int picked = 0;; picked++) {
        int largest = -1;
        for (int index = picked; index < count; index++) {
            const kr_buffer *buffer = &buffers[index];
            bool is_free = largest < 0 || buffer->nbytes > buffers[largest].nbytes;
            for (int other = 0; is_free && other < picked; other++)
                is_free = buffer->first_step > buffers[other].last_step ||
                          buffer->last_step < buffers[other].first_step;
            if (is_free)
                largest = index;
        }
        if (largest < 0)
            return picked;
        kr_move_back(buffers, largest, picked);
    }
}

static void kr_sort_by_first_step(kr_buffer *buffers, int count)
{
    for (int index = 1; index < count; index++) {
        int place = index;
        while (place > 0 && buffers[place - 1].first_step > buffers[index].first_step)
            place--;
        kr_move_back(buffers, index, place);
    }
}

/* A phase is a group of buffers whose lifetimes overlap none outside it. This is the step at which
 * the earliest phase ends. */
static int64_t kr_end_of_phase(const kr_buffer *buffers, int count)
{
    int64_t end = INT64_MAX, before;
    for (int index = 0; index < count; index++)
        if (buffers[index].first_step < end)
            end = buffers[index].first_step;
    do {
        before = end;
        for (int index = 0; index < count; index++)
            if (buffers[index].first_step <= end && buffers[index].last_step > end)
                end = buffers[index].last_step;
    } while (end > before);
    return end;
}

static int kr_size_of_phase(const kr_buffer *buffers, int count)
{
    const int64_t end = kr_end_of_phase(buffers, count);
    int size = 0;
    for (int index = 0; index < count; index++)
        size += buffers[index].first_step <= end;
    return size;
}

static void kr_overlay(kr_region *region, kr_region member)
{
    if (member.nbytes > region->nbytes)
        region->nbytes = member.nbytes;
    if (member.alignment > region->alignment)
        region->alignment = member.alignment;
}

/* Puts `member`, which holds these buffers, at the end of `whole`. An empty one adds no padding. */
static void kr_append(kr_region *whole, kr_region member, kr_buffer *buffers, int count)
{
    const uint64_t padding = member.nbytes ? -whole->nbytes & (member.alignment - 1) : 0;
    for (int index = 0; index < count; index++)
        buffers[index].offset += whole->nbytes + padding;
    kr_overlay(whole, (kr_region){whole->nbytes + padding + member.nbytes, member.alignment});
}

/* All phases share one region. While the buffers form a single phase, those that are picked get a
 * region of their own. */
static kr_region kr_pack(kr_buffer *buffers, int count, kr_picker pick)
{
    kr_region whole = {0, 1}, shared = {0, 1};
    while (count > 0 && kr_size_of_phase(buffers, count) == count) {
        const int picked = pick(buffers, count);
        kr_region own = {0, 1};
        for (int index = 0; index < picked; index++)
            kr_overlay(&own, (kr_region){buffers[index].nbytes, buffers[index].alignment});
        kr_append(&whole, own, buffers, picked);
        buffers += picked;
        count -= picked;
    }
    kr_sort_by_first_step(buffers, count);
    for (int start = 0, size; start < count; start += size) {
        size = kr_size_of_phase(buffers + start, count - start);
        kr_overlay(&shared, kr_pack(buffers + start, size, pick));
    }
    kr_append(&whole, shared, buffers, count);
    return whole;
}

/* The smaller of two packings. One suits lifetimes that nest. The other suits a pipeline, where
 * each step reads one buffer and writes the next. A plan refuses sizes at which a sum overflows. */
KR_FUNCTION void kr_lay_out_scratch(kr_call *call, const kr_plan *plan)
{
    const int64_t least_alignment = call->registers[KR_BASE_ALIGNMENT].integer;
    kr_buffer nested[KR_MAX_SCRATCH], pipelined[KR_MAX_SCRATCH], *best = nested;
    int count = 0;
    KR_FOR_EACH(kr_scratch, scratch, plan->scratch) {
        const int64_t alignment =
            scratch->alignment > least_alignment ? scratch->alignment : least_alignment;
        nested[count] = pipelined[count] =
            (kr_buffer){(uint64_t)call->registers[scratch->nbytes].integer, (uint64_t)alignment, 0,
                        scratch->first_step, scratch->last_step, scratch->offset};
        count++;
    }
    kr_region workspace = kr_pack(nested, count, kr_longest_lived);
    if (count > 1) {
        const kr_region other = kr_pack(pipelined, count, kr_disjoint);
        if (other.nbytes < workspace.nbytes) {
            workspace = other;
            best = pipelined;
        }
    }
    for (const kr_buffer *buffer = best; buffer < best + count; buffer++)
        call->registers[buffer->target].integer = buffer->nbytes ? (int64_t)buffer->offset : 0;
    call->workspace_nbytes = (int64_t)workspace.nbytes;
    call->workspace_alignment = (int64_t)workspace.alignment;
}
