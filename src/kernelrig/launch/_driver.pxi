# A CUDA or HIP device, as the C runtime calls it.

from kernelrig.errors import DeviceError

cdef extern from "Python.h":
    ctypedef struct PyThreadState
    ctypedef struct PyInterpreterState
    PyInterpreterState* PyInterpreterState_Get()
    PyThreadState* PyInterpreterState_ThreadHead(PyInterpreterState* interpreter)
    PyThreadState* PyThreadState_Next(PyThreadState* thread)
    PyThreadState* PyEval_SaveThread()
    void PyEval_RestoreThread(PyThreadState* thread)

cdef struct Function:
    void* handle
    int64_t* offsets  # of its parameters, in the packed arguments
    int64_t parameter_count

ctypedef int (*ReplaceAddress)(void* tensor_map, uint64_t address) noexcept nogil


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


cdef inline int launch(
    const kr_driver* calls, const Function* function, const kr_geometry* dims, char* packed,
    size_t nbytes, void* stream
) noexcept nogil:
    cdef kr_arguments arguments
    arguments.packed, arguments.nbytes = packed, nbytes
    arguments.offsets, arguments.count = function.offsets, function.parameter_count
    return kr_launch(calls, function.handle, dims, arguments, stream)


@cython.final
cdef class Driver:
    """One device's entry points. `local.stream` is its current stream for our own arrays.

    `hold(arrays, stream)` must follow each launch whose caller named the stream.
    """

    cdef kr_driver calls
    cdef ReplaceAddress replace_address
    cdef int32_t device_type, device_id
    cdef bint has_pdl
    cdef object fail, local, stream_handle, hold

    def __init__(self, points, dlpack_device, has_pdl, local, stream_handle, hold):
        set_pointer(self.calls.launch, points.launch)
        set_pointer(self.calls.launch_ex, points.launch_ex)
        set_pointer(self.calls.launch_cooperative, points.launch_cooperative)
        set_pointer(self.calls.extra_end, points.extra_end)
        set_pointer(self.calls.fill8, points.fill[0])
        set_pointer(self.calls.fill16, points.fill[1])
        set_pointer(self.calls.fill32, points.fill[2])
        set_pointer(self.calls.copy, points.copy)
        set_pointer(self.calls.encode_tensor_map, points.encode_tensor_map)
        set_pointer(self.calls.resident_blocks, points.resident_blocks)
        set_pointer(self.calls.resident_clusters, points.resident_clusters)
        if points.context_is_ordinal:
            set_pointer(self.calls.get_device, points.get_context)
            set_pointer(self.calls.set_device, points.set_context)
        else:
            set_pointer(self.calls.get_context, points.get_context)
            set_pointer(self.calls.set_context, points.set_context)
        self.calls.context = points.context
        self.replace_address = <ReplaceAddress>pointer(points.replace_address)
        self.device_type, self.device_id = dlpack_device
        self.has_pdl, self.hold = has_pdl, hold
        self.fail, self.local, self.stream_handle = points.fail, local, stream_handle

    cdef inline int check(self, int status, const char* failure) except -1:
        if status == KR_HOST_FAILED:
            raise DeviceError(failure.decode("utf-8", "replace"))
        if status:
            self.fail(status)
        return 0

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
