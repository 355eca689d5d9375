# A driver that only lists what it is asked, for a device that takes its launches from Python.
# Its stream is the list.


cdef int list_launch(
    void* function, uint32_t gx, uint32_t gy, uint32_t gz, uint32_t bx, uint32_t by, uint32_t bz,
    uint32_t shared_nbytes, void* stream, void** pointers, void** extra
) except -1:
    packed = b"" if extra == NULL else (<char*>extra[1])[: (<size_t*>extra[3])[0]]
    shape = (gx, gy, gz), (bx, by, bz), shared_nbytes
    (<list>stream).append(("launch", <uintptr_t>function, packed, *shape))
    return 0


cdef int list_fill(
    uint64_t target, uint32_t pattern, int width, size_t count, void* stream
) except -1:
    (<list>stream).append(("fill", target, count * width, (<char*>&pattern)[:width]))
    return 0


cdef int list_fill8(uint64_t target, uint8_t pattern, size_t count, void* stream) except -1:
    return list_fill(target, pattern, 1, count, stream)


cdef int list_fill16(uint64_t target, uint16_t pattern, size_t count, void* stream) except -1:
    return list_fill(target, pattern, 2, count, stream)


cdef int list_fill32(uint64_t target, uint32_t pattern, size_t count, void* stream) except -1:
    return list_fill(target, pattern, 4, count, stream)


cdef int list_copy(uint64_t target, uint64_t source, size_t nbytes, void* stream) except -1:
    (<list>stream).append(("copy", target, nbytes, source))
    return 0


cdef void use_listing_driver(kr_driver* driver) noexcept:
    set_pointer(driver.launch, <uintptr_t><void*>list_launch)
    set_pointer(driver.fill8, <uintptr_t><void*>list_fill8)
    set_pointer(driver.fill16, <uintptr_t><void*>list_fill16)
    set_pointer(driver.fill32, <uintptr_t><void*>list_fill32)
    set_pointer(driver.copy, <uintptr_t><void*>list_copy)
