# Calling CUDA or HIP, whose functions here have the same C types.

cdef extern from "Python.h":
    ctypedef struct PyThreadState
    ctypedef struct PyInterpreterState
    PyInterpreterState* PyInterpreterState_Get()
    PyThreadState* PyInterpreterState_ThreadHead(PyInterpreterState* interpreter)
    PyThreadState* PyThreadState_Next(PyThreadState* thread)
    PyThreadState* PyEval_SaveThread()
    void PyEval_RestoreThread(PyThreadState* thread)

cdef struct Dims:
    uint32_t grid[3]
    uint32_t block[3]
    uint32_t shared
    uint32_t cluster[3]  # zeros: none
    bint cooperative
    bint pdl

cdef struct Function:
    void* handle
    int* offsets  # of its parameters, in the packed arguments
    Py_ssize_t parameter_count

cdef struct LaunchAttribute:  # CUlaunchAttribute
    int32_t id
    int32_t padding
    uint32_t value[16]

cdef struct LaunchConfig:  # CUlaunchConfig
    uint32_t grid[3]
    uint32_t block[3]
    uint32_t shared
    void* stream
    LaunchAttribute* attributes
    uint32_t count

cdef enum:
    COOPERATIVE = 2
    CLUSTER_DIMENSION = 4
    PROGRAMMATIC_STREAM_SERIALIZATION = 6
    OUT_OF_MEMORY = 2  # a driver's status
    EXTRA_BUFFER = 1
    EXTRA_SIZE = 2
    UNCHANGED = -1

ctypedef int (*Launch)(
    void*, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t, void*, void**,
    void**
) noexcept nogil
ctypedef int (*LaunchEx)(LaunchConfig*, void*, void**, void**) noexcept nogil
ctypedef int (*LaunchCooperative)(
    void*, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t, void*, void**
) noexcept nogil
ctypedef int (*Fill8)(uint64_t, uint8_t, size_t, void*) noexcept nogil
ctypedef int (*Fill16)(uint64_t, uint16_t, size_t, void*) noexcept nogil
ctypedef int (*Fill32)(uint64_t, uint32_t, size_t, void*) noexcept nogil
ctypedef int (*Copy)(uint64_t, uint64_t, size_t, void*) noexcept nogil
ctypedef int (*ReplaceAddress)(void*, uint64_t) noexcept nogil
ctypedef int (*GetContext)(void*) noexcept nogil
ctypedef int (*SetPointer)(void*) noexcept nogil
ctypedef int (*SetOrdinal)(int) noexcept nogil

cdef struct Calls:
    Launch launch
    LaunchEx launch_ex
    LaunchCooperative launch_cooperative
    void* extra_end
    Fill8 fill8
    Fill16 fill16
    Fill32 fill32
    Copy copy
    ReplaceAddress replace_address
    GetContext get_context
    void* set_context
    int64_t context
    bint context_is_ordinal


cdef inline void* pointer(object address) except? NULL:
    return <void*><uintptr_t>address


cdef inline void set_context(const Calls* calls, int64_t context) noexcept nogil:
    if calls.context_is_ordinal:
        (<SetOrdinal>calls.set_context)(<int>context)
    else:
        (<SetPointer>calls.set_context)(<void*>context)


cdef inline int64_t enter(const Calls* calls) noexcept nogil:
    """Make the device current in this thread. Returns what `leave` must put back."""
    cdef int64_t previous = 0  # an ordinal fills its low half
    calls.get_context(&previous)
    if previous == calls.context:
        return UNCHANGED
    set_context(calls, calls.context)
    return previous if previous or calls.context_is_ordinal else UNCHANGED


cdef inline void leave(const Calls* calls, int64_t previous) noexcept nogil:
    if previous != UNCHANGED:
        set_context(calls, previous)


cdef inline PyThreadState* release_gil() noexcept:
    """Release the GIL if there are other threads: a launch blocks while the device's queue is full.

    With one thread it is kept, as releasing it adds 3% to a launch.
    """
    if PyThreadState_Next(PyInterpreterState_ThreadHead(PyInterpreterState_Get())) == NULL:
        return NULL
    return PyEval_SaveThread()


cdef inline void acquire_gil(PyThreadState* thread) noexcept:
    if thread != NULL:
        PyEval_RestoreThread(thread)


cdef inline LaunchAttribute* add_attribute(LaunchConfig* config, int32_t id) noexcept nogil:
    cdef LaunchAttribute* attribute = &config.attributes[config.count]
    config.count += 1
    memset(attribute, 0, sizeof(LaunchAttribute))
    attribute.id = id
    return attribute


cdef int launch_with_attributes(
    const Calls* calls, void* function, const Dims* dims, void** pointers, void** extra,
    void* stream
) noexcept nogil:
    cdef LaunchAttribute attributes[3]
    cdef LaunchConfig config
    memcpy(config.grid, dims.grid, sizeof(dims.grid))
    memcpy(config.block, dims.block, sizeof(dims.block))
    config.shared, config.stream = dims.shared, stream
    config.attributes, config.count = attributes, 0
    if dims.cluster[0]:
        memcpy(add_attribute(&config, CLUSTER_DIMENSION).value, dims.cluster, sizeof(dims.cluster))
    if dims.cooperative:
        add_attribute(&config, COOPERATIVE).value[0] = 1
    if dims.pdl:
        add_attribute(&config, PROGRAMMATIC_STREAM_SERIALIZATION).value[0] = 1
    return calls.launch_ex(&config, function, pointers, extra)


cdef int launch_cooperative(
    const Calls* calls, const Function* function, const Dims* dims, char* packed, void* stream
) noexcept nogil:
    """It needs a pointer to each argument: neither HIP nor a CUDA graph takes them packed."""
    cdef void** arguments = <void**>malloc((function.parameter_count + 1) * sizeof(void*))
    cdef Py_ssize_t index
    cdef int status
    if arguments == NULL:
        return OUT_OF_MEMORY
    for index in range(function.parameter_count):
        arguments[index] = packed + function.offsets[index]
    if calls.launch_ex != NULL:
        status = launch_with_attributes(calls, function.handle, dims, arguments, NULL, stream)
    else:
        status = calls.launch_cooperative(
            function.handle, dims.grid[0], dims.grid[1], dims.grid[2],
            dims.block[0], dims.block[1], dims.block[2], dims.shared, stream, arguments,
        )
    free(arguments)
    return status


cdef inline int launch(
    const Calls* calls, const Function* function, const Dims* dims, char* packed, size_t nbytes,
    void* stream
) noexcept nogil:
    cdef void* extra[5]
    cdef void** arguments = &extra[0] if nbytes else <void**>NULL
    if dims.grid[0] == 0 or dims.grid[1] == 0 or dims.grid[2] == 0:
        return 0
    extra[0], extra[1] = <void*>EXTRA_BUFFER, packed
    extra[2], extra[3], extra[4] = <void*>EXTRA_SIZE, &nbytes, calls.extra_end
    if not (dims.cluster[0] or dims.cooperative or dims.pdl):
        return calls.launch(
            function.handle, dims.grid[0], dims.grid[1], dims.grid[2],
            dims.block[0], dims.block[1], dims.block[2], dims.shared, stream, NULL, arguments,
        )
    if dims.cooperative:
        return launch_cooperative(calls, function, dims, packed, stream)
    return launch_with_attributes(calls, function.handle, dims, NULL, arguments, stream)


@cython.final
cdef class Driver:
    """One device's entry points. `local.stream` is its current stream for our own arrays.

    `hold(arrays, stream)` must follow each launch whose caller named the stream.
    """

    cdef Calls calls
    cdef int32_t device_type, device_id
    cdef bint has_pdl
    cdef object fail, local, stream_handle, hold

    def __init__(self, points, dlpack_device, has_pdl, local, stream_handle, hold):
        self.calls.launch = <Launch>pointer(points.launch)
        self.calls.launch_ex = <LaunchEx>pointer(points.launch_ex)
        self.calls.launch_cooperative = <LaunchCooperative>pointer(points.launch_cooperative)
        self.calls.extra_end = pointer(points.extra_end)
        self.calls.fill8 = <Fill8>pointer(points.fill[0])
        self.calls.fill16 = <Fill16>pointer(points.fill[1])
        self.calls.fill32 = <Fill32>pointer(points.fill[2])
        self.calls.copy = <Copy>pointer(points.copy)
        self.calls.replace_address = <ReplaceAddress>pointer(points.replace_address)
        self.calls.get_context = <GetContext>pointer(points.get_context)
        self.calls.set_context = pointer(points.set_context)
        self.calls.context = points.context
        self.calls.context_is_ordinal = points.context_is_ordinal
        self.device_type, self.device_id = dlpack_device
        self.has_pdl, self.hold = has_pdl, hold
        self.fail, self.local, self.stream_handle = points.fail, local, stream_handle

    cdef inline void* stream_for(self, Reader stream_reader, object given) except? NULL:
        """The stream that was given, or else the current one of that reader's framework."""
        cdef void* stream = NULL
        if given is not None:
            return pointer(self.stream_handle(given))
        if stream_reader is None:
            return pointer(self.local.stream)
        if stream_reader.api == NULL:
            return pointer(stream_reader.stream_of(self.device_id))
        if stream_reader.api.current_stream(self.device_type, self.device_id, &stream) != 0:
            PyErr_Clear()
            return pointer(stream_reader.stream_of(self.device_id))
        return stream
