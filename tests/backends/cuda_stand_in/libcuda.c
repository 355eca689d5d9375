// A stand-in for the CUDA driver: two Hopper devices that run no kernel and move no memory.
// It is compiled against NVIDIA's own header, refuses what the driver's documentation forbids, and
// records each launch, fill and copy as a Python literal.
#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <elf.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_SHARED = 232448, MULTIPROCESSORS = 132, CLUSTERED_BLOCKS = 120 };

struct CUctx_st { int device; };
struct CUmod_st { CUcontext context; CUfunction functions; };
struct CUfunc_st { CUmodule module; char* name; int allowed_shared; CUfunction next; };

static struct CUctx_st contexts[2] = {{0}, {1}};
static __thread CUcontext current;
static char* records;
static size_t records_size;
static FILE* recorder;
static int parameter_nbytes[16];  // ended by 0

// The tests' side.

const char* stand_in_take_records(void) {
    if (!recorder) return "";
    fclose(recorder);
    recorder = NULL;
    return records;
}

// A driver reads the size of each parameter from the cubin; the stand-in is told them.
void stand_in_set_parameter_nbytes(const int* nbytes, int count) {
    memset(parameter_nbytes, 0, sizeof parameter_nbytes);
    memcpy(parameter_nbytes, nbytes, count * sizeof *nbytes);
}

static CUresult record(const char* call, const char* fields, ...) {
    if (!current) return CUDA_ERROR_INVALID_CONTEXT;
    if (!recorder) {
        free(records);
        recorder = open_memstream(&records, &records_size);
    }
    va_list values;
    va_start(values, fields);
    fprintf(recorder, "{'call': '%s', 'device': %d, ", call, current->device);
    vfprintf(recorder, fields, values);
    fputs("}\n", recorder);
    va_end(values);
    return CUDA_SUCCESS;
}

// cuda-bindings finds each function through this.
CUresult cuGetProcAddress(const char* name, void** function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult* found) {
    char later[256];
    void* self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    snprintf(later, sizeof later, "%s_v2", name);
    *function = dlsym(self, later) ?: dlsym(self, name);
    return CUDA_SUCCESS;
}

// NVRTC asks for the driver's cache of compiled code.
CUresult cuGetExportTable(const void** table, const CUuuid* id) { return CUDA_ERROR_NOT_SUPPORTED; }

// Devices.

CUresult cuInit(unsigned flags) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { *version = 13000; return CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult status, const char** text) { *text = "fault"; return 0; }
CUresult cuDeviceGetCount(int* count) { *count = 2; return CUDA_SUCCESS; }
CUresult cuDeviceTotalMem(size_t* nbytes, CUdevice device) { *nbytes = 80ull << 30; return 0; }
CUresult cuCtxGetCurrent(CUcontext* context) { *context = current; return CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) { current = context; return CUDA_SUCCESS; }
CUresult cuCtxSynchronize(void) { return CUDA_SUCCESS; }
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) { return CUDA_SUCCESS; }

CUresult cuDeviceGet(CUdevice* device, int index) {
    *device = index;
    return index == 0 || index == 1 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char* name, int room, CUdevice device) {
    snprintf(name, room, "Stand-in Hopper %d", device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char* id, int room, CUdevice device) {
    snprintf(id, room, "0000:c%d:00.0", device);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
    *context = &contexts[device];
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
#define IS(name, number) case CU_DEVICE_ATTRIBUTE_##name: *value = number; return CUDA_SUCCESS
    switch (attribute) {
        IS(MAX_THREADS_PER_BLOCK, 1024); IS(MAX_THREADS_PER_MULTIPROCESSOR, 2048);
        IS(MAX_BLOCK_DIM_X, 1024); IS(MAX_BLOCK_DIM_Y, 1024); IS(MAX_BLOCK_DIM_Z, 64);
        IS(MAX_GRID_DIM_X, INT32_MAX); IS(MAX_GRID_DIM_Y, 65535); IS(MAX_GRID_DIM_Z, 65535);
        IS(COMPUTE_CAPABILITY_MAJOR, 9); IS(COMPUTE_CAPABILITY_MINOR, 0);
        IS(MULTIPROCESSOR_COUNT, MULTIPROCESSORS); IS(WARP_SIZE, 32); IS(L2_CACHE_SIZE, 50 << 20);
        IS(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, MAX_SHARED);
        IS(CLUSTER_LAUNCH, 1); IS(COOPERATIVE_LAUNCH, 1);
        default: return CUDA_ERROR_INVALID_VALUE;
    }
}

// Memory, which is only addresses.

CUresult cuMemAlloc(CUdeviceptr* address, size_t nbytes) {
    static _Atomic CUdeviceptr next = 1ull << 44;
    nbytes = (nbytes + 511) / 512 * 512;
    *address = (next += nbytes) - nbytes;
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) { return CUDA_SUCCESS; }

CUresult cuMemcpyDtoDAsync(CUdeviceptr target, CUdeviceptr source, size_t nbytes, CUstream stream) {
    return record("copy", "'target': %llu, 'source': %llu, 'nbytes': %zu, 'stream': %zu", target,
                  source, nbytes, stream);
}

#define MEMSET(name, type)                                                                     \
    CUresult name(CUdeviceptr target, type value, size_t count, CUstream stream) {             \
        return record(#name, "'target': %llu, 'value': %u, 'count': %zu, 'stream': %zu", target, \
                      value, count, stream);                                                   \
    }
MEMSET(cuMemsetD8Async, unsigned char)
MEMSET(cuMemsetD16Async, unsigned short)
MEMSET(cuMemsetD32Async, unsigned)

// A tensor map holds all that it was made from, so equal bytes mean equal maps.

typedef struct {
    void* address;
    cuuint64_t sizes[5], strides[4];
    uint16_t box[5], steps[5], type, rank, interleave, swizzle, promotion, fill;
} Map;

static CUresult point_at(CUtensorMap* map, void* address) {
    if (!current) return CUDA_ERROR_INVALID_CONTEXT;
    if ((uintptr_t)address % 16) return CUDA_ERROR_INVALID_VALUE;
    memcpy(map, &address, sizeof address);
    return CUDA_SUCCESS;
}

CUresult cuTensorMapReplaceAddress(CUtensorMap* map, void* address) {
    return (uintptr_t)map % 64 ? CUDA_ERROR_INVALID_VALUE : point_at(map, address);
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank,
                                void* address, const cuuint64_t* sizes, const cuuint64_t* strides,
                                const cuuint32_t* box, const cuuint32_t* steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    Map made = {0, {0}, {0}, {0}, {0}, type, rank, interleave, swizzle, promotion, fill};
    if (rank < 1 || rank > 5) return CUDA_ERROR_INVALID_VALUE;
    for (unsigned axis = 0; axis < rank; ++axis) {
        if (!sizes[axis] || sizes[axis] > 1ull << 32) return CUDA_ERROR_INVALID_VALUE;
        if (axis && (strides[axis - 1] % 16 || strides[axis - 1] >> 40))
            return CUDA_ERROR_INVALID_VALUE;
        made.sizes[axis] = sizes[axis], made.box[axis] = box[axis], made.steps[axis] = steps[axis];
        if (axis) made.strides[axis - 1] = strides[axis - 1];
    }
    memcpy(memset(map, 0, sizeof *map), &made, sizeof made);
    return point_at(map, address);
}

// Modules.

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
    if (memcmp(image, ELFMAG, SELFMAG)) return CUDA_ERROR_INVALID_IMAGE;
    *module = calloc(1, sizeof **module);
    (*module)->context = current;
    return record(__func__, "");
}

CUresult cuModuleUnload(CUmodule module) { return CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    for (*function = module->functions; *function; *function = (*function)->next)
        if (!strcmp((*function)->name, name)) return CUDA_SUCCESS;
    *function = malloc(sizeof **function);
    **function = (struct CUfunc_st){module, strdup(name), 48 << 10, module->functions};
    module->functions = *function;
    return CUDA_SUCCESS;
}

// Each variable has 16 bytes, at an address that depends only on its name.
CUresult cuModuleGetGlobal(CUdeviceptr* address, size_t* nbytes, CUmodule module, const char* name) {
    *address = (1ull << 43) + 256 * name[0];
    *nbytes = 16;
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
    *value = attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK           ? 512
             : attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES ? function->allowed_shared
                                                                            : 0;
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value > MAX_SHARED)
        return CUDA_ERROR_INVALID_VALUE;
    function->allowed_shared = value;
    return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction function, int threads,
                                                     size_t shared) {
    *blocks = 2048 / threads;
    return function->module->context == current ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuOccupancyMaxActiveClusters(int* clusters, CUfunction function,
                                      const CUlaunchConfig* config) {
    if (config->numAttrs != 1 || config->attrs->id != CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
        return CUDA_ERROR_INVALID_VALUE;
    *clusters = CLUSTERED_BLOCKS / config->attrs->value.clusterDim.x;
    return function->module->context == current ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

// Launches.

static char* hexed(char* end, const unsigned char* bytes, size_t count) {
    while (count--) end += sprintf(end, "%02x", *bytes++);
    return end;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* c, CUfunction function, void** pointers,
                          void** extra) {
    unsigned cluster[3] = {0}, cooperative = 0, pdl = 0;
    char hex[8192] = "", *end = hex;
    if (function->module->context != current) return CUDA_ERROR_INVALID_HANDLE;
    if (!c->gridDimX || !c->gridDimY || !c->gridDimZ || (pointers && extra) ||
        c->sharedMemBytes > function->allowed_shared)
        return CUDA_ERROR_INVALID_VALUE;
    for (const CUlaunchAttribute* a = c->attrs; a < c->attrs + c->numAttrs; ++a)
        switch (a->id) {
            case CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION: memcpy(cluster, &a->value, 12); break;
            case CU_LAUNCH_ATTRIBUTE_COOPERATIVE: cooperative = a->value.cooperative; break;
            case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION:
                pdl = a->value.programmaticStreamSerializationAllowed;
                break;
            default: return CUDA_ERROR_INVALID_VALUE;
        }
    if (extra && (extra[0] != CU_LAUNCH_PARAM_BUFFER_POINTER ||
                  extra[2] != CU_LAUNCH_PARAM_BUFFER_SIZE || extra[4] != CU_LAUNCH_PARAM_END))
        return CUDA_ERROR_INVALID_VALUE;
    if (extra) hexed(hex, extra[1], *(size_t*)extra[3]);
    for (int p = 0; pointers && parameter_nbytes[p]; ++p)
        end = hexed(end, pointers[p], parameter_nbytes[p]);
    return record("launch",
                  "'kernel': '%s', 'grid': (%u, %u, %u), 'block': (%u, %u, %u), 'shared': %u, "
                  "'cluster': (%u, %u, %u), 'cooperative': %u, 'pdl': %u, 'stream': %zu, "
                  "'arguments': '%s'",
                  function->name, c->gridDimX, c->gridDimY, c->gridDimZ, c->blockDimX, c->blockDimY,
                  c->blockDimZ, c->sharedMemBytes, cluster[0], cluster[1], cluster[2], cooperative,
                  pdl, c->hStream, hex);
}

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                        unsigned by, unsigned bz, unsigned shared, CUstream stream, void** pointers,
                        void** extra) {
    const CUlaunchConfig config = {gx, gy, gz, bx, by, bz, shared, stream};
    return cuLaunchKernelEx(&config, function, pointers, extra);
}
