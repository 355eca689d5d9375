// A stand-in for the CUDA driver: two Hopper devices that run no kernel and move no memory.
// It is compiled against NVIDIA's own header, reads each kernel's parameters and limits from its
// cubin, refuses what the driver's documentation forbids, and records each launch, fill and copy
// as a Python literal.
#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <elf.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_SHARED = 232448, USUAL_SHARED = 48 << 10, RESERVED_SHARED = 1024 };
enum { MULTIPROCESSORS = 132, CLUSTERED_BLOCKS = 120, MAX_CLUSTER = 8 };
enum { MAX_THREADS = 512, MAX_PARAMETERS = 256, MAX_PACKED = 32764 };

struct CUctx_st { int device; };
struct CUmod_st { CUcontext context; const char* image; CUfunction functions; };
struct CUfunc_st {
    CUmodule module;
    char* name;
    CUfunction next;
    int static_shared, allowed_shared;
    unsigned max_threads, required_block[3];
    unsigned count, packed_nbytes, offsets[MAX_PARAMETERS], sizes[MAX_PARAMETERS];
};

static struct CUctx_st contexts[2] = {{0}, {1}};
static __thread CUcontext current;
static int is_initialized, version = 13000;
static char* records;
static size_t records_size;
static FILE* recorder;

// The tests' side.

const char* stand_in_take_records(void) {
    if (!recorder) return "";
    fclose(recorder);
    recorder = NULL;
    return records;
}

void stand_in_set_version(int number) { version = number; }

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
CUresult cuGetProcAddress(const char* name, void** function, int wanted, cuuint64_t flags,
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

CUresult cuInit(unsigned flags) { is_initialized = 1; return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* number) { *number = version; return CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult status, const char** text) { *text = "fault"; return 0; }
CUresult cuDeviceGetCount(int* count) { *count = 2; return CUDA_SUCCESS; }
CUresult cuDeviceTotalMem(size_t* nbytes, CUdevice device) { *nbytes = 80ull << 30; return 0; }
CUresult cuCtxGetCurrent(CUcontext* context) { *context = current; return CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) { current = context; return CUDA_SUCCESS; }
CUresult cuCtxSynchronize(void) { return CUDA_SUCCESS; }
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) { return CUDA_SUCCESS; }

CUresult cuDeviceGet(CUdevice* device, int index) {
    if (!is_initialized) return CUDA_ERROR_NOT_INITIALIZED;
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
    if (!current) return CUDA_ERROR_INVALID_CONTEXT;
    if (!nbytes) return CUDA_ERROR_INVALID_VALUE;
    nbytes = (nbytes + 511) / 512 * 512;
    *address = (next += nbytes) - nbytes;
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) { return CUDA_SUCCESS; }

CUresult cuMemcpyDtoDAsync(CUdeviceptr target, CUdeviceptr source, size_t nbytes, CUstream stream) {
    if (!target || !source) return CUDA_ERROR_INVALID_VALUE;
    return record("copy", "'target': %llu, 'source': %llu, 'nbytes': %zu, 'stream': %zu", target,
                  source, nbytes, stream);
}

#define MEMSET(name, type)                                                                     \
    CUresult name(CUdeviceptr target, type value, size_t count, CUstream stream) {             \
        if (!target || target % sizeof value) return CUDA_ERROR_INVALID_VALUE;                 \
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
    if (!address || (uintptr_t)address % 16) return CUDA_ERROR_INVALID_VALUE;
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
    static const unsigned itemsizes[] = {1, 2, 4, 4, 8, 8, 2, 4, 8, 2};
    if (rank < 1 || rank > 5 || type > CU_TENSOR_MAP_DATA_TYPE_BFLOAT16)
        return CUDA_ERROR_INVALID_VALUE;
    const unsigned row_nbytes = box[0] * itemsizes[type];
    if (row_nbytes % 16 || (swizzle && row_nbytes > 16u << swizzle))
        return CUDA_ERROR_INVALID_VALUE;
    for (unsigned axis = 0; axis < rank; ++axis) {
        if (!sizes[axis] || sizes[axis] > 1ull << 31) return CUDA_ERROR_INVALID_VALUE;
        if (!box[axis] || box[axis] > 256 || !steps[axis] || steps[axis] > 8)
            return CUDA_ERROR_INVALID_VALUE;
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
    (*module)->image = image;  // not copied, as a driver that loads lazily may not
    return record(__func__, "");
}

CUresult cuModuleUnload(CUmodule module) { return CUDA_SUCCESS; }

static const Elf64_Shdr* section_of(CUfunction function, const char* prefix) {
    const char* image = function->module->image;
    const Elf64_Ehdr* header = (const Elf64_Ehdr*)image;
    const Elf64_Shdr* sections = (const Elf64_Shdr*)(image + header->e_shoff);
    for (const Elf64_Shdr* each = sections; each < sections + header->e_shnum; ++each) {
        const char* name = image + sections[header->e_shstrndx].sh_offset + each->sh_name;
        const size_t length = strlen(prefix);
        if (!strncmp(name, prefix, length) && !strcmp(name + length, function->name)) return each;
    }
    return NULL;
}

static void read_attributes(CUfunction function, const Elf64_Shdr* info) {
    enum { SIZED = 4, MOST_THREADS = 0x05, REQUIRED_BLOCK = 0x10, PACKED_NBYTES = 0x19 };
    enum { PARAMETER = 0x17, WIDE_PARAMETER = 0x45 };
    typedef struct { uint8_t form, code; uint16_t value; uint32_t words[]; } Attribute;
    const char *at = function->module->image + info->sh_offset, *end = at + info->sh_size;
    while (at < end) {
        const Attribute* each = (const Attribute*)at;
        const uint32_t* words = each->words;
        if (each->code == PACKED_NBYTES) function->packed_nbytes = each->value;
        if (each->code == REQUIRED_BLOCK) memcpy(function->required_block, words, 12);
        if (each->code == MOST_THREADS || each->code == REQUIRED_BLOCK)
            function->max_threads = words[0] * words[1] * words[2];
        if (each->code == PARAMETER || each->code == WIDE_PARAMETER) {
            const uint16_t ordinal = words[1];
            if (ordinal >= MAX_PARAMETERS) abort();
            function->offsets[ordinal] = words[1] >> 16;
            function->sizes[ordinal] = each->code == PARAMETER ? words[2] >> 18 : words[2] & 0xFFFF;
            function->count++;
        }
        at += sizeof *each + (each->form == SIZED ? each->value : 0);
    }
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    if (module->context != current) return CUDA_ERROR_INVALID_CONTEXT;
    for (*function = module->functions; *function; *function = (*function)->next)
        if (!strcmp((*function)->name, name)) return CUDA_SUCCESS;
    struct CUfunc_st made = {module, (char*)name, module->functions, .max_threads = MAX_THREADS};
    const Elf64_Shdr* info = section_of(&made, ".nv.info.");
    const Elf64_Shdr* shared = section_of(&made, ".nv.shared.");
    if (!info) return CUDA_ERROR_NOT_FOUND;
    read_attributes(&made, info);
    if (shared && shared->sh_size > RESERVED_SHARED)
        made.static_shared = shared->sh_size - RESERVED_SHARED;
    made.allowed_shared = USUAL_SHARED - made.static_shared;
    made.name = strdup(name);
    *function = module->functions = memcpy(malloc(sizeof made), &made, sizeof made);
    return CUDA_SUCCESS;
}

// Each variable has 16 bytes, at an address that depends only on its name.
CUresult cuModuleGetGlobal(CUdeviceptr* address, size_t* nbytes, CUmodule module, const char* name) {
    if (module->context != current) return CUDA_ERROR_INVALID_CONTEXT;
    *address = (1ull << 43) + 256 * name[0];
    *nbytes = 16;
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
    switch (attribute) {
        case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: *value = function->max_threads; break;
        case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: *value = function->static_shared; break;
        case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
            *value = function->allowed_shared;
            break;
        default: *value = 0;
    }
    return function->module->context == current ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    if (function->module->context != current) return CUDA_ERROR_INVALID_CONTEXT;
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || value < 0 ||
        value > MAX_SHARED - function->static_shared)
        return CUDA_ERROR_INVALID_VALUE;
    function->allowed_shared = value;
    return CUDA_SUCCESS;
}

// On one multiprocessor. None fit if the kernel has not been allowed that much shared memory.
static unsigned resident_blocks(CUfunction function, unsigned threads, size_t shared) {
    const unsigned by_memory =
        (MAX_SHARED + RESERVED_SHARED) / (function->static_shared + shared + RESERVED_SHARED);
    if (shared > (size_t)function->allowed_shared) return 0;
    return by_memory < 2048 / threads ? by_memory : 2048 / threads;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, CUfunction function, int threads,
                                                     size_t shared) {
    *blocks = resident_blocks(function, threads, shared);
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

static CUresult check_shape(const CUlaunchConfig* c, CUfunction function, const unsigned* cluster,
                            int is_cooperative) {
    const unsigned grid[] = {c->gridDimX, c->gridDimY, c->gridDimZ};
    const unsigned block[] = {c->blockDimX, c->blockDimY, c->blockDimZ};
    const unsigned max_grid[] = {INT32_MAX, 65535, 65535}, max_block[] = {1024, 1024, 64};
    const unsigned threads = block[0] * block[1] * block[2], *required = function->required_block;
    for (int axis = 0; axis < 3; ++axis) {
        if (!grid[axis] || grid[axis] > max_grid[axis] || !block[axis] ||
            block[axis] > max_block[axis] || (required[axis] && block[axis] != required[axis]))
            return CUDA_ERROR_INVALID_VALUE;
        if (cluster[0] && (!cluster[axis] || grid[axis] % cluster[axis]))
            return CUDA_ERROR_INVALID_CLUSTER_SIZE;
    }
    if (cluster[0] * cluster[1] * cluster[2] > MAX_CLUSTER) return CUDA_ERROR_INVALID_CLUSTER_SIZE;
    if (threads > function->max_threads) return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
    if (c->sharedMemBytes > (unsigned)function->allowed_shared) return CUDA_ERROR_INVALID_VALUE;
    const unsigned each = resident_blocks(function, threads, c->sharedMemBytes);
    const double blocks = (double)grid[0] * grid[1] * grid[2];
    if (is_cooperative && blocks > (cluster[0] ? CLUSTERED_BLOCKS : MULTIPROCESSORS * each))
        return CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;
    return CUDA_SUCCESS;
}

static CUresult pack(unsigned char* packed, CUfunction function, void** pointers, void** extra) {
    if (!extra) {
        for (unsigned p = 0; pointers && p < function->count; ++p)
            memcpy(packed + function->offsets[p], pointers[p], function->sizes[p]);
        return pointers || !function->count ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    }
    if (pointers || extra[0] != CU_LAUNCH_PARAM_BUFFER_POINTER ||
        extra[2] != CU_LAUNCH_PARAM_BUFFER_SIZE || extra[4] != CU_LAUNCH_PARAM_END ||
        *(size_t*)extra[3] != function->packed_nbytes)
        return CUDA_ERROR_INVALID_VALUE;
    memcpy(packed, extra[1], function->packed_nbytes);
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* c, CUfunction function, void** pointers,
                          void** extra) {
    unsigned cluster[3] = {0}, cooperative = 0, pdl = 0;
    unsigned char packed[MAX_PACKED];
    char hex[2 * MAX_PACKED + 1];
    if (function->module->context != current) return CUDA_ERROR_INVALID_HANDLE;
    for (const CUlaunchAttribute* a = c->attrs; a < c->attrs + c->numAttrs; ++a)
        switch (a->id) {
            case CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION: memcpy(cluster, &a->value, 12); break;
            case CU_LAUNCH_ATTRIBUTE_COOPERATIVE: cooperative = a->value.cooperative; break;
            case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION:
                pdl = a->value.programmaticStreamSerializationAllowed;
                break;
            default: return CUDA_ERROR_INVALID_VALUE;
        }
    memset(packed, 0, function->packed_nbytes);
    const CUresult status =
        check_shape(c, function, cluster, cooperative) ?: pack(packed, function, pointers, extra);
    if (status) return status;
    hex[0] = 0;
    for (unsigned at = 0; at < function->packed_nbytes; ++at)
        sprintf(hex + 2 * at, "%02x", packed[at]);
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
