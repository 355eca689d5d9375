/* Opening the CUDA driver or the HIP runtime, as `kernelrig.backends` does in Python. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "library.h"

/* POSIX lets dlsym's result be used as a function pointer, to which ISO C has no cast. */
#define KR_FIND(pointer, library, name) \
    memcpy(&(pointer), &(void *){dlsym(library, name)}, sizeof(void *))

static const char *const kr_vendor_names[] = {"cuda", "hip"};

KR_FUNCTION inline kr_status kr_check(const kr_gpu *gpu, int status, const char *during)
{
    const char *text = NULL;
    if (!status)
        return KR_OK;
    if (gpu->vendor == KR_CUDA) {
        gpu->cuda_error_text(status, &text);
    } else {
        text = gpu->hip_error_text(status);
        gpu->clear_error(); /* HIP keeps it, and the program would take it for one of its own */
    }
    return kr_say(KR_DEVICE_ERROR, "%s:%d: %s failed: %s (status %d)", kr_vendor_names[gpu->vendor],
                  gpu->index, during, text ? text : "unknown error", status);
}

/* CUdevice_attribute */
enum {
    KR_CUDA_MAX_THREADS = 1,
    KR_CUDA_MAX_BLOCK = 2,
    KR_CUDA_MAX_GRID = 5,
    KR_CUDA_WARP_SIZE = 10,
    KR_CUDA_MULTIPROCESSORS = 16,
    KR_CUDA_MAJOR = 75,
    KR_CUDA_MINOR = 76,
    KR_CUDA_COOPERATIVE_LAUNCH = 95,
    KR_CUDA_MAX_SHARED_OPT_IN = 97,
    KR_CUDA_CLUSTER_LAUNCH = 120
};

/* 0 for one that the driver does not know. */
static int kr_cuda_attribute(void *cuda, int handle, int attribute)
{
    int (*get)(int *value, int attribute, int device), value = 0;
    KR_FIND(get, cuda, "cuDeviceGetAttribute");
    return get(&value, attribute, handle) ? 0 : value;
}

static void kr_describe_cuda(kr_gpu *gpu, void *cuda, int handle)
{
    kr_device *device = &gpu->device;
    const int major = kr_cuda_attribute(cuda, handle, KR_CUDA_MAJOR);
    int (*get_version)(int *version), version = 0;
    KR_FIND(get_version, cuda, "cuDriverGetVersion");
    get_version(&version);
    snprintf(gpu->architecture, sizeof gpu->architecture, "sm_%d%d", major,
             kr_cuda_attribute(cuda, handle, KR_CUDA_MINOR));
    device->facts[KR_COMPUTE_UNITS] = kr_cuda_attribute(cuda, handle, KR_CUDA_MULTIPROCESSORS);
    device->facts[KR_WARP_SIZE] = kr_cuda_attribute(cuda, handle, KR_CUDA_WARP_SIZE);
    device->facts[KR_MAX_THREADS] = kr_cuda_attribute(cuda, handle, KR_CUDA_MAX_THREADS);
    device->facts[KR_MAX_SHARED_NBYTES] =
        kr_cuda_attribute(cuda, handle, KR_CUDA_MAX_SHARED_OPT_IN);
    for (int axis = 0; axis < 3; axis++) {
        device->max_block[axis] = kr_cuda_attribute(cuda, handle, KR_CUDA_MAX_BLOCK + axis);
        device->max_grid[axis] = kr_cuda_attribute(cuda, handle, KR_CUDA_MAX_GRID + axis);
    }
    device->max_axis_threads = INT64_MAX;
    device->max_cluster = kr_cuda_attribute(cuda, handle, KR_CUDA_CLUSTER_LAUNCH) ? 8 : 1;
    device->has_cooperative = kr_cuda_attribute(cuda, handle, KR_CUDA_COOPERATIVE_LAUNCH);
    device->has_pdl = major >= 9 && version >= 12030; /* the first whose graphs have it */
}

/* It takes the primary context, which the CUDA runtime also uses. */
static kr_status kr_open_cuda(kr_gpu *gpu)
{
    kr_driver *driver = &gpu->device.driver;
    int (*initialize)(unsigned flags), (*get_device)(int *handle, int index);
    int (*get_name)(char *name, int room, int handle), (*retain)(void **context, int handle);
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW), *context = NULL;
    int handle = 0, status;
    if (!cuda)
        return kr_say(KR_DEVICE_ERROR, "no NVIDIA driver: %s", dlerror());

    KR_FIND(initialize, cuda, "cuInit");
    KR_FIND(get_device, cuda, "cuDeviceGet");
    KR_FIND(get_name, cuda, "cuDeviceGetName");
    KR_FIND(retain, cuda, "cuDevicePrimaryCtxRetain");
    KR_FIND(gpu->load, cuda, "cuModuleLoadData");
    KR_FIND(gpu->unload, cuda, "cuModuleUnload");
    KR_FIND(gpu->find_function, cuda, "cuModuleGetFunction");
    KR_FIND(gpu->find_variable, cuda, "cuModuleGetGlobal_v2");
    KR_FIND(gpu->get_attribute, cuda, "cuFuncGetAttribute");
    KR_FIND(gpu->set_attribute, cuda, "cuFuncSetAttribute");
    KR_FIND(gpu->exchange_capture_mode, cuda, "cuThreadExchangeStreamCaptureMode");
    KR_FIND(gpu->cuda_error_text, cuda, "cuGetErrorString");
    KR_FIND(driver->launch, cuda, "cuLaunchKernel");
    KR_FIND(driver->launch_ex, cuda, "cuLaunchKernelEx");
    KR_FIND(driver->fill8, cuda, "cuMemsetD8Async");
    KR_FIND(driver->fill16, cuda, "cuMemsetD16Async");
    KR_FIND(driver->fill32, cuda, "cuMemsetD32Async");
    KR_FIND(driver->copy, cuda, "cuMemcpyDtoDAsync_v2");
    KR_FIND(driver->encode_tensor_map, cuda, "cuTensorMapEncodeTiled");
    KR_FIND(driver->resident_blocks, cuda, "cuOccupancyMaxActiveBlocksPerMultiprocessor");
    KR_FIND(driver->resident_clusters, cuda, "cuOccupancyMaxActiveClusters");
    KR_FIND(driver->get_context, cuda, "cuCtxGetCurrent");
    KR_FIND(driver->set_context, cuda, "cuCtxSetCurrent");
    if (!driver->encode_tensor_map)
        return kr_say(KR_DEVICE_ERROR, "the NVIDIA driver is too old: CUDA 12 or later is needed");

    if ((status = initialize(0)) || (status = get_device(&handle, gpu->index)) ||
        (status = get_name(gpu->name, sizeof gpu->name, handle)) ||
        (status = retain(&context, handle)))
        return kr_check(gpu, status, "opening the device");
    driver->context = (intptr_t)context;
    kr_describe_cuda(gpu, cuda, handle);
    return KR_OK;
}

/* The fields of hipDeviceProp_t that are needed, at their offsets since ROCm 6. */
typedef struct {
    char name[256], to_296[40];
    size_t max_shared_nbytes;
    int to_308, warp_size;
    size_t to_320;
    int max_threads, max_block[3], max_grid[3];
    char to_388[40];
    int compute_units;
    char to_688[296];
    int has_cooperative;
    char to_1160[468], architecture[256], to_1472[56];
} kr_hip_properties;

_Static_assert(sizeof(kr_hip_properties) == 1472, "the size of hipDeviceProp_t");

static void kr_describe_hip(kr_gpu *gpu, const kr_hip_properties *properties)
{
    kr_device *device = &gpu->device;
    memcpy(gpu->name, properties->name, sizeof gpu->name - 1);
    memcpy(gpu->architecture, properties->architecture, sizeof gpu->architecture - 1);
    if (!gpu->name[0])
        memcpy(gpu->name, gpu->architecture, strcspn(gpu->architecture, ":"));
    device->facts[KR_COMPUTE_UNITS] = properties->compute_units;
    device->facts[KR_WARP_SIZE] = properties->warp_size;
    device->facts[KR_MAX_THREADS] = properties->max_threads;
    device->facts[KR_MAX_SHARED_NBYTES] = (int64_t)properties->max_shared_nbytes;
    for (int axis = 0; axis < 3; axis++) {
        device->max_block[axis] = properties->max_block[axis];
        device->max_grid[axis] = properties->max_grid[axis];
    }
    device->max_axis_threads = UINT32_MAX;
    device->max_cluster = 1;
    device->has_cooperative = properties->has_cooperative;
}

/* The program's own, if it has one: a second runtime would know neither its streams nor memory. */
static void *kr_hip_runtime(void)
{
    static const char *const names[] = {"libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6"};
    void *hip = NULL;
    for (int attempt = 0; !hip && attempt < 6; attempt++)
        hip = dlopen(names[attempt % 3], attempt < 3 ? RTLD_NOW | RTLD_NOLOAD : RTLD_NOW);
    return hip;
}

static kr_status kr_open_hip(kr_gpu *gpu)
{
    enum { LAUNCH_PARAM_END = 3 };
    kr_driver *driver = &gpu->device.driver;
    int (*get_properties)(kr_hip_properties *properties, int index), status;
    kr_hip_properties properties;
    void *hip = kr_hip_runtime();
    if (!hip)
        return kr_say(KR_DEVICE_ERROR, "no ROCm: %s", dlerror());

    KR_FIND(get_properties, hip, "hipGetDevicePropertiesR0600");
    KR_FIND(gpu->load, hip, "hipModuleLoadData");
    KR_FIND(gpu->unload, hip, "hipModuleUnload");
    KR_FIND(gpu->find_function, hip, "hipModuleGetFunction");
    KR_FIND(gpu->find_variable, hip, "hipModuleGetGlobal");
    KR_FIND(gpu->get_attribute, hip, "hipFuncGetAttribute");
    KR_FIND(gpu->exchange_capture_mode, hip, "hipThreadExchangeStreamCaptureMode");
    KR_FIND(gpu->hip_error_text, hip, "hipGetErrorString");
    KR_FIND(gpu->clear_error, hip, "hipGetLastError");
    KR_FIND(driver->launch, hip, "hipModuleLaunchKernel");
    KR_FIND(driver->launch_cooperative, hip, "hipModuleLaunchCooperativeKernel");
    KR_FIND(driver->fill8, hip, "hipMemsetD8Async");
    KR_FIND(driver->fill16, hip, "hipMemsetD16Async");
    KR_FIND(driver->fill32, hip, "hipMemsetD32Async");
    KR_FIND(driver->copy, hip, "hipMemcpyDtoDAsync");
    KR_FIND(driver->resident_blocks, hip, "hipModuleOccupancyMaxActiveBlocksPerMultiprocessor");
    KR_FIND(driver->get_device, hip, "hipGetDevice");
    KR_FIND(driver->set_device, hip, "hipSetDevice");
    if (!get_properties)
        return kr_say(KR_DEVICE_ERROR, "ROCm 6 or later is needed");

    if ((status = get_properties(&properties, gpu->index)))
        return kr_check(gpu, status, "opening the device");
    driver->extra_end = (void *)LAUNCH_PARAM_END;
    driver->context = gpu->index;
    kr_describe_hip(gpu, &properties);
    return KR_OK;
}

KR_FUNCTION kr_status kr_open_gpu(kr_gpu *gpu)
{
    gpu->device.facts[KR_BASE_ALIGNMENT] = 1;
    return gpu->vendor == KR_CUDA ? kr_open_cuda(gpu) : kr_open_hip(gpu);
}
