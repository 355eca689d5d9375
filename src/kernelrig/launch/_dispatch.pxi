# Calling an op: its arguments go to the C runtime, which selects a variant and launches it.

cdef enum:
    USUAL_REGISTERS = 2048  # a call that needs more goes to Python, which has them on the heap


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
        cdef PyObject** named = values + inputs + 3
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
            if not read_named(named[index], self.codes[index], &arguments.named[index]):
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

    cdef inline kr_selection resolve(
        self, Selector selector, Arguments* arguments, kr_value* registers
    ) noexcept:
        cdef const kr_op* op = selector.selector.op
        cdef const kr_scalar* scalars = <const kr_scalar*>first_item(op.scalars)
        cdef const int64_t* named = <const int64_t*>first_item(op.named)
        cdef Py_ssize_t index
        kr_begin(&arguments.call, selector.selector, registers)
        for index in range(op.scalars.count):
            registers[scalars[index].bits] = arguments.bits[scalars[index].slot]
            registers[scalars[index].real].real = arguments.reals[scalars[index].slot]
        for index in range(len(self.codes)):
            registers[named[index]].integer = arguments.named[index]
        return kr_resolve(&arguments.call)

    cdef inline bint count(
        self, Selector selector, const kr_call* call, bint is_passed_on
    ) except -1:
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
        """Whether the chosen variant needs no warning, and no allocation on another stream."""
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
        cdef void* handle
        out, stream = given(values[self.inputs]), given(values[self.inputs + 2])
        handle = selector.driver.stream_for(<Reader>given(arguments.stream_reader), stream)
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
    cdef bint is_read = False, is_passed_on, is_plain

    otherwise, holders = self._otherwise, []
    if count <= inputs:
        for index in range(len(self.keywords)):
            values[index] = args[index] if index < count else NULL
        if sort_named(args + count, names, self.keywords, values):
            is_read = self.read(&arguments, values, holders)
    if is_read:
        selector = self.selector_at(arguments.place)
    if selector is not None and selector.register_count <= USUAL_REGISTERS:
        selection = self.resolve(selector, &arguments, registers)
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
    place = <object>arguments.place if is_read else None
    return PyObject_Vectorcall(functools.partial(self._call_checked, place), args, count, names)
