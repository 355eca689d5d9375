# The outputs and the workspace of a call of an op.

cdef enum:
    DL_UINT8 = 0x10801


cdef inline bint is_enough_workspace(const kr_call* call, const DLTensor* tensor) noexcept:
    cdef int64_t nbytes = kr_itemsize(tensor.dtype)
    cdef int axis
    for axis in range(tensor.ndim):
        nbytes *= tensor.shape[axis]
    return call.workspace_nbytes == 0 or (
        nbytes >= call.workspace_nbytes
        and tensor.data != 0
        and tensor.data & (call.workspace_alignment - 1) == 0
        and is_contiguous(tensor)
    )


cdef inline object first_like(Arguments* arguments, const DLTensor* wanted):
    """A plain torch input with just this contiguous layout, or None: `empty_like` is quickest."""
    cdef const DLTensor* tensor
    cdef uint64_t slots = arguments.tensors
    cdef Py_ssize_t slot = 0
    cdef size_t nbytes = wanted.ndim * sizeof(int64_t)
    if not slots or arguments.stream_reader != arguments.tensor_reader or not is_contiguous(wanted):
        return None
    while not slots >> slot & 1:
        slot += 1
    tensor, array = &arguments.call.tensors[slot], <object>arguments.arrays[slot]
    if (
        type(array) is (<Reader>arguments.tensor_reader).torch.plain_type
        and tensor.dtype == wanted.dtype
        and tensor.ndim == wanted.ndim
        and tensor.strides != NULL
        and not memcmp(tensor.shape, wanted.shape, nbytes)
        and not memcmp(tensor.strides, wanted.strides, nbytes)
    ):
        return array
    return None


cdef object new_array(Selector selector, Arguments* arguments, Py_ssize_t slot, DLTensor* wanted):
    """From the framework that gives the call its stream. Its address goes in `slot`."""
    cdef Reader reader = given(arguments.stream_reader)
    cdef DLTensor made
    like = first_like(arguments, wanted)
    if like is not None:
        array = reader.torch.empty_like(like)
    else:
        shape, strides = tuple_of(wanted.shape, wanted.ndim), tuple_of(wanted.strides, wanted.ndim)
        array = selector.allocator(reader, wanted.dtype)(shape, strides)
    if describe_array(reader_of(array), array, &made) is None:
        raise TypeError(f"cannot read a new {type(array).__name__}")
    arguments.call.tensors[slot].data = made.data
    return array


cdef inline object new_outputs(Selector selector, Arguments* arguments, Py_ssize_t count):
    cdef const kr_call* call = &arguments.call
    cdef const kr_array* array
    cdef int64_t shape[MAX_OUTPUT_RANK]
    cdef int64_t strides[MAX_OUTPUT_RANK]
    cdef DLTensor wanted
    cdef Py_ssize_t index
    cdef list made = None if count == 1 else []
    wanted.shape, wanted.strides = shape, strides
    for index in range(call.selector.op.arrays.count):
        array = array_at(call, index)
        if array.role == KR_OUT:
            wanted.ndim = kr_output_layout(call, array, shape, strides)
            wanted.dtype = <uint32_t>call.registers[array.dtype].integer
            output = new_array(selector, arguments, array.slot, &wanted)
            if count == 1:
                return output
            made.append(output)
    return tuple(made)


cdef inline object new_workspace(Selector selector, Arguments* arguments, Py_ssize_t slot):
    cdef int64_t stride = 1
    cdef DLTensor wanted
    wanted.ndim, wanted.dtype = 1, DL_UINT8
    wanted.shape, wanted.strides = &arguments.call.workspace_nbytes, &stride
    return new_array(selector, arguments, slot, &wanted)
