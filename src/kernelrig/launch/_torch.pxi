# What a call must ask or tell torch, beyond what DLPack carries.

ctypedef c_bool (*AskTensor)(const void* tensor) noexcept
ctypedef c_bool (*AskThread)() noexcept
ctypedef void** (*FindInTensor)(const void* tensor) noexcept
ctypedef void (*TellTensor)(const void* tensor) noexcept


@cython.final
cdef class Torch:
    """It calls torch's C++ functions if it is given `entry_points`, and else its Python methods."""

    cdef object plain_type, empty_like, is_grad_enabled_in_python, increment_versions
    cdef Py_ssize_t offset  # of the `at::Tensor` in a Python tensor; 0 without entry points
    cdef AskTensor is_neg, is_inference, impl_requires_grad
    cdef AskThread grad_mode
    cdef FindInTensor version_counter
    cdef TellTensor bump_version

    def __init__(self, torch, increment_versions, entry_points):
        self.plain_type, self.empty_like = torch.Tensor, torch.empty_like
        self.is_grad_enabled_in_python = torch.is_grad_enabled
        self.increment_versions = increment_versions
        if entry_points is not None:
            self.offset = entry_points.offset
            self.is_neg = <AskTensor>pointer(entry_points.is_neg)
            self.is_inference = <AskTensor>pointer(entry_points.is_inference)
            self.impl_requires_grad = <AskTensor>pointer(entry_points.requires_grad)
            self.grad_mode = <AskThread>pointer(entry_points.is_grad_enabled)
            self.version_counter = <FindInTensor>pointer(entry_points.version_counter)
            self.bump_version = <TellTensor>pointer(entry_points.bump_version)

    cdef inline void** inside(self, tensor) noexcept:
        return <void**>(<char*><PyObject*>tensor + self.offset)

    cdef inline bint is_negated(self, tensor) except -1:
        return self.is_neg(self.inside(tensor)) if self.offset else tensor.is_neg() is not False

    cdef inline bint is_grad_enabled(self) except -1:
        return self.grad_mode() if self.offset else self.is_grad_enabled_in_python() is True

    cdef inline bint requires_grad(self, tensor) except -1:
        if self.offset:
            return self.impl_requires_grad(self.inside(tensor)[0])
        return tensor.requires_grad is True

    cdef inline int mark_written(self, tensor) except -1:
        if self.offset and self.version_counter(self.inside(tensor))[0] != NULL:
            self.bump_version(self.inside(tensor))
        elif not (self.offset and self.is_inference(self.inside(tensor))):
            self.increment_versions((tensor,))  # here, an exception of torch's becomes Python's
        return 0
