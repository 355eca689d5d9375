/* Loading the library on a device. This is all that allocates or takes a lock. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "library.h"

enum { KR_MAX_DEVICES = 256 };
enum { KR_DLPACK_CUDA = 2, KR_DLPACK_ROCM = 10, KR_DLPACK_CUDA_MANAGED = 13 };
enum { KR_MAX_THREADS_OF_KERNEL = 0, KR_STATIC_SHARED = 1, KR_MAX_DYNAMIC_SHARED = 8 };
enum { KR_RELAXED_CAPTURE = 2 };

static kr_loaded_library *_Atomic kr_loaded_on[KR_VENDOR_COUNT][KR_MAX_DEVICES];
static pthread_mutex_t kr_loading_lock = PTHREAD_MUTEX_INITIALIZER;

/* KR_VENDOR_COUNT if no vendor has such devices. */
static inline kr_vendor kr_vendor_of(int32_t device_type)
{
    if (device_type == KR_DLPACK_CUDA || device_type == KR_DLPACK_CUDA_MANAGED)
        return KR_CUDA;
    return device_type == KR_DLPACK_ROCM ? KR_HIP : KR_VENDOR_COUNT;
}

static void *kr_zeros(int64_t count, size_t size)
{
    return calloc((size_t)count + 1, size);
}

static kr_status kr_out_of_memory(void)
{
    return kr_say(KR_DEVICE_ERROR, "the host is out of memory");
}

static bool kr_runs_on(const kr_build *build, const kr_gpu *gpu)
{
    const size_t length = strcspn(gpu->architecture, ":");
    bool is_listed = false;
    KR_FOR_EACH(kr_list, processor, build->processors)
        is_listed |= (size_t)processor->count == length &&
                     !memcmp(KR_TEXT(*processor), gpu->architecture, length);
    KR_FOR_EACH(kr_list, feature, build->features)
        is_listed &= strstr(gpu->architecture, KR_TEXT(*feature)) != NULL;
    return is_listed && kr_vendor_of((int32_t)build->device_type) == gpu->vendor;
}

/* A kernel may serve many steps, so its limit is only ever raised. */
static int kr_allow_shared(const kr_gpu *gpu, const kr_step *step, const kr_function *function)
{
    const int64_t room = gpu->device.facts[KR_MAX_SHARED_NBYTES] - function->static_shared_nbytes;
    const int64_t most = step->most_shared_nbytes;
    const int wanted = (int)(most < 0 || most > room ? room : most);
    int allowed = 0;
    if (!gpu->set_attribute || !wanted)
        return 0;
    const int status = gpu->get_attribute(&allowed, KR_MAX_DYNAMIC_SHARED, function->handle);
    if (status || wanted <= allowed)
        return status;
    return gpu->set_attribute(function->handle, KR_MAX_DYNAMIC_SHARED, wanted);
}

static int kr_load_kernel(const kr_gpu *gpu, void *module, const kr_step *step,
                          kr_function *function)
{
    int threads = 0, shared_nbytes = 0, status;
    if ((status = gpu->find_function(&function->handle, module, KR_TEXT(step->symbol))) ||
        (status = gpu->get_attribute(&threads, KR_MAX_THREADS_OF_KERNEL, function->handle)) ||
        (status = gpu->get_attribute(&shared_nbytes, KR_STATIC_SHARED, function->handle)))
        return status;
    function->max_threads = threads;
    function->static_shared_nbytes = shared_nbytes;
    return kr_allow_shared(gpu, step, function);
}

static kr_status kr_load_variant(const kr_library *library, kr_loaded_library *on,
                                 const kr_build *build, kr_loaded *variant)
{
    const kr_gpu *gpu = &on->gpu;
    const kr_plan *plan = variant->plan = KR_ITEMS(kr_plan, build->plan);
    const int64_t *places = KR_ITEMS(int64_t, build->binaries);
    const int64_t *block = KR_ITEMS(int64_t, build->blocks);
    kr_function *function = variant->functions = kr_zeros(plan->steps.count, sizeof *function);
    kr_memory *memory = variant->variables = kr_zeros(plan->variables.count, sizeof *memory);
    int status = 0;
    if (!function || !memory)
        return kr_out_of_memory();
    KR_FOR_EACH(int64_t, place, build->binaries)
        if (!status && !on->modules[*place])
            status = gpu->load(&on->modules[*place], library->binaries[*place]);
    KR_FOR_EACH(kr_step, step, plan->steps) {
        if (!status && step->action == KR_LAUNCH)
            status = kr_load_kernel(gpu, on->modules[places[step->binary]], step, function);
        memcpy(function++->required_block, block, sizeof function->required_block);
        block += 3;
    }
    KR_FOR_EACH(kr_variable, variable, plan->variables) {
        size_t nbytes = 0;
        if (!status)
            status = gpu->find_variable(&memory->address, &nbytes,
                                        on->modules[places[variable->binary]],
                                        KR_TEXT(variable->symbol));
        memory++->nbytes = nbytes;
    }
    return kr_check(gpu, status, "loading code");
}

/* Rows that were tuned on this very model rank first, then those for the closest architecture. */
static kr_status kr_load_op(const kr_library *library, kr_loaded_library *on, const kr_entry *entry,
                            kr_loaded_op *loaded)
{
    const kr_op *op = KR_ITEMS(kr_op, entry->op);
    const kr_origin *origin = KR_ITEMS(kr_origin, entry->origins);
    kr_selector *selector = &loaded->selector;
    int32_t *rank = selector->ranks = kr_zeros(op->rows.count, sizeof *rank);
    kr_status status = KR_OK;
    selector->op = op;
    selector->device = &on->gpu.device;
    selector->loaded = kr_zeros(op->variants.count, sizeof *selector->loaded);
    if (!rank || !selector->loaded)
        return kr_out_of_memory();
    KR_FOR_EACH(kr_row, row, op->rows) {
        const kr_build *build = KR_ITEMS(kr_build, entry->builds) + row->variant;
        const bool is_same_model = !strcmp(KR_TEXT(origin->device), on->gpu.name);
        const bool runs = kr_runs_on(build, &on->gpu);
        *rank++ = runs ? (int32_t)(is_same_model * op->variants.count + build->rank) : -1;
        origin++;
        loaded->has_code |= runs;
        if (!status && runs && !selector->loaded[row->variant].plan)
            status = kr_load_variant(library, on, build, &selector->loaded[row->variant]);
    }
    return status;
}

/* Of a load that failed, so that a later call can try again. */
static void kr_discard(const kr_library *library, kr_loaded_library *on)
{
    for (int64_t place = 0; on->modules && place < library->binary_count; place++)
        if (on->modules[place])
            on->gpu.unload(on->modules[place]);
    for (int64_t entry = 0; on->ops && entry < library->entries->count; entry++) {
        const kr_selector *selector = &on->ops[entry].selector;
        for (int64_t index = 0; selector->loaded && index < selector->op->variants.count; index++) {
            free(selector->loaded[index].functions);
            free(selector->loaded[index].variables);
        }
        free(selector->loaded);
        free(selector->ranks);
    }
    free(on->modules);
    free(on->ops);
}

static kr_status kr_load_ops(const kr_library *library, kr_loaded_library *on)
{
    const kr_gpu *gpu = &on->gpu;
    const int64_t previous = kr_enter(&gpu->device.driver);
    kr_loaded_op *loaded = on->ops = kr_zeros(library->entries->count, sizeof *on->ops);
    int mode = KR_RELAXED_CAPTURE; /* the first call may come while a graph is being captured */
    on->modules = kr_zeros(library->binary_count, sizeof *on->modules);
    kr_status status = on->ops && on->modules ? KR_OK : kr_out_of_memory();
    gpu->exchange_capture_mode(&mode);
    KR_FOR_EACH(kr_entry, entry, *library->entries)
        if (!status)
            status = kr_load_op(library, on, entry, loaded++);
    if (status)
        kr_discard(library, on);
    gpu->exchange_capture_mode(&mode);
    kr_leave(&gpu->device.driver, previous);
    return status;
}

static kr_status kr_load_first(const kr_library *library, kr_vendor vendor, int32_t index)
{
    kr_loaded_library *on = calloc(1, sizeof *on);
    kr_status status;
    if (!on)
        return kr_out_of_memory();
    on->gpu.vendor = vendor;
    on->gpu.index = index;
    if ((status = kr_open_gpu(&on->gpu)) || (status = kr_load_ops(library, on)))
        free(on);
    else
        atomic_store_explicit(&kr_loaded_on[vendor][index], on, memory_order_release);
    return status;
}

KR_FUNCTION inline kr_status kr_load(const kr_library *library, int32_t device_type, int32_t index,
                                     kr_loaded_library **loaded)
{
    const kr_vendor vendor = kr_vendor_of(device_type);
    kr_status status = KR_OK;
    if (vendor == KR_VENDOR_COUNT || index < 0 || index >= KR_MAX_DEVICES)
        return kr_say(KR_BAD_ARGUMENT,
                      "expected a CUDA or ROCm device, got DLPack type %d, index %d",
                      (int)device_type, (int)index);
    if ((*loaded = atomic_load_explicit(&kr_loaded_on[vendor][index], memory_order_acquire)))
        return KR_OK;
    pthread_mutex_lock(&kr_loading_lock);
    if (!kr_loaded_on[vendor][index])
        status = kr_load_first(library, vendor, index);
    *loaded = kr_loaded_on[vendor][index];
    pthread_mutex_unlock(&kr_loading_lock);
    return status;
}
