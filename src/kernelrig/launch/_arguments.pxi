# Reading the arguments of a call of an op, for the C runtime.

cdef enum:
    MAX_NAMED = 64
    DL_INT = 0
    DL_UINT = 1
    DL_BOOL = 6

cdef struct Arguments:
    kr_call call
    kr_value bits[MAX_SLOTS]  # of each scalar
    double reals[MAX_SLOTS]
    int64_t named[MAX_NAMED]
    PyObject* arrays[MAX_SLOTS]  # for each slot that the call has `given`
    uint64_t tensors  # a bit for each slot that has one of torch's
    uint64_t place  # the DLPack device of all the arrays, or 0 if there are none
    PyObject* stream_reader  # of the first framework array; `readers` keeps it alive
    PyObject* tensor_reader


cdef inline tuple arrays_in(const Arguments* arguments, uint64_t slots):
    cdef list found = []
    cdef Py_ssize_t slot = 0
    while slots:
        if slots & 1:
            found.append(<object>arguments.arrays[slot])
        slots, slot = slots >> 1, slot + 1
    return tuple(found)


cdef inline bint add_array(Arguments* arguments, Py_ssize_t slot, array, list holders) except -1:
    cdef Reader reader = reader_of(array)
    cdef DLTensor* tensor = &arguments.call.tensors[slot]
    cdef uint64_t place
    holder = read_array(reader, array, tensor)
    if holder is None:
        return False
    if holder is not array:
        holders.append(holder)
    place = <uint64_t>tensor.device_type << 32 | <uint32_t>tensor.device_id
    if arguments.call.given and place != arguments.place:
        return False
    arguments.place, arguments.arrays[slot] = place, <PyObject*>array
    arguments.call.given |= <uint64_t>1 << slot
    if arguments.stream_reader == NULL and not reader.own:
        arguments.stream_reader = <PyObject*>reader
    if reader.torch is not None:
        arguments.tensors |= <uint64_t>1 << slot
        arguments.tensor_reader = <PyObject*>reader
    return True


cdef inline bint add_scalar(
    Arguments* arguments, Py_ssize_t slot, const Number* number, value
) except -1:
    cdef kr_value* bits = &arguments.bits[slot]
    cdef float single
    bits.integer = 0
    if not pack_number(number, value, <char*>bits):
        return False
    if number.conversion == INTEGER:
        bits.integer = value
        arguments.reals[slot] = bits.integer
    elif number.conversion == FLOAT32:
        memcpy(&single, bits, 4)
        arguments.reals[slot] = single
    else:
        arguments.reals[slot] = bits.real
    return True


cdef inline bint read_named(PyObject* value, dict codes, int64_t* code) except -1:
    """A static that is one of `codes`; or, if that is None, a whole number from 0 up."""
    cdef int overflow = 0
    code[0] = KR_UNDEFINED
    if value == NULL:
        return True
    if codes is None:
        if type(<object>value) is int:
            code[0] = PyLong_AsLongLongAndOverflow(<object>value, &overflow)
        return code[0] >= 0
    kind = type(<object>value)
    if kind is str or kind is int or kind is bool or kind is float:
        code[0] = codes.get(<object>value, KR_UNDEFINED)
    return code[0] != KR_UNDEFINED


cdef inline bint drops_gradients(const Arguments* arguments) except -1:
    """Whether autograd would have tracked a call that writes floats."""
    cdef const kr_call* call = &arguments.call
    cdef const kr_array* array
    cdef Torch torch = (<Reader>arguments.tensor_reader).torch
    cdef bint is_wanted = False, writes_floats = False
    cdef Py_ssize_t index
    if not torch.is_grad_enabled():
        return False
    for index in range(call.selector.op.arrays.count):
        array = array_at(call, index)
        if arguments.tensors >> array.slot & 1:
            is_wanted |= torch.requires_grad(<object>arguments.arrays[array.slot])
        if array.role != KR_IN:
            code = call.registers[array.dtype].integer & 0xFF
            writes_floats |= code not in (DL_INT, DL_UINT, DL_BOOL)
    return is_wanted and writes_floats
