# The vectorcall protocol. Building a tuple and a dict of arguments would cost more than the checks.

cdef extern from "Python.h":
    """
    static void use_vectorcall(PyObject* self, void* field) {
        PyTypeObject* type = Py_TYPE(self);
        type->tp_vectorcall_offset = (char*)field - (char*)self;
        type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;  /* which a subclass does not inherit */
    }
    """
    void use_vectorcall(object self, void* field)
    Py_ssize_t PyVectorcall_NARGS(size_t flagged_count)
    object PyVectorcall_Call(object function, object args, PyObject* named)
    object PyObject_Vectorcall(object function, PyObject** args, size_t count, PyObject* names)

# `args` holds the positional values, and then those that the tuple `names` (or NULL) is for.
ctypedef object (*Entry)(object self, PyObject** args, size_t flagged_count, PyObject* names)


cdef class Callable:
    cdef Entry entry

    cdef inline void enter_at(self, Entry entry) noexcept:
        self.entry = entry
        use_vectorcall(self, &self.entry)

    def __call__(self, *args, **named):
        return PyVectorcall_Call(self, args, <PyObject*>named)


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
