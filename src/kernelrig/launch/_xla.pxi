# Handing ops to the XLA handler in `runtime/xla.c`.

cdef extern from *:
    """
    #include "runtime/xla.c"
    """
    ctypedef struct kr_xla_op:
        int64_t digest, register_count, device_count
        kr_selector** selectors
    int kr_xla_minor_version
    void kr_xla_add(kr_xla_op* op)
    void* kr_xla_handler(const void* frame)

cdef list xla_selectors = []  # which a compiled JAX function may use at any later time


def xla_handler(int minor_version):
    """As a capsule. It will tell XLA that it was built for that version of the interface."""
    global kr_xla_minor_version
    kr_xla_minor_version = minor_version
    return PyCapsule_New(<void*>kr_xla_handler, NULL, NULL)


def add_xla_op(int64_t digest, list selectors not None):
    """`selectors` has one, or None, for each device ordinal. All their variants must be loaded."""
    cdef kr_xla_op* op = <kr_xla_op*>allocate(1, sizeof(kr_xla_op))
    cdef Selector selector
    cdef Py_ssize_t ordinal
    op.selectors = <kr_selector**>allocate(len(selectors), sizeof(kr_selector*))
    op.digest, op.device_count = digest, len(selectors)
    for ordinal, selector in enumerate(selectors):
        if selector is not None:
            op.selectors[ordinal] = selector.selector
            op.register_count = max(op.register_count, selector.register_count)
    xla_selectors.append(tuple(selectors))
    kr_xla_add(op)
