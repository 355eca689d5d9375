# Calling an op: its arguments make a key, under which Python has cached the steps to run.

cdef enum:
    MAX_AXES = 8
    KEY_WORDS_PER_ARRAY = 4 + 2 * MAX_AXES
    ALIGNMENT_CAP = 256
    RECENT_ROUTES = 32

MAX_AXIS_COUNT = MAX_AXES
KEYED_ALIGNMENT = ALIGNMENT_CAP


cdef class Route:
    """The cached steps for one key, with a function to allocate each output and the workspace.

    `workspace` is None if the call needs none, or brings its own. Without `steps`, the call goes to
    the op's `otherwise`. `count` is called for each call while calls are recorded.
    """

    cdef Steps steps
    cdef tuple allocators
    cdef object workspace, count
    cdef bint writes_floats

    def __init__(
        self, Steps steps, tuple allocators not None=(), workspace=None, writes_floats=False,
        count=None,
    ):
        self.steps, self.allocators, self.workspace = steps, allocators, workspace
        self.writes_floats, self.count = writes_floats, count


cdef struct Call:
    uint64_t slots[MAX_SLOTS]
    uint64_t spans[MAX_SLOTS]  # the bytes from each array's first element to the end of its last
    uint64_t key[MAX_SLOTS * KEY_WORDS_PER_ARRAY + 2]
    Py_ssize_t key_words
    PyObject* stream_reader  # of the first framework array; `readers` keeps it alive
    PyObject* arrays[MAX_SLOTS]
    uint64_t given  # a bit for each slot that has one of `arrays`
    uint64_t tensors  # the same, for those of torch
    PyObject* tensor_reader


cdef inline tuple arrays_in(const Call* call, uint64_t slots):
    cdef list found = []
    cdef Py_ssize_t slot = 0
    while slots:
        if slots & 1:
            found.append(<object>call.arrays[slot])
        slots, slot = slots >> 1, slot + 1
    return tuple(found)


cdef inline bint wants_gradients(const Call* call) except -1:
    cdef uint64_t slots = call.tensors
    cdef Py_ssize_t slot = 0
    if not slots or not (<Reader>call.tensor_reader).is_grad_enabled():
        return False
    while slots:
        if slots & 1 and (<object>call.arrays[slot]).requires_grad:
            return True
        slots, slot = slots >> 1, slot + 1
    return False


cdef inline bint add_to_key(Call* call, Py_ssize_t slot, object array) except -1:
    cdef DLTensor tensor
    cdef Reader reader = reader_of(array)
    cdef uint64_t* words = call.key + call.key_words
    cdef uint64_t low_bits, count = 1, reach = 1
    cdef int axis
    if array is None:  # an absent array; for any other, Python stores no route
        call.slots[slot] = call.spans[slot] = words[0] = 0
        call.key_words += 1
        return True
    holder = read_array(reader, array, &tensor)
    if holder is None or tensor.ndim > MAX_AXES:
        return False
    call.slots[slot] = tensor.data
    low_bits = tensor.data | ALIGNMENT_CAP
    words[0] = <uintptr_t><PyObject*>reader
    words[1] = <uint64_t>tensor.device_type << 32 | <uint32_t>tensor.device_id
    words[2] = <uint64_t>tensor.dtype << 32 | <uint32_t>tensor.ndim
    words[3] = low_bits & -low_bits if tensor.data else 0
    for axis in range(tensor.ndim):
        words[4 + 2 * axis] = tensor.shape[axis]
        words[5 + 2 * axis] = -1 if tensor.strides == NULL else tensor.strides[axis]
        count *= tensor.shape[axis]
        reach += (tensor.shape[axis] - 1) * words[5 + 2 * axis]
    if count == 0 or tensor.strides == NULL:
        reach = count
    call.spans[slot] = reach * ((tensor.dtype >> 8 & 0xFF) * (tensor.dtype >> 16) >> 3)
    call.key_words += 4 + 2 * tensor.ndim
    if call.stream_reader == NULL and not reader.own:
        call.stream_reader = <PyObject*>reader
    call.arrays[slot] = <PyObject*>array
    call.given |= <uint64_t>1 << slot
    if reader.mark_written is not None:
        call.tensors |= <uint64_t>1 << slot
        call.tensor_reader = <PyObject*>reader
    return True


cdef inline uint64_t overlaps_of(const Call* call, Py_ssize_t count, uint64_t written) noexcept:
    """A hash of how far apart each pair of overlapping arrays starts, where one is `written`."""
    cdef uint64_t mixed = 0, apart
    cdef Py_ssize_t one, other
    for one in range(count):
        if not written >> one & 1:
            continue
        for other in range(count):
            apart = call.slots[other] - call.slots[one]
            if other == one or not call.spans[one] or not call.spans[other]:
                continue
            if apart < call.spans[one] or -apart < call.spans[other]:
                mixed = (mixed ^ <uint64_t>(1 + one * MAX_SLOTS + other)) * GOLDEN
                mixed = (mixed ^ mixed >> 32 ^ apart) * GOLDEN
    return mixed


cdef inline uint64_t address_of(object array) except? 0:
    cdef DLTensor tensor
    if read_array(reader_of(array), array, &tensor) is None:
        raise TypeError(f"cannot read a new {type(array).__name__}")
    return tensor.data


cdef class Dispatcher(Callable):
    """The compiled half of a callable op, which supplies `_call_checked` and fills `_routes`.

    Slots hold the inputs, then the outputs, then the workspace.
    """

    cdef Number numbers[MAX_SLOTS]
    cdef bint keyed[MAX_SLOTS]
    cdef uint64_t key_version  # rises to make all older routes miss
    cdef uint64_t written  # a bit for each slot that the op writes
    cdef tuple keywords, defaults, returned
    cdef Py_ssize_t inputs, outputs
    cdef list recent  # (key, route) by a cheap hash: a hit builds no bytes object for `_routes`
    cdef readonly dict _routes
    cdef readonly object _otherwise
    cdef public bint _warns_of_gradients

    def __cinit__(self):
        self.keywords, self.recent, self._routes = (), [None] * RECENT_ROUTES, {}
        self._warns_of_gradients = True
        self.enter_at(call_op)

    def _prepare(self, inputs, outputs, returned):
        """`inputs`: (name, number, default). `returned`: the inputs to return, if any."""
        if len(inputs) + outputs >= MAX_SLOTS:
            raise ValueError(f"an op may have {MAX_SLOTS - 1} arguments")
        for index, (_, number, _) in enumerate(inputs):
            self.numbers[index] = Number(number[0], number[1], number[2], number[3])
        names = [*[entry[0] for entry in inputs], "out", "workspace", "stream"]
        self.keywords = tuple(map(sys.intern, names))
        self.defaults = tuple([entry[2] for entry in inputs])
        self.inputs, self.outputs, self.returned = len(inputs), outputs, returned
        for slot in (*returned, *range(len(inputs), len(inputs) + outputs)):
            self.written |= <uint64_t>1 << <int>slot

    def _key_on_input(self, size_t index):
        """Make the value of a scalar part of the key."""
        if index >= MAX_SLOTS:
            raise IndexError(index)
        self.keyed[index] = True
        self.key_version += 1

    def _set_otherwise(self, function):
        if (function is None) != (self._otherwise is None):
            self.key_version += 1
        self._otherwise = function

    cdef inline bint read(self, Call* call, PyObject** values, out, workspace) except -1:
        cdef Py_ssize_t index
        call.key[0] = (out is not None) | (workspace is not None) << 1
        call.key[0] |= self.key_version << 2
        call.key_words, call.stream_reader, call.given, call.tensors = 1, NULL, 0, 0
        for index in range(self.inputs):
            value = self.defaults[index] if values[index] == NULL else <object>values[index]
            if self.numbers[index].conversion == POINTER:
                if not add_to_key(call, index, value):
                    return False
                continue
            call.slots[index] = call.spans[index] = 0
            if not pack_number(&self.numbers[index], value, <char*>&call.slots[index]):
                return False
            if self.keyed[index]:
                call.key[call.key_words] = call.slots[index]
                call.key_words += 1
        if out is not None:
            if self.outputs == 1:
                if not add_to_key(call, self.inputs, out):
                    return False
            elif type(out) is not tuple or len(<tuple>out) != self.outputs:
                return False
            else:
                for index in range(self.outputs):
                    if not add_to_key(call, self.inputs + index, (<tuple>out)[index]):
                        return False
        index = self.inputs if out is None else self.inputs + self.outputs
        call.key[call.key_words] = overlaps_of(call, index, self.written)
        call.key_words += 1
        return workspace is None or add_to_key(call, self.inputs + self.outputs, workspace)

    cdef inline object find(self, const Call* call):
        """The route for `call`, or else its key."""
        cdef size_t nbytes = 8 * call.key_words
        cdef uint64_t mixed = 0
        cdef Py_ssize_t index
        for index in range(call.key_words):
            mixed = (mixed ^ call.key[index]) * GOLDEN
        index = (mixed >> 32) % RECENT_ROUTES
        if self.recent[index] is not None:
            key, route = <tuple>self.recent[index]
            if <size_t>len(<bytes>key) == nbytes and not memcmp(<char*><bytes>key, call.key, nbytes):
                return route
        key = PyBytes_FromStringAndSize(<char*>call.key, nbytes)
        route = self._routes.get(key)
        if route is None:
            return key
        self.recent[index] = key, route
        return route


cdef object call_op(object called, PyObject** args, size_t flagged_count, PyObject* names):
    cdef Dispatcher self = <Dispatcher>called
    cdef Py_ssize_t index, count = PyVectorcall_NARGS(flagged_count), inputs = self.inputs
    cdef PyObject* values[MAX_SLOTS + 3]
    cdef Call call
    cdef Route route
    cdef bint is_routed
    cdef void* handle

    found = out = workspace = stream = None
    if count <= inputs:
        for index in range(inputs + 3):
            values[index] = args[index] if index < count else NULL
        if sort_named(args + count, names, self.keywords, values):
            out, workspace = given(values[inputs]), given(values[inputs + 1])
            stream = given(values[inputs + 2])
            if self.read(&call, values, out, workspace):
                found = self.find(&call)
    if type(found) is not Route:
        return PyObject_Vectorcall(functools.partial(self._call_checked, found), args, count, names)
    route = <Route>found
    otherwise = self._otherwise
    if route.steps is None:  # the arguments must be just those that `otherwise` takes
        is_routed = values[inputs + 1] == NULL and values[inputs + 2] == NULL
        is_routed &= out is not None or values[inputs] == NULL
    else:
        is_routed = stream is None or not (route.allocators or route.workspace is not None)
        if route.writes_floats and self._warns_of_gradients and wants_gradients(&call):
            is_routed = False
    if not is_routed:
        return PyObject_Vectorcall(functools.partial(self._call_checked, None), args, count, names)
    if route.count is not None:
        route.count()
    if route.steps is None:
        return PyObject_Vectorcall(otherwise, args, count, names)
    if call.tensors & self.written:
        (<Reader>call.tensor_reader).mark_written(arrays_in(&call, call.tensors & self.written))
    if route.allocators:
        made = [allocator() for allocator in route.allocators]
        for index in range(self.outputs):
            call.slots[inputs + index] = address_of(made[index])
        out = made[0] if self.outputs == 1 else tuple(made)
    if route.workspace is not None:
        workspace = route.workspace()
        call.slots[inputs + self.outputs] = address_of(workspace)
    stream_reader = None if call.stream_reader == NULL else <Reader>call.stream_reader
    handle = route.steps.driver.stream_for(stream_reader, stream)
    route.steps.execute(call.slots, handle)
    if stream is not None:
        route.steps.driver.hold(arrays_in(&call, call.given), <uintptr_t>handle)
    if self.outputs:
        return out
    changed = [<object>values[<Py_ssize_t>slot] for slot in self.returned]
    return changed[0] if len(changed) == 1 else tuple(changed)
