# Calling an op: its arguments go to the C runtime, which selects a variant and launches it.

cdef enum:
    USUAL_REGISTERS = 2048  # a call that needs more goes to Python, which has them on the heap
    MAX_NAMED = 64
    DL_INT = 0
    DL_UINT = 1
    DL_BOOL = 6
    DL_UINT8 = 0x10801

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
            writes_floats |= call.registers[array.dtype].integer & 0xFF not in (DL_INT, DL_UINT, DL_BOOL)
    return is_wanted and writes_floats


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
    cdef Reader reader = None if arguments.stream_reader == NULL else <Reader>arguments.stream_reader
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


cdef class Dispatcher(Callable):
    """The compiled half of a callable op, which supplies `_call_checked`.

    Slots hold the inputs, then the outputs, then the workspace. A call's `values` hold the inputs,
    then `out`, `workspace` and `stream`, then what may be given by name.
    """

    cdef Number numbers[MAX_SLOTS]
    cdef uint64_t written  # a bit for each slot that the op writes
    cdef tuple keywords, defaults, returned, codes
    cdef Py_ssize_t inputs, outputs
    cdef dict selectors  # by DLPack device
    cdef Selector last_selector
    cdef uint64_t last_place
    cdef public object _otherwise
    cdef public bint _warns_of_gradients, _is_recording

    def __cinit__(self):
        self.keywords, self.codes, self.selectors = (), (), {}
        self._warns_of_gradients = True
        self.enter_at(call_op)

    def _prepare(self, inputs, outputs, returned, named):
        """`inputs`: (name, number, default). `returned`: the inputs to return, if any.

        `named` has the codes for `read_named`, by name.
        """
        if len(inputs) + outputs >= MAX_SLOTS:
            raise ValueError(f"an op may have {MAX_SLOTS - 1} arguments")
        for index, (_, number, _) in enumerate(inputs):
            self.numbers[index] = Number(number[0], number[1], number[2], number[3])
        names = [*[entry[0] for entry in inputs], "out", "workspace", "stream", *named]
        self.keywords = tuple(map(sys.intern, names[: len(inputs) + 3 + MAX_NAMED]))
        self.codes = tuple(named.values())[:MAX_NAMED]
        self.defaults = tuple([entry[2] for entry in inputs])
        self.inputs, self.outputs, self.returned = len(inputs), outputs, returned
        for slot in (*returned, *range(len(inputs), len(inputs) + outputs)):
            self.written |= <uint64_t>1 << <int>slot

    def _use_at(self, place, Selector selector not None):
        """Calls whose arrays are at `place`, as `_call_checked` was told it, go to `selector`."""
        if selector.driver is not None:
            self.selectors[place], self.last_selector = selector, None

    cdef inline bint read(self, Arguments* arguments, PyObject** values, list holders) except -1:
        cdef Py_ssize_t index, inputs = self.inputs
        arguments.call.given = arguments.tensors = arguments.place = 0
        arguments.stream_reader = NULL
        for index in range(inputs):
            value = self.defaults[index] if values[index] == NULL else <object>values[index]
            if self.numbers[index].conversion != POINTER:
                if not add_scalar(arguments, index, &self.numbers[index], value):
                    return False
            elif value is not None and not add_array(arguments, index, value, holders):
                return False
        for index in range(len(self.codes)):
            if not read_named(values[inputs + 3 + index], self.codes[index], &arguments.named[index]):
                return False
        out, workspace = given(values[inputs]), given(values[inputs + 1])
        if out is None:
            pass
        elif self.outputs == 1:
            if not add_array(arguments, inputs, out, holders):
                return False
        elif type(out) is not tuple or len(<tuple>out) != self.outputs:
            return False
        else:
            for index in range(self.outputs):
                if not add_array(arguments, inputs + index, (<tuple>out)[index], holders):
                    return False
        return workspace is None or add_array(arguments, inputs + self.outputs, workspace, holders)

    cdef inline Selector selector_at(self, uint64_t place):
        if self.last_selector is None or place != self.last_place:
            self.last_selector, self.last_place = self.selectors.get(place), place
        return self.last_selector

    cdef inline bint bind(self, Selector selector, Arguments* arguments, kr_value* registers) noexcept:
        cdef const kr_op* op = selector.selector.op
        cdef const kr_scalar* scalars = <const kr_scalar*>first_item(op.scalars)
        cdef Py_ssize_t index
        kr_begin(&arguments.call, &selector.selector, registers)
        for index in range(op.scalars.count):
            registers[scalars[index].bits] = arguments.bits[scalars[index].slot]
            registers[scalars[index].real].real = arguments.reals[scalars[index].slot]
        for index in range(len(self.codes)):
            registers[(<const int64_t*>first_item(op.named))[index]].integer = arguments.named[index]
        return kr_bind(&arguments.call) == NULL

    cdef inline bint count(self, Selector selector, const kr_call* call, bint is_passed_on) except -1:
        """False if Python has yet to say how such a call is recorded."""
        if not self._is_recording:
            return True
        counter = selector.counters.get((kind_of_call(call), is_passed_on))
        if counter is not None:
            counter()
        return counter is not None

    cdef inline bint may_launch(
        self, Selector selector, const Arguments* arguments, PyObject** values
    ) except -1:
        """Whether the chosen variant can run with no warning, and no allocation on another stream."""
        cdef const kr_call* call = &arguments.call
        cdef Py_ssize_t workspace_slot = self.inputs + self.outputs
        cdef bint allocates = self.outputs and given(values[self.inputs]) is None
        if call.given >> workspace_slot & 1:
            if not is_enough_workspace(call, &call.tensors[workspace_slot]):
                return False
        elif call.workspace_nbytes:
            allocates = True
        return not (
            (allocates and given(values[self.inputs + 2]) is not None)
            or (kr_doubts(call) and hash_of_doubts(call) not in selector.cleared)
            or (arguments.tensors and self._warns_of_gradients and drops_gradients(arguments))
        )

    cdef inline object launch(self, Selector selector, Arguments* arguments, PyObject** values):
        cdef const kr_call* call = &arguments.call
        cdef Py_ssize_t slot, workspace_slot = self.inputs + self.outputs
        cdef uint64_t written = arguments.tensors & self.written
        cdef Reader reader = None
        cdef void* handle
        out, stream = given(values[self.inputs]), given(values[self.inputs + 2])
        if arguments.stream_reader != NULL:
            reader = <Reader>arguments.stream_reader
        handle = selector.driver.stream_for(reader, stream)
        for slot in range(workspace_slot if written else 0):
            if written >> slot & 1:
                (<Reader>arguments.tensor_reader).torch.mark_written(<object>arguments.arrays[slot])
        if self.outputs and out is None:
            out = new_outputs(selector, arguments, self.outputs)
        if call.workspace_nbytes and not call.given >> workspace_slot & 1:
            workspace = new_workspace(selector, arguments, workspace_slot)
        selector.run(call, handle)
        if stream is not None:
            selector.driver.hold(arrays_in(arguments, call.given), <uintptr_t>handle)
        if self.outputs:
            return out
        changed = [<object>values[<Py_ssize_t>index] for index in self.returned]
        return changed[0] if len(changed) == 1 else tuple(changed)


cdef object call_op(object called, PyObject** args, size_t flagged_count, PyObject* names):
    cdef Dispatcher self = <Dispatcher>called
    cdef Py_ssize_t index, count = PyVectorcall_NARGS(flagged_count), inputs = self.inputs
    cdef PyObject* values[MAX_SLOTS + 3 + MAX_NAMED]
    cdef kr_value registers[USUAL_REGISTERS]
    cdef Arguments arguments
    cdef kr_call* call = &arguments.call
    cdef kr_selection selection = KR_NOT_LOADED
    cdef Selector selector = None
    cdef bint is_passed_on, is_plain

    place, otherwise, holders = None, self._otherwise, []
    if count <= inputs:
        for index in range(len(self.keywords)):
            values[index] = args[index] if index < count else NULL
        if sort_named(args + count, names, self.keywords, values):
            if self.read(&arguments, values, holders):
                selector = self.selector_at(arguments.place)
                place = arguments.place
    if selector is not None and selector.register_count <= USUAL_REGISTERS:
        if self.bind(selector, &arguments, registers):
            selection = kr_select(call)
    if selection == KR_CHOSEN:
        is_passed_on = otherwise is not None and kr_row_at(call, call.row).is_slower_than_baseline
        if not is_passed_on and self.may_launch(selector, &arguments, values):
            if self.count(selector, call, False):
                return self.launch(selector, &arguments, values)
    else:
        is_passed_on = otherwise is not None and selection == KR_NONE
        is_passed_on = is_passed_on and (selector.is_complete or kr_find_statics(call) >= 0)
    if is_passed_on:  # in C only if the arguments are just those that `otherwise` takes
        is_plain = values[inputs + 1] == NULL and values[inputs + 2] == NULL
        is_plain &= values[inputs] == NULL or <object>values[inputs] is not None
        if is_plain and self.count(selector, call, True):
            return PyObject_Vectorcall(otherwise, args, count, names)
    return PyObject_Vectorcall(functools.partial(self._call_checked, place), args, count, names)
