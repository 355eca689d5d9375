// Keeping a function's work on the caller's stream.
#include "current_call.h"

#define REAL(name) extern "C" decltype(name) __real_##name;
// Defines __wrap_NAME as `function`, with no need to spell out the parameters.
#define WRAP_AS(symbol, name, ...)                                          \
    extern "C" {                                                            \
    static decltype(name)* choose_##symbol() { return __VA_ARGS__; }        \
    decltype(name) __wrap_##symbol __attribute__((ifunc("choose_" #symbol))); \
    }
#define WRAP(name, ...) WRAP_AS(name, name, __VA_ARGS__)
// With --default-stream=per-thread, a source calls NAME_ptsz or NAME_ptds in place of NAME.
#define WRAP_BOTH(name, suffix, ...) WRAP(name, __VA_ARGS__) WRAP_AS(name##suffix, name, __VA_ARGS__)

extern "C" unsigned __cudaPushCallConfiguration(dim3, dim3, size_t, cudaStream_t);  // <<<...>>>
REAL(cudaStreamIsCapturing)

using kernelrig::call, kernelrig::may_allocate, kernelrig::may_wait;

namespace {

constexpr cudaError_t kRefused = cudaErrorStreamCaptureUnsupported;

// ---- The default stream stands for the caller's.

template <class T> T redirected(T argument) { return argument; }

cudaStream_t redirected(cudaStream_t stream) {
    call.has_used_stream = true;
    const bool is_default = !stream || stream == cudaStreamLegacy || stream == cudaStreamPerThread;
    return call.habits && is_default ? call.stream : stream;
}

struct LaunchConfig : cudaLaunchConfig_t {
    operator const cudaLaunchConfig_t*() const { return this; }
};

LaunchConfig redirected(const cudaLaunchConfig_t* given) {
    LaunchConfig config{*given};
    config.stream = redirected(config.stream);
    return config;
}

template <auto Real, class R, class... A> R on_callers_stream(A... arguments) {
    return call.is_refused ? R(kRefused) : Real(redirected(arguments)...);
}

// ---- Waiting and allocating are noted, and refused before they could break a capture.

bool is_refused(const char* verb, const char* name) {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    __real_cudaStreamIsCapturing(call.stream, &status);
    if (status == cudaStreamCaptureStatusNone) return false;
    kernelrig::fail(std::string(verb) + " (" + name + "), so a graph cannot capture it: call it "
                    "outside the capture, or remove that from the function");
    return call.is_refused = true;
}

template <auto May, auto Real, const char* Name, class... A> cudaError_t noted(A... arguments) {
    return May(Name) ? Real(redirected(arguments)...) : kRefused;
}

}  // namespace

bool kernelrig::may_wait(const char* name) {
    if (call.habits) call.habits->waits = name;
    return !call.habits || !is_refused("waits for the device", name);
}

bool kernelrig::may_allocate(const char* name) {
    if (call.habits) call.habits->allocates = name;
    return !call.habits || !is_refused("allocates or frees memory", name);
}

#define REDIRECTS(name) REAL(name) WRAP_BOTH(name, _ptsz, on_callers_stream<__real_##name>)
#define NOTES(may, name)                \
    REAL(name)                          \
    static char name_of_##name[] = #name; \
    WRAP_BOTH(name, _ptsz, noted<may, __real_##name, name_of_##name>)

WRAP_BOTH(cudaStreamIsCapturing, _ptsz, on_callers_stream<__real_cudaStreamIsCapturing>)
REDIRECTS(__cudaPushCallConfiguration)
REDIRECTS(cudaEventRecord)
REDIRECTS(cudaEventRecordWithFlags)
REDIRECTS(cudaGraphLaunch)
REDIRECTS(cudaLaunchCooperativeKernel)
REDIRECTS(cudaLaunchHostFunc)
REDIRECTS(cudaLaunchKernel)
REDIRECTS(cudaLaunchKernelExC)
REDIRECTS(cudaMemcpy3DAsync)
REDIRECTS(cudaMemset2DAsync)
REDIRECTS(cudaMemset3DAsync)
REDIRECTS(cudaMemsetAsync)
REDIRECTS(cudaStreamWaitEvent)

NOTES(may_wait, cudaDeviceSynchronize)
NOTES(may_wait, cudaEventQuery)
NOTES(may_wait, cudaEventSynchronize)
NOTES(may_wait, cudaStreamQuery)
NOTES(may_wait, cudaStreamSynchronize)
NOTES(may_allocate, cudaFree)
NOTES(may_allocate, cudaFreeAsync)
NOTES(may_allocate, cudaFreeHost)
NOTES(may_allocate, cudaHostAlloc)
NOTES(may_allocate, cudaMalloc)
NOTES(may_allocate, cudaMalloc3D)
NOTES(may_allocate, cudaMallocAsync)
NOTES(may_allocate, cudaMallocFromPoolAsync)
NOTES(may_allocate, cudaMallocHost)
NOTES(may_allocate, cudaMallocManaged)
NOTES(may_allocate, cudaMallocPitch)

// ---- Fills and copies that take no stream become the ones that do.

REAL(cudaMemcpyAsync)
REAL(cudaMemcpy2DAsync)
REAL(cudaMemcpyFromSymbolAsync)
REAL(cudaMemcpyToSymbolAsync)

namespace {

template <auto Async, class... A> cudaError_t fill(A... arguments) {
    return on_callers_stream<Async, cudaError_t>(arguments..., cudaStream_t{});
}

cudaMemoryType memory_type(const void* pointer) {
    cudaPointerAttributes attributes{};
    cudaPointerGetAttributes(&attributes, pointer);
    return attributes.type;
}

// Only a copy within the device never waits. One that is asynchronous may also use pinned memory;
// from pageable memory, such as the stack, a graph would copy again long after that has gone.
template <class... Pointers, class Enqueue>
cudaError_t copy(const char* name, bool is_async, cudaStream_t stream, Enqueue enqueue,
                 Pointers... sides) {
    if (call.is_refused) return kRefused;
    const bool waits = is_async ? (... || (memory_type(sides) == cudaMemoryTypeUnregistered))
                                : (... || (memory_type(sides) != cudaMemoryTypeDevice));
    if (waits && !may_wait(name)) return kRefused;
    stream = redirected(stream);
    const cudaError_t status = enqueue(stream);
    return status || is_async || !waits ? status : __real_cudaStreamSynchronize(stream);
}

// `Stream` is cudaStream_t for the asynchronous form of each, and nothing for the other.
template <class... Stream>
cudaError_t copy_1d(void* to, const void* from, size_t nbytes, cudaMemcpyKind kind, Stream... s) {
    auto enqueue = [&](auto on) { return __real_cudaMemcpyAsync(to, from, nbytes, kind, on); };
    return copy("cudaMemcpy with host memory", sizeof...(s), {s...}, enqueue, to, from);
}

template <class... Stream>
cudaError_t copy_2d(void* to, size_t to_pitch, const void* from, size_t from_pitch, size_t width,
                    size_t height, cudaMemcpyKind kind, Stream... s) {
    auto enqueue = [&](auto on) {
        return __real_cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, width, height, kind, on);
    };
    return copy("cudaMemcpy2D with host memory", sizeof...(s), {s...}, enqueue, to, from);
}

template <class... Stream>
cudaError_t copy_to_symbol(const void* symbol, const void* from, size_t nbytes, size_t offset,
                           cudaMemcpyKind kind, Stream... s) {
    auto enqueue = [&](auto on) {
        return __real_cudaMemcpyToSymbolAsync(symbol, from, nbytes, offset, kind, on);
    };
    return copy("cudaMemcpyToSymbol from host memory", sizeof...(s), {s...}, enqueue, from);
}

template <class... Stream>
cudaError_t copy_from_symbol(void* to, const void* symbol, size_t nbytes, size_t offset,
                             cudaMemcpyKind kind, Stream... s) {
    auto enqueue = [&](auto on) {
        return __real_cudaMemcpyFromSymbolAsync(to, symbol, nbytes, offset, kind, on);
    };
    return copy("cudaMemcpyFromSymbol to host memory", sizeof...(s), {s...}, enqueue, to);
}

}  // namespace

#define COPIES(name, function) \
    WRAP_BOTH(name, _ptds, function<>) WRAP_BOTH(name##Async, _ptsz, function<cudaStream_t>)

WRAP_BOTH(cudaMemset, _ptds, fill<__real_cudaMemsetAsync>)
WRAP_BOTH(cudaMemset2D, _ptds, fill<__real_cudaMemset2DAsync>)
COPIES(cudaMemcpy, copy_1d)
COPIES(cudaMemcpy2D, copy_2d)
COPIES(cudaMemcpyFromSymbol, copy_from_symbol)
COPIES(cudaMemcpyToSymbol, copy_to_symbol)
