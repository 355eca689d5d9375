# The vectorcall protocol. Building a tuple and a dict of arguments would cost more than the checks.

cdef extern from "Python.h":
    """
    static void use_vectorcall(PyObject* self, void* field) {
        PyTypeObject* type = Py_TYPE(self);
        type->tp_vectorcall_offset = (char*)field - (char*)self;
        type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;  /* which a subclass does not inherit */
    }
    static int has_frame_hook(void) {
        PyInterpreterState* interpreter = PyInterpreterState_Get();
        return _PyInterpreterState_GetEvalFrameFunc(interpreter) != _PyEval_EvalFrameDefault;
    }
    """
    bint has_frame_hook()
    void use_vectorcall(object self, void* field)
    Py_ssize_t PyVectorcall_NARGS(size_t flagged_count)
    object PyVectorcall_Call(object function, object args, PyObject* named)
    object PyObject_Vectorcall(object function, PyObject** args, size_t count, PyObject* names)

# `args` holds the positional values, and then those that the tuple `names` (or NULL) is for.
ctypedef object (*Entry)(object self, PyObject** args, size_t flagged_count, PyObject* names)


cdef object call_without_dynamo = None


cdef inline bint may_be_traced() except -1:
    """Whether `torch.compile` may be running, which would try to compile our Python frames."""
    return has_frame_hook() and "torch._dynamo" in sys.modules


def untraced(function, /, *args, **named):
    """Call `function`, hidden from `torch.compile`, whose graph breaks here."""
    global call_without_dynamo
    if not may_be_traced():
        return function(*args, **named)
    if call_without_dynamo is None:
        call_without_dynamo = sys.modules["torch"].compiler.disable(operator.call)
    return call_without_dynamo(function, *args, **named)


cdef class Callable:
    """Its calls go to `body`, hidden from `torch.compile`."""

    cdef Entry entry, body

    cdef inline void enter_at(self, Entry body) noexcept:
        self.entry, self.body = enter_untraced, body
        use_vectorcall(self, &self.entry)

    def __call__(self, *args, **named):
        return PyVectorcall_Call(self, args, <PyObject*>named)


@cython.final
cdef class Body(Callable):
    """The body of `owner`, as a Python callable."""

    cdef Callable owner

    def __cinit__(self, Callable owner not None):
        self.owner, self.entry = owner, enter_body
        use_vectorcall(self, &self.entry)


cdef object enter_body(object called, PyObject** args, size_t flagged_count, PyObject* names):
    cdef Callable owner = (<Body>called).owner
    return owner.body(owner, args, flagged_count, names)


cdef object enter_untraced(object called, PyObject** args, size_t flagged_count, PyObject* names):
    if not may_be_traced():
        return (<Callable>called).body(called, args, flagged_count, names)
    hidden = functools.partial(untraced, Body(called))
    return PyObject_Vectorcall(hidden, args, PyVectorcall_NARGS(flagged_count), names)


cdef inline bint sort_named(
    PyObject** values, PyObject* names, tuple known, PyObject** places
) noexcept:
    """Put each named value in the place of its name among `known`. False for any other name.

    Names in source code are interned, so they are compared by identity.
    """
    cdef Py_ssize_t index, place
    for index in range(PyTuple_GET_SIZE(<object>names) if names != NULL else 0):
        for place in range(len(known)):
            if PyTuple_GET_ITEM(known, place) == PyTuple_GET_ITEM(<object>names, index):
                if places[place] != NULL:
                    return False
                places[place] = values[index]
                break
        else:
            return False
    return True


cdef inline object given(PyObject* value):
    return None if value == NULL else <object>value
