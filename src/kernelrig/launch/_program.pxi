# Launches, host calls, fills and copies that were checked beforehand, and lack only their addresses.

cpdef enum Action:
    LAUNCH
    FILL
    COPY
    CALL

cpdef enum PatchKind:
    VALUE
    TENSOR_MAP
    STREAM
    COMPUTED

cdef enum:
    OUT_OF_MEMORY = 2  # a driver's status

cdef struct Source:  # slots[slot] + addend; the addend alone if slot < 0
    int slot
    uint64_t addend

cdef struct Patch:
    PatchKind kind
    int offset
    int nbytes
    Source source
    const Expression* formula  # in place of `source`, if the kind is COMPUTED

# Returns null, or why the host function failed.
ctypedef const char* (*HostEntry)(const char* packed, void* stream) noexcept nogil

cdef struct Step:
    Action action
    size_t nbytes  # packed, filled or copied
    Function* function  # points into its Launcher, where the handle changes if the module is rebuilt
    HostEntry entry
    ReplaceAddress replace_address
    kr_geometry dims
    char* packed
    Patch* patches
    Py_ssize_t patch_count
    Source target
    Source source
    uint32_t pattern
    int pattern_nbytes


cdef inline uint64_t value_of(Source source, const uint64_t* slots) noexcept nogil:
    return source.addend + (slots[source.slot] if source.slot >= 0 else 0)


cdef inline int run_patched(
    const kr_driver* calls, const Step* step, const uint64_t* slots, char* packed, void* stream,
    const char** failure
) noexcept nogil:
    cdef char room[KR_TENSOR_MAP_NBYTES + KR_TENSOR_MAP_ALIGNMENT]
    cdef char* tensor_map = room + (-<uintptr_t>room & (KR_TENSOR_MAP_ALIGNMENT - 1))
    cdef const Patch* patch
    cdef uint64_t value
    cdef Py_ssize_t index
    cdef int status
    memcpy(packed, step.packed, step.nbytes)
    for index in range(step.patch_count):
        patch = &step.patches[index]
        if patch.kind == COMPUTED:
            write_computed(patch.formula, slots, packed + patch.offset, patch.nbytes)
            continue
        value = <uintptr_t>stream if patch.kind == STREAM else value_of(patch.source, slots)
        if patch.kind != TENSOR_MAP:
            memcpy(packed + patch.offset, &value, patch.nbytes)
            continue
        memcpy(tensor_map, packed + patch.offset, KR_TENSOR_MAP_NBYTES)
        status = step.replace_address(tensor_map, value)
        if status:
            return status
        memcpy(packed + patch.offset, tensor_map, KR_TENSOR_MAP_NBYTES)
    if step.action == CALL:
        failure[0] = step.entry(packed, stream)
        return 0 if failure[0] == NULL else KR_HOST_FAILED
    return launch(calls, step.function, &step.dims, packed, step.nbytes, stream)


cdef inline int run_step(
    const kr_driver* calls, const Step* step, const uint64_t* slots, void* stream,
    const char** failure
) noexcept nogil:
    cdef char usual[USUAL_PACKED]
    cdef char* packed
    cdef uint64_t value
    cdef int status
    if step.action == LAUNCH and step.patch_count == 0:
        return launch(calls, step.function, &step.dims, step.packed, step.nbytes, stream)
    if step.action == LAUNCH or step.action == CALL:
        if step.nbytes <= USUAL_PACKED:
            return run_patched(calls, step, slots, usual, stream, failure)
        packed = <char*>malloc(step.nbytes)
        if packed == NULL:
            return OUT_OF_MEMORY
        status = run_patched(calls, step, slots, packed, stream, failure)
        free(packed)
        return status
    value = value_of(step.target, slots)
    if step.action == COPY:
        return kr_copy(calls, value, value_of(step.source, slots), step.nbytes, stream)
    return kr_fill(calls, value, step.nbytes, <char*>&step.pattern, step.pattern_nbytes, stream)


@cython.final
cdef class Steps:
    """The compiled form of a `Program`. A source is `(slot, addend)`, or a `Formula` in a patch."""

    cdef Driver driver
    cdef Step* steps
    cdef Py_ssize_t count, capacity
    cdef list held  # what the steps point into

    def __cinit__(self, Driver driver not None, Py_ssize_t capacity):
        self.driver, self.capacity, self.held = driver, capacity, []
        self.steps = <Step*>allocate(capacity, sizeof(Step))

    def __dealloc__(self):
        cdef Py_ssize_t index
        for index in range(self.count):
            PyMem_Free(self.steps[index].patches)
        PyMem_Free(self.steps)

    cdef Step* add(self, Action action, size_t nbytes) except NULL:
        if self.count == self.capacity:
            raise IndexError("more steps than the capacity")
        self.count += 1
        self.steps[self.count - 1].action, self.steps[self.count - 1].nbytes = action, nbytes
        return &self.steps[self.count - 1]

    def add_launch(self, Launcher kernel not None, bytes packed not None, patches, geometry):
        cdef Step* step = self.add(LAUNCH, len(packed))
        self.held.append(kernel)
        step.function = &kernel.function
        step.dims.grid, step.dims.block = geometry.grid, geometry.block
        step.dims.shared_nbytes = geometry.shared_nbytes
        step.dims.is_cooperative, step.dims.is_pdl = geometry.cooperative, geometry.pdl
        if geometry.cluster is not None:
            step.dims.cluster = geometry.cluster
        self.set_arguments(step, packed, patches)

    def add_call(self, entry, bytes packed not None, patches):
        cdef Step* step = self.add(CALL, len(packed))
        step.entry = <HostEntry>pointer(entry)
        self.set_arguments(step, packed, patches)

    cdef set_arguments(self, Step* step, bytes packed, patches):
        cdef const Expression* formula
        known = bytearray(packed)
        self.held += (known, patches)
        step.packed, step.replace_address = known, self.driver.replace_address
        step.patches = <Patch*>allocate(len(patches), sizeof(Patch))
        for kind, offset, nbytes, source in patches:
            formula = &(<Formula?>source).root if kind == COMPUTED else NULL
            slot, addend = (-1, 0) if kind == COMPUTED else source
            reach = KR_TENSOR_MAP_NBYTES if kind == TENSOR_MAP else nbytes
            if not (0 <= offset <= len(packed) - reach and 0 <= nbytes <= 8 and slot < MAX_SLOTS):
                raise ValueError(f"a patch at {offset} is outside the arguments")
            if kind == VALUE and slot < 0:
                known[offset : offset + nbytes] = addend.to_bytes(nbytes, "little")
                continue
            step.patches[step.patch_count] = Patch(
                kind, offset, nbytes, Source(slot, addend), formula
            )
            step.patch_count += 1

    def add_fill(self, target, nbytes, bytes pattern not None):
        cdef Step* step = self.add(FILL, nbytes)
        step.target = Source(target[0], target[1])
        step.pattern, step.pattern_nbytes = int.from_bytes(pattern, "little"), len(pattern)

    def add_copy(self, target, source, nbytes):
        cdef Step* step = self.add(COPY, nbytes)
        step.target, step.source = Source(target[0], target[1]), Source(source[0], source[1])

    cdef inline int execute(self, const uint64_t* slots, void* stream) except -1:
        cdef const kr_driver* calls = &self.driver.calls
        cdef Py_ssize_t index = 0
        cdef int64_t previous
        cdef int status = 0
        cdef const char* failure = NULL
        cdef PyThreadState* thread = release_gil()
        previous = kr_enter(calls)
        while status == 0 and index < self.count:
            status = run_step(calls, &self.steps[index], slots, stream, &failure)
            index += 1
        kr_leave(calls, previous)
        acquire_gil(thread)
        return self.driver.check(status, failure)

    def run(self, list values not None, stream):
        cdef uint64_t slots[MAX_SLOTS]
        read_slots(values, slots)
        self.execute(slots, pointer(stream))


cdef class Bound(Callable):
    """Steps whose arguments are all bound. They run on the current stream of `array`'s framework."""

    cdef Steps steps
    cdef Reader stream_reader
    cdef object stream, held

    def __init__(self, Steps steps not None, array, stream, held):
        self.steps, self.stream, self.held = steps, stream, held
        self.stream_reader = None if array is None else reader_of(array)

    def __cinit__(self):
        self.enter_at(call_bound)


cdef object call_bound(object called, PyObject** args, size_t flagged_count, PyObject* names):
    cdef Bound self = <Bound>called
    if PyVectorcall_NARGS(flagged_count) or (names != NULL and PyTuple_GET_SIZE(<object>names)):
        raise TypeError("a bound kernel takes no arguments")
    self.steps.execute(NULL, self.steps.driver.stream_for(self.stream_reader, self.stream))
