# An argument that is computed from the scalars in a call's slots, in double precision.

cpdef enum Operation:
    CONSTANT
    READ_FLOAT
    READ_SIGNED
    READ_UNSIGNED
    ADD
    SUBTRACT
    MULTIPLY
    DIVIDE
    POWER
    MINIMUM
    MAXIMUM

cdef struct Expression:
    Operation operation
    double constant
    int slot
    int nbytes  # of the scalar in that slot
    const Expression* left
    const Expression* right


cdef inline double read_scalar(const Expression* node, const uint64_t* word) noexcept nogil:
    cdef int unused_bits = 64 - 8 * node.nbytes
    cdef float single
    cdef double real
    if node.operation == READ_UNSIGNED:
        return word[0]
    if node.operation == READ_SIGNED:
        return <int64_t>(word[0] << unused_bits) >> unused_bits
    memcpy(&single, word, 4)
    memcpy(&real, word, 8)
    return single if node.nbytes == 4 else real


@cython.cdivision(True)
cdef double compute(const Expression* node, const uint64_t* slots) noexcept nogil:
    cdef double left, right
    if node.operation == CONSTANT:
        return node.constant
    if node.left == NULL:
        return read_scalar(node, slots + node.slot)
    left, right = compute(node.left, slots), compute(node.right, slots)
    if node.operation == ADD:
        return left + right
    if node.operation == SUBTRACT:
        return left - right
    if node.operation == MULTIPLY:
        return left * right
    if node.operation == DIVIDE:
        return left / right
    if node.operation == POWER:
        return pow(left, right)
    return fmin(left, right) if node.operation == MINIMUM else fmax(left, right)


cdef inline void write_computed(
    const Expression* root, const uint64_t* slots, char* target, int nbytes
) noexcept nogil:
    """As a float if `nbytes` is 4, and as a double if it is 8."""
    cdef double real = compute(root, slots)
    cdef float single = <float>real
    memcpy(target, <void*>&single if nbytes == 4 else <void*>&real, nbytes)


@cython.final
cdef class Formula:
    """A tree of operations."""

    cdef Expression root
    cdef tuple operands  # keeps alive what `root` points to

    @staticmethod
    def constant(double value):
        cdef Formula made = Formula()
        made.root.operation, made.root.constant = CONSTANT, value
        return made

    @staticmethod
    def scalar(Operation operation, int slot, int nbytes):
        cdef Formula made = Formula()
        if not 0 <= slot < MAX_SLOTS:
            raise ValueError(f"there is no slot {slot}")
        made.root.operation, made.root.slot, made.root.nbytes = operation, slot, nbytes
        return made

    @staticmethod
    def binary(Operation operation, Formula left not None, Formula right not None):
        cdef Formula made = Formula()
        made.root.operation, made.root.left, made.root.right = operation, &left.root, &right.root
        made.operands = left, right
        return made

    def pack(self, list values not None, int nbytes):
        """The result for these slots, for a device that takes its launches from Python."""
        cdef uint64_t slots[MAX_SLOTS]
        cdef char result[8]
        read_slots(values, slots)
        write_computed(&self.root, slots, result, min(nbytes, 8))
        return result[: min(nbytes, 8)]
