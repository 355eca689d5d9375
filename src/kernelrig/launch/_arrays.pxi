# Reading an argument: an array's DLTensor, or a number's bytes.

cdef struct DLPackExchangeAPI:
    uint32_t major
    uint32_t minor
    void* previous
    void* managed_tensor_functions[3]
    int (*fill_tensor)(void* array, DLTensor* out) noexcept
    int (*current_stream)(int32_t device_type, int32_t device_id, void** out) noexcept

cdef enum:
    DL_COMPLEX = 5

# No view starts this far into its storage, and drivers rarely give an address below it.
cdef uint64_t LEAST_SURE_ADDRESS = 1ULL << 40


@cython.final
cdef class Reader:
    """How to read the arrays of one Python type.

    `own` arrays carry a DLTensor. Those of a `framework` have DLPack's C `exchange` table, or else
    give a capsule. Python reads any other.
    """

    cdef bint own
    cdef DLPackExchangeAPI* api
    cdef object framework, stream_of
    cdef Torch torch  # None for any other framework

    def __init__(self, *, own=False, framework=None, exchange=None, Torch torch=None):
        cdef DLPackExchangeAPI* api
        self.own, self.framework, self.torch = own, framework, torch
        self.stream_of = None if framework is None else framework.current_stream
        if PyCapsule_IsValid(exchange, "dlpack_exchange_api"):
            api = <DLPackExchangeAPI*>PyCapsule_GetPointer(exchange, "dlpack_exchange_api")
            if api.major == 1 and api.fill_tensor != NULL:
                self.api = api


cdef dict readers = {}
cdef object make_reader = None
cdef object last_type = None
cdef Reader last_reader = None


def choose_readers_with(function):
    """`function(type) -> Reader` is asked once for each type."""
    global make_reader, last_type
    make_reader, last_type = function, None
    readers.clear()


cdef inline Reader reader_of(object array):
    global last_type, last_reader
    kind = type(array)
    if kind is not last_type:
        reader = readers.get(kind)
        if reader is None:
            reader = readers[kind] = make_reader(kind)
        last_type, last_reader = kind, reader
    return last_reader


cdef inline object describe_array(Reader reader, object array, DLTensor* tensor):
    """Fill `tensor`. Returns what keeps its shape and strides alive, or None to decline."""
    cdef uintptr_t address
    if reader.api != NULL:
        if reader.api.fill_tensor(<void*>array, tensor) != 0:
            PyErr_Clear()
            return None
        holder = array
    elif reader.own:
        address = array._dl_tensor_address
        if address == 0:
            return None
        tensor[0] = (<DLTensor*>address)[0]
        holder = array
    elif reader.stream_of is not None:
        try:
            holder = array.__dlpack__(stream=-1)
        except Exception:
            return None
        tensor[0] = (<DLTensor*>PyCapsule_GetPointer(holder, "dltensor"))[0]
    else:
        return None
    tensor.data += tensor.byte_offset
    return holder


cdef inline object read_array(Reader reader, object array, DLTensor* tensor):
    """`describe_array`, for a caller's array, whose memory may not hold what DLPack says."""
    holder = describe_array(reader, array, tensor)
    if holder is None or reader.torch is None:
        return holder
    if tensor.dtype & 0xFF == DL_COMPLEX or reader.torch.is_negated(array):
        return None  # DLPack shows a lazily conjugated or negated view as a plain tensor
    if 0 < tensor.data < LEAST_SURE_ADDRESS:
        if tensor.data == array.storage_offset() * array.element_size():  # its storage is null
            return None
    return holder


cdef inline bint is_contiguous(const DLTensor* tensor) noexcept:
    cdef int64_t step = 1
    cdef int axis
    if tensor.strides != NULL:
        for axis in range(tensor.ndim - 1, -1, -1):
            if tensor.shape[axis] != 1 and tensor.strides[axis] != step:
                return False
            step *= tensor.shape[axis]
    return True


cpdef enum Conversion:
    POINTER
    INTEGER
    FLOAT32
    FLOAT64
    OTHER

cdef struct Number:
    Conversion conversion
    int nbytes
    int64_t low
    int64_t high


cdef inline bint pack_number(const Number* number, object value, char* target) except -1:
    """Write a plain `int` or `float` that fits. False for anything else."""
    cdef int overflow = 0
    cdef int64_t integer = 0
    cdef double real
    cdef float single
    if type(value) is int:
        integer = PyLong_AsLongLongAndOverflow(value, &overflow)
        if overflow:
            return False
        if number.conversion == INTEGER:
            if not number.low <= integer <= number.high:
                return False
            memcpy(target, &integer, number.nbytes)  # the low bytes: every host is little-endian
            return True
        real = <double>integer
    elif type(value) is float:
        real = value
    else:
        return False
    if number.conversion == FLOAT64:
        memcpy(target, &real, 8)
        return True
    if number.conversion == FLOAT32 and not FLT_MAX < fabs(real) < INFINITY:
        single = <float>real
        memcpy(target, &single, 4)
        return True
    return False
