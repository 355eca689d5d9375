# cython: language_level=3, boundscheck=False, wraparound=False, auto_pickle=False
"""The per-call path, compiled.

This code accepts calls and never rejects one. A call that it cannot prove valid goes to Python,
which has the full checks and all the error messages. The parts are one module so that calls between
them are inlined.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from cpython.exc cimport PyErr_Clear
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_New
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE, PyTuple_New, PyTuple_SET_ITEM
from libc.float cimport FLT_MAX
from libc.math cimport INFINITY, fabs, fmax, fmin, pow
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t, uintptr_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcmp, memcpy, memset

import functools
import operator
import sys

include "_runtime.pxi"

cdef enum:
    MAX_PACKED = 32768  # CUDA's limit on a kernel's parameters, rounded up
    USUAL_PACKED = 2048  # parameters up to this size are packed on the stack

MAX_PACKED_NBYTES = MAX_PACKED
MAX_SLOT_COUNT = MAX_SLOTS  # a slot holds one argument of an op: an address, or a scalar's bytes


cdef void* allocate(size_t count, size_t size) except NULL:
    cdef void* memory = PyMem_Calloc(count + 1, size)
    if memory == NULL:
        raise MemoryError
    return memory


cdef inline void* pointer(object address) except? NULL:
    return <void*><uintptr_t>address


cdef int read_slots(list values, uint64_t* slots) except -1:
    cdef Py_ssize_t index
    for index in range(min(len(values), MAX_SLOTS)):
        slots[index] = values[index]
    return 0


include "_calling.pxi"
include "_torch.pxi"
include "_arrays.pxi"
include "_driver.pxi"
include "_kernel.pxi"
include "_formula.pxi"
include "_program.pxi"
include "_listing.pxi"
include "_selector.pxi"
include "_arguments.pxi"
include "_outputs.pxi"
include "_dispatch.pxi"
include "_xla.pxi"
