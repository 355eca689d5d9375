/* A loaded variant's steps: checking them against the device's limits, and running them. */
#include <string.h>

#include "call.h"

/* Of a step that `kr_prepare` has accepted, and whose grid is not empty. */
static inline void kr_read_geometry(kr_geometry *geometry, const kr_step *step,
                                    const kr_value *registers)
{
    geometry->shared_nbytes = (uint32_t)registers[step->shared_nbytes].integer;
    geometry->is_cooperative = (int)step->is_cooperative;
    geometry->is_pdl = (int)step->is_pdl;
    for (int axis = 0; axis < 3; axis++) {
        geometry->grid[axis] = (uint32_t)registers[step->grid[axis]].integer;
        geometry->block[axis] = (uint32_t)registers[step->block[axis]].integer;
        geometry->cluster[axis] =
            step->has_cluster ? (uint32_t)registers[step->cluster[axis]].integer : 0;
    }
}

static inline bool kr_has_empty_grid(const kr_step *step, const kr_value *registers)
{
    return !registers[step->grid[0]].integer || !registers[step->grid[1]].integer ||
           !registers[step->grid[2]].integer;
}

static const char *kr_check_cluster(const kr_step *step, const kr_device *device,
                                    const kr_value *registers)
{
    int64_t blocks = 1;
    if (device->max_cluster == 1)
        return "the device has no clusters";
    for (int axis = 0; axis < 3; axis++) {
        const int64_t size = registers[step->cluster[axis]].integer;
        if (size < 1 || size > device->max_cluster || (blocks *= size) > device->max_cluster)
            return "its cluster is outside the device's limits";
        if (registers[step->grid[axis]].integer % size)
            return "its grid is no multiple of its cluster";
    }
    return NULL;
}

/* The driver is asked only when the shape of a block changes. */
static const char *kr_check_occupancy(const kr_step *step, const kr_device *device,
                                      kr_function *function, const kr_value *registers)
{
    kr_geometry geometry;
    kr_read_geometry(&geometry, step, registers);
    const uint32_t *grid = geometry.grid, *block = geometry.block, *cluster = geometry.cluster;
    const uint64_t threads = block[0] * block[1] * block[2];
    const uint64_t blocks = cluster[0] * cluster[1] * cluster[2];
    const uint64_t shape = (uint64_t)geometry.shared_nbytes << 20 | blocks << 14 | threads;
    uint64_t known = atomic_load_explicit(&function->occupancy, memory_order_relaxed);
    if (!device->has_cooperative)
        return "the device has no cooperative launch";
    if (known >> 24 != shape) {
        const int64_t previous = kr_enter(&device->driver);
        const int64_t resident = kr_resident_blocks(&device->driver, function->handle, &geometry,
                                                    device->facts[KR_COMPUTE_UNITS]);
        known = shape << 24 | (uint64_t)resident;
        kr_leave(&device->driver, previous);
        atomic_store_explicit(&function->occupancy, known, memory_order_relaxed);
    }
    if ((double)grid[0] * grid[1] * grid[2] > (double)(known & 0xFFFFFF))
        return "its cooperative grid has more blocks than the device holds at once";
    return NULL;
}

static inline const char *kr_check_launch(const kr_step *step, const kr_device *device,
                                          kr_function *function, const kr_value *registers)
{
    const int64_t shared_nbytes = registers[step->shared_nbytes].integer;
    const int64_t room_nbytes =
        device->facts[KR_MAX_SHARED_NBYTES] - function->static_shared_nbytes;
    const bool is_empty = kr_has_empty_grid(step, registers);
    const char *reason;
    int64_t threads = 1;
    for (int axis = 0; axis < 3; axis++) {
        const int64_t grid = registers[step->grid[axis]].integer;
        const int64_t block = registers[step->block[axis]].integer;
        if (grid < 0 || block < 1 || shared_nbytes < 0)
            return "its grid, block or shared memory would be out of range";
        if (is_empty)
            continue;
        if (grid > device->max_grid[axis] || block > device->max_block[axis] ||
            grid * block > device->max_axis_threads)
            return "its grid or block exceeds the device's limits";
        if (function->required_block[axis] && block != function->required_block[axis])
            return "its kernel was compiled for another block";
        threads *= block;
    }
    if (is_empty)
        return NULL;
    if (threads > function->max_threads)
        return "its block has more threads than its kernel allows";
    if (shared_nbytes > room_nbytes || shared_nbytes * step->local_buffers > room_nbytes)
        return "its shared memory exceeds the device's";
    if (step->local_buffers && !shared_nbytes)
        return "its __local pointer would have no memory";
    if (step->has_cluster && (reason = kr_check_cluster(step, device, registers)))
        return reason;
    if (step->is_pdl && !device->has_pdl)
        return "the device has no programmatic dependent launch";
    if (step->tensor_maps.count && (device->max_cluster == 1 || !device->driver.encode_tensor_map))
        return "the device has no tensor maps";
    if (step->is_cooperative)
        return kr_check_occupancy(step, device, function, registers);
    return NULL;
}

KR_FUNCTION const char *kr_prepare(kr_call *call, const kr_loaded *loaded)
{
    const kr_plan *plan = loaded->plan;
    const kr_memory *memory = loaded->variables;
    kr_function *function = loaded->functions;
    kr_value *registers = call->registers;
    const char *reason;

    call->workspace_nbytes = 0;
    call->workspace_alignment = 1;
    if (plan->scratch.count) {
        if ((reason = kr_evaluate(&plan->sizing, registers)))
            return reason;
        kr_lay_out_scratch(call, plan);
    }
    KR_FOR_EACH(kr_variable, variable, plan->variables) {
        registers[variable->address].integer = (int64_t)memory->address;
        registers[variable->nbytes].integer = (int64_t)memory++->nbytes;
    }
    if ((reason = kr_evaluate(&plan->code, registers)))
        return reason;
    KR_FOR_EACH(kr_step, step, plan->steps) {
        if (step->action == KR_LAUNCH &&
            (reason = kr_check_launch(step, call->selector->device, function, registers)))
            return reason;
        function++;
    }
    return NULL;
}

static inline uint64_t kr_address(const kr_call *call, const kr_range *range)
{
    const uint64_t base = range->slot >= 0 ? call->tensors[range->slot].data : 0;
    return base + (uint64_t)call->registers[range->offset].integer;
}

static int kr_encode(const kr_call *call, const kr_tensor_map *map, char *packed)
{
    enum { NO_INTERLEAVE = 0, PROMOTE_256_BYTES = 3, FILL_WITH_ZEROS = 0 };
    static const uint32_t steps[KR_MAX_TENSOR_MAP_RANK] = {1, 1, 1, 1, 1};
    _Alignas(KR_TENSOR_MAP_ALIGNMENT) char encoded[KR_TENSOR_MAP_NBYTES] = {0};
    uint64_t sizes[KR_MAX_TENSOR_MAP_RANK], strides[KR_MAX_TENSOR_MAP_RANK + 1] = {0, 16};
    uint32_t box[KR_MAX_TENSOR_MAP_RANK], rank = 0;
    KR_FOR_EACH(kr_tensor_map_axis, axis, map->axes) {
        sizes[rank] = (uint64_t)call->registers[axis->size].integer;
        strides[rank] = (uint64_t)call->registers[axis->stride_nbytes].integer;
        box[rank++] = (uint32_t)call->registers[axis->box].integer;
    }
    const int status = call->selector->device->driver.encode_tensor_map(
        encoded, (int)map->element_type, rank, kr_address(call, &map->range), sizes,
        strides + 1, /* the innermost axis has none */
        box, steps, NO_INTERLEAVE, (int)map->swizzle, PROMOTE_256_BYTES, FILL_WITH_ZEROS);
    memcpy(packed + map->at, encoded, sizeof encoded);
    return status;
}

/* Every host is little-endian. With a constant size, memcpy is one instruction. */
static inline void kr_write_low_bytes(char *target, const kr_value *value, int64_t nbytes)
{
    if (nbytes == 4)
        memcpy(target, value, 4);
    else if (nbytes == 8)
        memcpy(target, value, 8);
    else
        memcpy(target, value, (size_t)nbytes);
}

static inline int kr_run_function(const kr_call *call, const kr_step *step, void *handle,
                                  void *stream, const char **failure)
{
    const kr_value *registers = call->registers;
    _Alignas(16) char packed[step->packed.count + 1];
    kr_geometry geometry;
    memcpy(packed, KR_TEXT(step->packed), (size_t)step->packed.count);
    KR_FOR_EACH(kr_number, number, step->numbers)
        kr_write_low_bytes(packed + number->at, &registers[number->value], number->nbytes);
    KR_FOR_EACH(kr_pointer, pointer, step->pointers) {
        const kr_range *range = &pointer->range;
        const uint64_t address = registers[range->nbytes].integer ? kr_address(call, range) : 0;
        memcpy(packed + pointer->at, &address, sizeof address);
    }
    KR_FOR_EACH(int64_t, at, step->streams)
        memcpy(packed + *at, &stream, sizeof stream);
    KR_FOR_EACH(kr_tensor_map, map, step->tensor_maps) {
        const int status = kr_encode(call, map, packed);
        if (status)
            return status;
    }
    if (step->action == KR_CALL) {
        *failure = ((kr_host_function)(uintptr_t)handle)(packed, stream);
        return *failure ? KR_HOST_FAILED : 0;
    }
    kr_read_geometry(&geometry, step, registers);
    const kr_arguments arguments = {packed, (size_t)step->packed.count,
                                    KR_ITEMS(int64_t, step->parameters), step->parameters.count};
    return kr_launch(&call->selector->device->driver, handle, &geometry, arguments, stream);
}

static inline int kr_run_step(const kr_call *call, const kr_step *step, void *handle, void *stream,
                              const char **failure)
{
    const kr_driver *driver = &call->selector->device->driver;
    if (step->action == KR_LAUNCH && kr_has_empty_grid(step, call->registers))
        return 0;
    if (step->action == KR_LAUNCH || step->action == KR_CALL)
        return kr_run_function(call, step, handle, stream, failure);
    const uint64_t nbytes = (uint64_t)call->registers[step->target.nbytes].integer;
    if (!nbytes)
        return 0;
    const uint64_t target = kr_address(call, &step->target);
    if (step->action == KR_COPY)
        return driver->copy(target, kr_address(call, &step->source), nbytes, stream);
    return kr_fill(driver, target, nbytes, KR_TEXT(step->pattern), (size_t)step->pattern.count,
                   stream);
}

KR_FUNCTION int kr_run(const kr_call *call, void *stream, const char **failure)
{
    const kr_driver *driver = &call->selector->device->driver;
    const kr_loaded *loaded = &call->selector->loaded[kr_row_at(call, call->row)->variant];
    const kr_step *steps = KR_ITEMS(kr_step, loaded->plan->steps);
    const int64_t previous = kr_enter(driver);
    int status = 0;
    for (int64_t index = 0; !status && index < loaded->plan->steps.count; index++)
        status = kr_run_step(call, &steps[index], loaded->functions[index].handle, stream, failure);
    kr_leave(driver, previous);
    return status;
}
