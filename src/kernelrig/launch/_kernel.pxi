# A checked call of one kernel.

cdef struct Slot:
    Number number
    int offset
    uint64_t alignment_mask
    uint32_t dtypes[4]  # the element types that a pointer accepts, ended by 0
    uint32_t element_bits  # if `dtypes` is empty, any type of this size is accepted; 0: any size


cdef inline bint satisfies(const Slot* slot, const DLTensor* tensor) noexcept:
    cdef int index
    if tensor.data == 0 or tensor.data & slot.alignment_mask or not is_contiguous(tensor):
        return False
    if slot.dtypes[0] == 0:
        return slot.element_bits in (0, (tensor.dtype >> 8 & 0xFF) * (tensor.dtype >> 16))
    for index in range(4):
        if slot.dtypes[index] == tensor.dtype:
            return True
    return False


cdef inline bint read_dims(object value, const int64_t* most, uint32_t* dims) except -1:
    """Read an `int`, or a tuple of up to three, each from 1 to `most`."""
    cdef int overflow = 0
    cdef int64_t size
    cdef Py_ssize_t axis, count = len(<tuple>value) if type(value) is tuple else 1
    if not 1 <= count <= 3:
        return False
    dims[1] = dims[2] = 1
    for axis in range(count):
        item = (<tuple>value)[axis] if type(value) is tuple else value
        if type(item) is not int:
            return False
        size = PyLong_AsLongLongAndOverflow(item, &overflow)
        if not 1 <= size <= most[axis]:
            return False
        dims[axis] = <uint32_t>size
    return True


cdef inline bint read_flag(PyObject* value, bint* flag) noexcept:
    """Read `True`, or `False`, which is also the default."""
    flag[0] = value != NULL and <object>value is True
    return value == NULL or flag[0] or <object>value is False


cdef class Launcher(Callable):
    """The compiled half of `Kernel`, which supplies `_launch_checked` and `_value_bytes`."""

    cdef Driver driver
    cdef Function function
    cdef Slot* slots
    cdef Py_ssize_t count
    cdef size_t nbytes
    cdef int64_t max_grid[3]
    cdef int64_t max_block[3]
    cdef int64_t max_cluster[3]
    cdef uint64_t max_threads, max_axis_threads
    cdef public int64_t _allowed_shared_nbytes
    cdef public bint _warns_of_grid_sync  # at its next launch that is not cooperative
    cdef readonly dict _max_cooperative_blocks  # by (threads, shared bytes, blocks of a cluster)

    def __cinit__(self):
        self.enter_at(call_kernel)

    def __dealloc__(self):
        PyMem_Free(self.slots)
        PyMem_Free(self.function.offsets)

    def _prepare(self, Driver driver, slots, size_t nbytes, info):
        cdef Py_ssize_t index
        cdef Slot* slot
        self.slots = <Slot*>allocate(len(slots), sizeof(Slot))
        for index, (number, offset, alignment, dtypes, element_nbytes) in enumerate(slots):
            slot = &self.slots[index]
            slot.number = Number(number[0], number[1], number[2], number[3])
            slot.offset, slot.alignment_mask = offset, alignment - 1
            slot.dtypes = [*dtypes, 0, 0, 0, 0][:4]
            slot.element_bits = 8 * element_nbytes
        self.driver, self.count, self.nbytes = driver, len(slots), nbytes
        self.max_grid, self.max_block = info.max_grid, info.max_block
        for index in range(3):
            self.max_cluster[index] = info.max_cluster if info.max_cluster > 1 else 0
        self.max_axis_threads = info.max_axis_threads

    def _set_offsets(self, offsets):
        self.function.offsets = <int64_t*>allocate(len(offsets), sizeof(int64_t))
        self.function.parameter_count = len(offsets)
        for index, offset in enumerate(offsets):
            self.function.offsets[index] = offset

    def _set_function(self, function, max_threads):
        self.function.handle, self.max_threads = pointer(function), max_threads
        self._max_cooperative_blocks = {}

    cdef inline bint read_geometry(
        self, grid, block, PyObject* shared, cluster, kr_geometry* dims
    ) except -1:
        cdef int axis, overflow = 0
        cdef int64_t nbytes = 0
        if shared != NULL:
            if type(<object>shared) is not int:
                return False
            nbytes = PyLong_AsLongLongAndOverflow(<object>shared, &overflow)
        if not (
            0 <= nbytes <= self._allowed_shared_nbytes
            and read_dims(grid, self.max_grid, dims.grid)
            and read_dims(block, self.max_block, dims.block)
            and <uint64_t>dims.block[0] * dims.block[1] * dims.block[2] <= self.max_threads
        ):
            return False
        dims.shared_nbytes, dims.cluster[0] = <uint32_t>nbytes, 0
        if cluster is not None and not (
            read_dims(cluster, self.max_cluster, dims.cluster)
            and dims.cluster[0] * dims.cluster[1] * dims.cluster[2] <= self.max_cluster[0]
        ):
            return False
        for axis in range(3):
            if <uint64_t>dims.grid[axis] * dims.block[axis] > self.max_axis_threads:
                return False
            if dims.cluster[0] and dims.grid[axis] % dims.cluster[axis]:
                return False
        return True

    cdef inline bint read_attributes(
        self, PyObject* cooperative, PyObject* pdl, kr_geometry* dims
    ) except -1:
        if not (read_flag(cooperative, &dims.is_cooperative) and read_flag(pdl, &dims.is_pdl)):
            return False
        if dims.is_pdl and not self.driver.has_pdl:
            return False
        return self.is_known_to_fit(dims) if dims.is_cooperative else not self._warns_of_grid_sync

    cdef bint is_known_to_fit(self, const kr_geometry* dims) except -1:
        """Whether a cooperative grid is within an occupancy limit that Python has looked up."""
        threads = dims.block[0] * dims.block[1] * dims.block[2]
        cluster = dims.cluster[0] and dims.cluster[0] * dims.cluster[1] * dims.cluster[2]
        shape = threads, dims.shared_nbytes, cluster
        cdef double most = self._max_cooperative_blocks.get(shape, 0)
        return <double>dims.grid[0] * dims.grid[1] * dims.grid[2] <= most


cdef tuple LAUNCH_OPTIONS = tuple(
    map(sys.intern, ("grid", "block", "shared", "cluster", "stream", "cooperative", "pdl"))
)


cdef object call_kernel(object called, PyObject** args, size_t flagged_count, PyObject* names):
    cdef Launcher self = <Launcher>called
    cdef Py_ssize_t index, count = PyVectorcall_NARGS(flagged_count)
    cdef PyObject* options[7]
    cdef char packed[USUAL_PACKED]
    cdef kr_geometry dims
    cdef DLTensor tensor
    cdef Reader reader, stream_reader = None
    cdef Driver driver = self.driver
    cdef const Slot* slot
    cdef void* stream
    cdef PyThreadState* thread
    cdef int64_t previous
    cdef int status

    memset(options, 0, sizeof(options))
    if (
        driver is None
        or count != self.count
        or self.nbytes > USUAL_PACKED
        or not sort_named(args + count, names, LAUNCH_OPTIONS, options)
        or not self.read_geometry(
            given(options[0]), given(options[1]), options[2], given(options[3]), &dims
        )
        or not self.read_attributes(options[5], options[6], &dims)
    ):
        return PyObject_Vectorcall(self._launch_checked, args, count, names)
    memset(packed, 0, self.nbytes)
    for index in range(count):
        slot, value = &self.slots[index], <object>args[index]
        if slot.number.conversion != POINTER:
            if not pack_number(&slot.number, value, packed + slot.offset):
                data = <bytes?>self._value_bytes(index, value)
                memcpy(packed + slot.offset, PyBytes_AS_STRING(data), slot.number.nbytes)
            continue
        reader = reader_of(value)
        holder = read_array(reader, value, &tensor)
        if (
            holder is None
            or tensor.device_type != driver.device_type
            or tensor.device_id != driver.device_id
            or not satisfies(slot, &tensor)
        ):
            return PyObject_Vectorcall(self._launch_checked, args, count, names)
        memcpy(packed + slot.offset, &tensor.data, 8)
        if stream_reader is None and not reader.own:
            stream_reader = reader
    stream = driver.stream_for(stream_reader, given(options[4]))
    thread = release_gil()
    previous = kr_enter(&driver.calls)
    status = launch(&driver.calls, &self.function, &dims, packed, self.nbytes, stream)
    kr_leave(&driver.calls, previous)
    acquire_gil(thread)
    if status:
        driver.fail(status)
    if given(options[4]) is not None:
        arrays = [
            <object>args[index] for index in range(count)
            if self.slots[index].number.conversion == POINTER
        ]
        driver.hold(arrays, <uintptr_t>stream)
