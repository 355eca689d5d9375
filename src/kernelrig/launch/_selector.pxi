# An op's table on one device, and the choice for one call that Python has read.

cdef enum:
    MAX_OUTPUT_RANK = 72  # KR_MAX_CALLERS_RANK + KR_MAX_RANK

MAX_AXIS_COUNT = KR_MAX_RANK
FULL_ALIGNMENT = KR_FULL_ALIGNMENT


@cython.final
cdef class Selector:
    """A `kr_selector`, with all that it points to.

    Without a `driver`, calls can be listed but not run. It `is_complete` if statics that it lacks
    can never be added. `allocator_for(framework, DLPack type)` gives a function of a shape and
    strides. An op notes in `cleared` the doubts that it has dealt with, and in `counters` what
    counts each kind of call.
    """

    cdef kr_selector* selector  # mostly caches, whose pages stay untouched until they are used
    cdef kr_device device
    cdef Driver driver
    cdef int64_t register_count
    cdef bint is_complete
    cdef list held
    cdef object allocator_for
    cdef dict allocators
    cdef readonly set cleared
    cdef readonly dict counters

    def __cinit__(
        self, bytes table not None, ranks, info, attributes, Driver driver, allocator_for,
        is_complete,
    ):
        cdef const kr_op* op = <const kr_op*>PyBytes_AS_STRING(table)
        cdef Py_ssize_t row
        self.held, self.allocators, self.cleared, self.counters = [table], {}, set(), {}
        self.driver, self.allocator_for, self.is_complete = driver, allocator_for, is_complete
        self.selector = <kr_selector*>allocate(1, sizeof(kr_selector))
        self.selector.op, self.selector.device = op, &self.device
        self.register_count = op.register_count
        self.selector.loaded = <kr_loaded*>allocate(op.variants.count, sizeof(kr_loaded))
        self.selector.ranks = <int32_t*>allocate(op.rows.count, sizeof(int32_t))
        for row in range(op.rows.count):
            self.selector.ranks[row] = ranks[row]
        if driver is not None:
            self.device.driver = driver.calls
        self.device.facts = [
            info.compute_units, info.warp_size, info.max_threads, info.max_shared_nbytes,
            info.base_alignment,
        ]
        self.device.max_grid, self.device.max_block = info.max_grid, info.max_block
        self.device.max_axis_threads = info.max_axis_threads
        self.device.max_cluster = info.max_cluster
        self.device.has_cooperative = "cooperative" in attributes
        self.device.has_pdl = "pdl" in attributes

    def load(self, int64_t variant, bytes table not None, list functions, list variables, owner):
        """`functions` has (handle, most threads, static shared bytes, required block) by step.

        `variables` has (address, bytes). `owner` keeps all of these alive.
        """
        cdef kr_loaded loaded
        cdef Py_ssize_t index
        loaded.plan = <const kr_plan*>PyBytes_AS_STRING(table)
        if not 0 <= variant < self.selector.op.variants.count:
            raise IndexError(variant)
        cdef size_t steps = loaded.plan.steps.count, symbols = loaded.plan.variables.count
        if (len(functions), len(variables)) != (steps, symbols):
            raise ValueError("these are not the functions and variables of this plan")
        memory = bytearray(steps * sizeof(kr_function) + symbols * sizeof(kr_memory))
        loaded.functions = <kr_function*><char*>memory
        loaded.variables = <kr_memory*>(loaded.functions + len(functions))
        for index, (handle, threads, shared_nbytes, block) in enumerate(functions):
            loaded.functions[index].handle = pointer(handle)
            loaded.functions[index].max_threads = threads
            loaded.functions[index].static_shared_nbytes = shared_nbytes
            loaded.functions[index].required_block = block
        for index, (address, nbytes) in enumerate(variables):
            loaded.variables[index].address, loaded.variables[index].nbytes = address, nbytes
        self.held.append((table, memory, owner))
        if self.selector.loaded[variant].plan == NULL:  # or else another thread may be running it
            self.register_count = max(self.register_count, loaded.plan.register_count)
            self.selector.loaded[variant] = loaded

    def __dealloc__(self):
        if self.selector != NULL:
            PyMem_Free(self.selector.loaded)
            PyMem_Free(self.selector.ranks)
        PyMem_Free(self.selector)

    cdef inline object allocator(self, Reader reader, uint32_t dtype):
        key = <uint64_t><uintptr_t><PyObject*>reader ^ <uint64_t>dtype << 44
        found = self.allocators.get(key)
        if found is None:
            found = self.allocator_for(None if reader is None else reader.framework, dtype)
            self.allocators[key] = found
        return found

    cdef inline int run(self, const kr_call* call, void* stream) except -1:
        cdef const char* failure = NULL
        cdef PyThreadState* thread = release_gil()
        cdef int status = kr_run(call, stream, &failure)
        acquire_gil(thread)
        return self.driver.check(status, failure)


cdef inline const kr_array* array_at(const kr_call* call, Py_ssize_t index) noexcept:
    return <const kr_array*>first_item(call.selector.op.arrays) + index


cdef inline tuple tuple_of(const int64_t* numbers, int count):
    cdef tuple made = PyTuple_New(count)
    cdef object number
    cdef int index
    for index in range(count):
        number = numbers[index]
        Py_INCREF(number)
        PyTuple_SET_ITEM(made, index, number)
    return made


cdef uint64_t hash_of_doubts(const kr_call* call) noexcept:
    """Equal for calls that earn the same warnings."""
    cdef uint64_t mixed = kr_mix(call.overlap, kr_row_at(call, call.row).variant + 1)
    cdef Py_ssize_t index
    for index in range(call.selector.op.arrays.count):
        mixed = kr_mix(mixed, call.registers[array_at(call, index).in_place_of].integer)
    return kr_mix(mixed, call.index_bits << 8 | kr_doubts(call))


cdef tuple kind_of_call(const kr_call* call):
    """The row, and all the values that tell two problems apart."""
    cdef const kr_op* op = call.selector.op
    cdef const kr_list* groups[3]
    cdef Py_ssize_t group, index
    groups[0], groups[1], groups[2] = &op.statics, &op.sizes, &op.others
    return (call.row, *[
        call.registers[(<const int64_t*>first_item(groups[group][0]))[index]].integer
        for group in range(3)
        for index in range(groups[group].count)
    ])


@cython.final
cdef class Selection:
    """What a selector makes of a call.

    `tensors` has (address, DLPack type, shape, strides) by slot. `scalars` has (bits, real) for
    each scalar, and `named` a code or None for each name that a caller may give.
    """

    cdef Selector owner
    cdef kr_call call
    cdef int64_t* axes
    cdef readonly str misfit  # why the arguments are not the op's, or None
    cdef readonly bint needs_loading

    def __cinit__(self, Selector selector not None, dict tensors, list scalars, list named):
        cdef kr_call* call = &self.call
        cdef const kr_op* op = selector.selector.op
        cdef const kr_scalar* scalar = <const kr_scalar*>first_item(op.scalars)
        cdef kr_selection selection
        cdef kr_value* registers
        cdef Py_ssize_t index
        self.owner, call.row = selector, -1
        self.read_tensors(tensors)
        # From here on no Python runs, so no other thread can load a plan with more registers.
        registers = <kr_value*>allocate(selector.register_count, sizeof(kr_value))
        kr_begin(call, selector.selector, registers)
        for index in range(min(op.scalars.count, len(scalars))):
            registers[scalar[index].bits].integer = (<tuple?>scalars[index])[0]
            registers[scalar[index].real].real = (<tuple?>scalars[index])[1]
        for index in range(min(op.named.count, len(named))):
            if named[index] is not None:
                registers[(<const int64_t*>first_item(op.named))[index]].integer = named[index]
        selection = kr_resolve(call)
        self.misfit = call.misfit_reason.decode() if selection == KR_MISFIT else None
        self.needs_loading = selection == KR_NOT_LOADED

    cdef read_tensors(self, dict tensors):
        cdef DLTensor* tensor
        cdef size_t slot
        cdef int axis
        self.axes = <int64_t*>allocate(2 * sum([len(t[2]) for t in tensors.values()]), 8)
        cdef int64_t* room = self.axes
        for slot, (address, dtype, shape, strides) in tensors.items():
            if slot >= MAX_SLOTS:
                raise IndexError(slot)
            self.call.given |= <uint64_t>1 << slot
            tensor = &self.call.tensors[slot]
            tensor.data, tensor.dtype, tensor.ndim = address, dtype, len(shape)
            tensor.shape, tensor.strides = room, room + tensor.ndim
            room += 2 * tensor.ndim
            for axis in range(tensor.ndim):
                tensor.shape[axis], tensor.strides[axis] = shape[axis], strides[axis]

    def __dealloc__(self):
        PyMem_Free(self.axes)
        PyMem_Free(self.call.registers)

    cdef kr_call* bound(self) except NULL:
        if self.misfit is not None or self.needs_loading:
            raise ValueError("this call has not been through selection")
        return &self.call

    cdef kr_call* chosen(self) except NULL:
        if self.bound().row < 0:
            raise ValueError("no variant serves this call")
        return &self.call

    @property
    def row(self):
        """The one that serves the call, or that `needs_loading`; or None."""
        return None if self.call.row < 0 else self.call.row

    @property
    def has_known_statics(self):
        return kr_find_statics(self.bound()) >= 0

    @property
    def kind(self):
        """Its key in the selector's `counters`."""
        return kind_of_call(self.bound())

    @property
    def doubts(self):
        """Its key in the selector's `cleared`, or None if it needs no warning."""
        return hash_of_doubts(&self.call) if kr_doubts(self.chosen()) else None

    @property
    def untried_index_bits(self):
        """31 or 32 if an array needs that wide an index, and none that the variant ran on did."""
        return self.call.index_bits if kr_doubts(self.chosen()) & KR_UNTRIED_SIZE else 0

    @property
    def workspace(self):
        """Its size and alignment."""
        return self.chosen().workspace_nbytes, self.call.workspace_alignment

    def output_layouts(self):
        """(DLPack type, shape, strides) for each output."""
        cdef const kr_call* call = self.bound()
        cdef int64_t shape[MAX_OUTPUT_RANK]
        cdef int64_t strides[MAX_OUTPUT_RANK]
        cdef Py_ssize_t index
        cdef int ndim
        layouts = []
        for index in range(call.selector.op.arrays.count):
            if array_at(call, index).role == KR_OUT:
                ndim = kr_output_layout(call, array_at(call, index), shape, strides)
                dtype = call.registers[array_at(call, index).dtype].integer
                layouts.append((dtype, tuple_of(shape, ndim), tuple_of(strides, ndim)))
        return layouts

    def refusals(self):
        """If there is no `row`: each in its order, its reason, and whether its steps gave that."""
        cdef int64_t row = kr_next_row(self.bound(), -1)
        cdef c_bool is_by_plan = False
        cdef const char* reason
        while row >= 0 and self.call.row < 0:
            reason = kr_refusal(&self.call, row, &is_by_plan)
            if reason != NULL:
                yield row, reason.decode(), is_by_plan
            row = kr_next_row(&self.call, row)

    cdef set_addresses(self, list addresses):
        cdef Py_ssize_t slot
        for slot in range(min(len(addresses), MAX_SLOTS)):
            self.chosen().tensors[slot].data = addresses[slot]

    def run(self, list addresses not None, stream):
        """`addresses` has one for each slot, the workspace's too."""
        if self.owner.driver is None:
            raise ValueError("this device takes its launches from Python")
        self.set_addresses(addresses)
        self.owner.run(self.chosen(), pointer(stream))

    def listed(self, list addresses not None):
        """What `run` would ask of a driver, if the selector has none: see `list_launch`."""
        cdef const char* failure = NULL
        cdef list commands = []
        if self.owner.driver is not None:
            raise ValueError("this device takes its launches from C")
        self.set_addresses(addresses)
        use_listing_driver(&self.owner.device.driver)
        if kr_run(self.chosen(), <PyObject*>commands, &failure):
            raise MemoryError
        return commands
