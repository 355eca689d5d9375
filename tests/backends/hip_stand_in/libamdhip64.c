// A stand-in for the HIP runtime: two devices whose memory is the host's, and which run no kernel.
// It refuses malformed calls, and records each call as a Python literal.
#define _GNU_SOURCE
#include <elf.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK, INVALID_VALUE, OUT_OF_MEMORY, INVALID_DEVICE = 101, INVALID_IMAGE = 200,
       INVALID_HANDLE = 400, NOT_FOUND = 500, COOPERATIVE_LAUNCH_TOO_LARGE = 720,
       ILLEGAL_STATE = 401, CAPTURE_UNSUPPORTED = 900, CAPTURE_INVALIDATED = 901 };

enum { MODE_RELAXED = 2 };

typedef struct { int device; const char* image; void* variables[256]; } Module;
typedef struct { int device, shared; char* name; } Function;
typedef struct { size_t nodes; } Graph;
typedef struct { float ms; unsigned flags; } Event;

static __thread int current, last_error;
static __thread Graph* capturing;
static __thread void* capturing_stream;
static __thread int mode_of_capture, mode_of_thread;
static void* invalid_streams[64];  // as in ROCm up to 7.2, a failed capture never ends
static int invalid_count;
static char failing[64], *records;
static int failure;
static size_t records_size;
static FILE* recorder;
static float clock_ms;
static int parameter_nbytes[16];  // ended by 0

// The tests' side.

const char* stand_in_take_records(void) {
    if (!recorder) return "";
    fclose(recorder);
    recorder = NULL;
    return records;
}

void stand_in_fail_once(const char* call, int status) {
    snprintf(failing, sizeof failing, "%s", call);
    failure = status;
}

// A runtime reads the size of each parameter from the code object; the stand-in is told them.
void stand_in_set_parameter_nbytes(const int* nbytes, int count) {
    memset(parameter_nbytes, 0, sizeof parameter_nbytes);
    memcpy(parameter_nbytes, nbytes, count * sizeof *nbytes);
}

static int refuse(int status) { return last_error = status; }

static int record(const char* call, const char* fields, ...) {
    if (strcmp(call, failing) == 0) {
        failing[0] = 0;
        return refuse(failure);
    }
    if (!recorder) {
        free(records);
        recorder = open_memstream(&records, &records_size);
    }
    va_list values;
    va_start(values, fields);
    fprintf(recorder, "{'call': '%s', 'device': %d, ", call, current);
    vfprintf(recorder, fields, values);
    fputs("}\n", recorder);
    va_end(values);
    return OK;
}

#define RECORD(...) do { if (record(__func__, __VA_ARGS__)) return last_error; } while (0)

static int is_invalid(void* stream) {
    for (int i = 0; i < invalid_count; ++i)
        if (invalid_streams[i] == stream) return 1;
    return 0;
}

#define USE(stream) do { if (is_invalid(stream)) return refuse(CAPTURE_INVALIDATED); } while (0)

// For a call that a capture does not allow.
static int invalidate_capture(void) {
    if (!is_invalid(capturing_stream)) invalid_streams[invalid_count++] = capturing_stream;
    return refuse(CAPTURE_UNSUPPORTED);
}

// True if work on `stream` goes into a graph instead of running.
static int captured(void* stream) {
    return capturing && stream == capturing_stream && ++capturing->nodes;
}

// Devices.

int hipRuntimeGetVersion(int* version) { *version = 60342134; return OK; }
int hipGetDeviceCount(int* count) { *count = 2; return OK; }
int hipGetDevice(int* device) { *device = current; return OK; }

int hipDeviceSynchronize(void) {
    if (capturing) return invalidate_capture();
    RECORD("");
    return OK;
}

int hipDeviceGetAttribute(int* value, int attribute, int device) {
    if (attribute != 10017) return refuse(INVALID_VALUE);  // hipDeviceAttributeWallClockRate
    *value = 25000;
    return OK;
}

const char* hipGetErrorString(int status) {
    return status == OUT_OF_MEMORY ? "out of memory" : "fault";
}

int hipGetLastError(void) {
    int status = last_error;
    last_error = OK;
    return status;
}

int hipSetDevice(int device) {
    if (device != 0 && device != 1) return refuse(INVALID_DEVICE);
    current = device;
    return OK;
}

// The offsets are those of hipDeviceProp_t in hip_runtime_api.h.
int hipGetDevicePropertiesR0600(char* properties, int device) {
#define PUT(offset, type, ...) \
    memcpy(properties + offset, (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}))
    memset(properties, 0, 1472);
    strcpy(properties, device ? "Stand-in RDNA" : "Stand-in CDNA");
    PUT(288, size_t, 4ull << 30, 65536);  // totalGlobalMem, sharedMemPerBlock
    PUT(308, int, device ? 32 : 64);      // warpSize
    PUT(320, int, 1024, 1024, 1024, 1024, INT32_MAX, 65535, 65535);  // threads, block, grid
    PUT(388, int, device ? 48 : 304);     // multiProcessorCount
    PUT(584, int, 0xc1 + device, 0, 0);   // pciBusID, pciDeviceID, pciDomainID
    PUT(616, int, 4 << 20);               // l2CacheSize
    PUT(624, int, 2048);                  // maxThreadsPerMultiProcessor
    PUT(688, int, device == 0);           // cooperativeLaunch
    strcpy(properties + 1160, device ? "gfx1100" : "gfx942:sramecc+:xnack-");
    return OK;
}

// Memory.

static int allocate(const char* call, void** address, size_t size) {
    *address = NULL;
    int status = record(call, "'nbytes': %zu", size);
    return status ? status : posix_memalign(address, 256, size) ? refuse(OUT_OF_MEMORY) : OK;
}

int hipMalloc(void** address, size_t size) { return allocate(__func__, address, size); }

int hipHostMalloc(void** address, size_t size, unsigned flags) {
    return allocate(__func__, address, size);
}

int hipFree(void* address) {
    if (capturing && mode_of_capture != MODE_RELAXED && mode_of_thread != MODE_RELAXED)
        return invalidate_capture();
    RECORD("'address': %zu", address);
    free(address);
    return OK;
}

int hipHostFree(void* address) { RECORD("'address': %zu", address); free(address); return OK; }

int hipMemcpyHtoD(void* target, void* source, size_t size) {
    memcpy(target, source, size);
    return OK;
}

int hipMemcpyDtoH(void* target, void* source, size_t size) {
    memcpy(target, source, size);
    return OK;
}

int hipMemcpyDtoDAsync(void* target, void* source, size_t size, void* stream) {
    USE(stream);
    RECORD("'target': %zu, 'source': %zu, 'nbytes': %zu, 'stream': %zu",
           target, source, size, stream);
    if (!captured(stream)) memmove(target, source, size);
    return OK;
}

#define MEMSET(name, type, bits)                                                      \
    int name(type* target, type value, size_t count, void* stream) {                  \
        USE(stream);                                                                  \
        RECORD("'target': %zu, 'value': %u, 'count': %zu, 'stream': %zu", target,     \
               (bits)value, count, stream);                                           \
        if (!captured(stream)) while (count--) *target++ = value;                     \
        return OK;                                                                    \
    }
MEMSET(hipMemsetD8Async, unsigned char, uint8_t)
MEMSET(hipMemsetD16Async, unsigned short, uint16_t)
MEMSET(hipMemsetD32Async, int, uint32_t)

// Modules.

// The symbol `name` of a code object, its index, and its bytes if the file holds them.
static const Elf64_Sym* find(const char* image, const char* name, size_t* index,
                             const char** data) {
    const Elf64_Ehdr* header = (const void*)image;
    const Elf64_Shdr* sections = (const void*)(image + header->e_shoff);
    for (const Elf64_Shdr* table = sections; table < sections + header->e_shnum; ++table) {
        if (table->sh_type != SHT_DYNSYM) continue;
        const Elf64_Sym* symbols = (const void*)(image + table->sh_offset);
        for (*index = 0; *index < table->sh_size / sizeof *symbols && *index < 256; ++*index) {
            const Elf64_Sym* symbol = symbols + *index;
            if (strcmp(image + sections[table->sh_link].sh_offset + symbol->st_name, name)) continue;
            const Elf64_Shdr* home = sections + symbol->st_shndx;
            *data = home->sh_type == SHT_NOBITS
                        ? NULL : image + home->sh_offset + (symbol->st_value - home->sh_addr);
            return symbol;
        }
    }
    return NULL;
}

int hipModuleLoadData(Module** module, const Elf64_Ehdr* image) {
    if (memcmp(image, ELFMAG, SELFMAG) || image->e_machine != EM_AMDGPU || image->e_type != ET_DYN)
        return refuse(INVALID_IMAGE);
    RECORD("'processor': %u", image->e_flags & 0xff);
    *module = calloc(1, sizeof(Module));
    **module = (Module){current, (const char*)image};
    return OK;
}

int hipModuleUnload(Module* module) { RECORD(""); free(module); return OK; }

int hipModuleGetFunction(Function** function, Module* module, const char* name) {
    char descriptor[1024];
    const char* data;
    size_t index;
    snprintf(descriptor, sizeof descriptor, "%s.kd", name);
    if (!find(module->image, descriptor, &index, &data)) return refuse(NOT_FOUND);
    *function = malloc(sizeof(Function));
    **function = (Function){module->device, *(const int*)data, strdup(name)};
    return OK;
}

int hipFuncGetAttribute(int* value, int attribute, Function* function) {
    switch (attribute) {
        case 0: *value = 1024; return OK;              // the most threads of a block
        case 1: *value = function->shared; return OK;  // static shared bytes
        case 3: *value = 12; return OK;                // private bytes
        case 4: *value = 40; return OK;                // registers
        default: return refuse(INVALID_VALUE);
    }
}

int hipModuleGetGlobal(void** address, size_t* size, Module* module, const char* name) {
    const char* data;
    size_t index;
    const Elf64_Sym* symbol = find(module->image, name, &index, &data);
    if (!symbol) return refuse(NOT_FOUND);
    if (!module->variables[index]) {
        module->variables[index] = calloc(1, symbol->st_size);
        if (data) memcpy(module->variables[index], data, symbol->st_size);
    }
    *address = module->variables[index];
    *size = symbol->st_size;
    return OK;
}

int hipModuleLaunchKernel(Function* function, unsigned gx, unsigned gy, unsigned gz, unsigned bx,
                          unsigned by, unsigned bz, unsigned shared, void* stream,
                          void** parameters, void** extra) {
    USE(stream);
    if (function->device != current) return refuse(INVALID_HANDLE);
    if (parameters || !gx || !gy || !gz) return refuse(INVALID_VALUE);
    if (((uint64_t)gx * bx | (uint64_t)gy * by | (uint64_t)gz * bz) >> 32)
        return refuse(INVALID_VALUE);
    if (extra && (extra[0] != (void*)1 || extra[2] != (void*)2 || extra[4] != (void*)3))
        return refuse(INVALID_VALUE);
    size_t size = extra ? *(size_t*)extra[3] : 0;
    char hex[2 * size + 1];
    hex[0] = 0;
    for (size_t i = 0; i < size; ++i) sprintf(hex + 2 * i, "%02x", ((unsigned char*)extra[1])[i]);
    RECORD("'kernel': '%s', 'grid': (%u, %u, %u), 'block': (%u, %u, %u), 'shared': %u, "
           "'stream': %zu, 'end': %zu, 'packed': '%s'",
           function->name, gx, gy, gz, bx, by, bz, shared, stream, extra ? extra[4] : NULL, hex);
    captured(stream);
    return OK;
}

// A compute unit holds 2,048 threads and 64 KiB of shared memory.
int hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, Function* function, int threads,
                                                       size_t shared) {
    shared += function->shared;
    *blocks = 2048 / threads;
    if (*blocks * shared > 65536) *blocks = 65536 / shared;
    return OK;
}

int hipModuleLaunchCooperativeKernel(Function* function, unsigned gx, unsigned gy, unsigned gz,
                                     unsigned bx, unsigned by, unsigned bz, unsigned shared,
                                     void* stream, unsigned char** parameters) {
    int blocks;
    USE(stream);
    if (function->device != current) return refuse(INVALID_HANDLE);
    if (current != 0 || !gx || !gy || !gz) return refuse(INVALID_VALUE);
    hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, function, bx * by * bz, shared);
    if ((uint64_t)gx * gy * gz > 304 * blocks) return refuse(COOPERATIVE_LAUNCH_TOO_LARGE);
    char hex[1024] = "", *end = hex;
    for (int p = 0; parameter_nbytes[p]; ++p)
        for (int i = 0; i < parameter_nbytes[p]; ++i) end += sprintf(end, "%02x", parameters[p][i]);
    RECORD("'kernel': '%s', 'grid': (%u, %u, %u), 'block': (%u, %u, %u), 'shared': %u, "
           "'stream': %zu, 'arguments': '%s'",
           function->name, gx, gy, gz, bx, by, bz, shared, stream, hex);
    captured(stream);
    return OK;
}

// Streams, events and graphs. The clock moves half a millisecond with each event.

int hipStreamCreateWithFlags(void** stream, unsigned flags) {
    RECORD("'flags': %u", flags);
    *stream = malloc(1);
    return OK;
}

int hipStreamSynchronize(void* stream) {
    USE(stream);
    if (capturing && stream == capturing_stream) return invalidate_capture();
    RECORD("'stream': %zu", stream);
    return OK;
}

int hipStreamWaitEvent(void* stream, Event* event, unsigned flags) {
    RECORD("'stream': %zu", stream);
    return OK;
}

int hipEventCreateWithFlags(Event** event, unsigned flags) {
    *event = calloc(1, sizeof(Event));
    (*event)->flags = flags;
    return OK;
}

int hipEventDestroy(Event* event) { free(event); return OK; }

int hipEventRecord(Event* event, void* stream) {
    USE(stream);
    RECORD("'stream': %zu, 'flags': %u", stream, event->flags);
    event->ms = clock_ms += 0.5f;
    return OK;
}

int hipEventQuery(Event* event) { RECORD(""); return OK; }

int hipEventElapsedTime(float* ms, Event* start, Event* stop) {
    *ms = stop->ms - start->ms;
    return OK;
}

int hipThreadExchangeStreamCaptureMode(int* mode) {
    const int previous = mode_of_thread;
    mode_of_thread = *mode, *mode = previous;
    return OK;
}

int hipStreamBeginCapture(void* stream, int mode) {
    if (!stream || capturing || is_invalid(stream)) return refuse(ILLEGAL_STATE);
    RECORD("'stream': %zu, 'mode': %d", stream, mode);
    capturing = calloc(1, sizeof(Graph));
    capturing_stream = stream, mode_of_capture = mode;
    return OK;
}

int hipStreamIsCapturing(void* stream, int* status) {
    *status = is_invalid(stream) ? 2 : capturing && stream == capturing_stream;
    return OK;
}

int hipStreamEndCapture(void* stream, Graph** result) {
    Graph* graph = capturing;
    if (!graph && is_invalid(stream)) abort();  // the real one frees the graph a second time
    if (!graph || stream != capturing_stream) return refuse(ILLEGAL_STATE);
    *result = capturing = NULL;
    USE(stream);
    if (record(__func__, "'stream': %zu", stream)) {
        invalid_streams[invalid_count++] = stream;
        return last_error;
    }
    *result = graph;
    return OK;
}

// With `nodes`, the count is also an input: how many of them to write.
int hipGraphGetNodes(Graph* graph, void** nodes, size_t* count) {
    if (nodes) return refuse(INVALID_VALUE);
    *count = graph->nodes;
    return OK;
}

int hipGraphInstantiateWithFlags(Graph** executable, Graph* graph, unsigned long long flags) {
    *executable = memcpy(malloc(sizeof *graph), graph, sizeof *graph);
    return OK;
}

int hipGraphLaunch(Graph* graph, void* stream) {
    USE(stream);
    RECORD("'nodes': %zu, 'stream': %zu", graph->nodes, stream);
    return OK;
}

int hipGraphDestroy(Graph* graph) { free(graph); return OK; }
int hipGraphExecDestroy(Graph* graph) { RECORD(""); free(graph); return OK; }
