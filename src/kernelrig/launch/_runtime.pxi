# The C runtime in `runtime/`, which generated libraries also hold. Its headers explain it.

cdef extern from * nogil:
    """
    #include "runtime/bind.c"
    #include "runtime/driver.c"
    #include "runtime/evaluate.c"
    #include "runtime/overlap.c"
    #include "runtime/recent.c"
    #include "runtime/scratch.c"
    #include "runtime/select.c"
    #include "runtime/steps.c"

    #define kr_copy(driver, ...) (driver)->copy(__VA_ARGS__)
    #define first_item(list) KR_ITEMS(void, list)
    #define set_pointer(field, address) memcpy(&(field), &(uintptr_t){address}, sizeof(void*))
    """
    enum:
        MAX_SLOTS "KR_MAX_SLOTS"
        KR_MAX_RANK
        KR_FULL_ALIGNMENT
        KR_TENSOR_MAP_NBYTES
        KR_TENSOR_MAP_ALIGNMENT
        KR_HOST_FAILED
        KR_IN
        KR_OUT
        KR_UNTRIED_SIZE
    int64_t KR_UNDEFINED

    ctypedef struct kr_list:
        int64_t count
    const void* first_item(kr_list items)
    void set_pointer(void* field, uintptr_t address)

    ctypedef union kr_value:
        int64_t integer
        double real
    ctypedef struct kr_array:
        int64_t slot, role, dtype, in_place_of
    ctypedef struct kr_scalar:
        int64_t slot, bits, real
    ctypedef struct kr_row:
        int64_t variant, is_slower_than_baseline
    ctypedef struct kr_op:
        int64_t register_count, workspace_slot
        kr_list arrays, scalars, named, statics, sizes, others, variants, rows
    ctypedef struct kr_plan:
        int64_t register_count
        kr_list variables, steps

    ctypedef struct kr_geometry:
        uint32_t grid[3]
        uint32_t block[3]
        uint32_t shared_nbytes
        uint32_t cluster[3]
        bint is_cooperative, is_pdl
    ctypedef struct kr_driver:
        void* launch
        void* launch_ex
        void* launch_cooperative
        void* extra_end
        void* fill8
        void* fill16
        void* fill32
        void* copy
        void* encode_tensor_map
        void* resident_blocks
        void* resident_clusters
        void* get_context
        void* set_context
        void* get_device
        void* set_device
        int64_t context
    ctypedef struct kr_arguments:
        char* packed
        size_t nbytes
        const int64_t* offsets
        int64_t count
    int64_t kr_enter(const kr_driver* driver)
    void kr_leave(const kr_driver* driver, int64_t previous)
    int kr_launch(const kr_driver*, void* function, const kr_geometry*, kr_arguments, void* stream)
    int kr_copy(const kr_driver*, uint64_t target, uint64_t source, size_t nbytes, void* stream)
    int kr_fill(const kr_driver*, uint64_t, uint64_t nbytes, const char*, size_t, void* stream)

    ctypedef struct DLTensor "kr_tensor":
        uint64_t data
        int32_t device_type, device_id, ndim
        uint32_t dtype
        int64_t* shape
        int64_t* strides
        uint64_t byte_offset
    ctypedef struct kr_device:
        kr_driver driver
        int64_t facts[5]
        int64_t max_grid[3]
        int64_t max_block[3]
        int64_t max_axis_threads, max_cluster
        bint has_cooperative, has_pdl
    ctypedef struct kr_function:
        void* handle
        int64_t max_threads, static_shared_nbytes
        int64_t required_block[3]
    ctypedef struct kr_memory:
        uint64_t address, nbytes
    ctypedef struct kr_loaded:
        const kr_plan* plan
        kr_function* functions
        kr_memory* variables
    ctypedef struct kr_selector:
        const kr_op* op
        const kr_device* device
        int32_t* ranks
        kr_loaded* loaded
    ctypedef struct kr_call:
        kr_selector* selector
        kr_value* registers
        uint64_t given
        DLTensor tensors[64]
        const char* misfit_reason
        int index_bits
        uint64_t overlap
        int64_t row, workspace_nbytes, workspace_alignment
    ctypedef enum kr_selection:
        KR_CHOSEN
        KR_NOT_LOADED
        KR_NONE
        KR_MISFIT
    ctypedef bint c_bool "bool"

    void kr_begin(kr_call* call, kr_selector* selector, kr_value* registers)
    int kr_output_layout(const kr_call*, const kr_array* output, int64_t* shape, int64_t* strides)
    kr_selection kr_resolve(kr_call* call)
    int64_t kr_next_row(const kr_call* call, int64_t row)
    const char* kr_refusal(kr_call* call, int64_t row, c_bool* is_by_plan)
    int kr_doubts(const kr_call* call)
    int kr_run(const kr_call* call, void* stream, const char** failure)
    int64_t kr_find_statics(const kr_call* call)
    const kr_row* kr_row_at(const kr_call* call, int64_t row)
    int64_t kr_itemsize(int64_t dtype)
    uint64_t kr_mix(uint64_t hash, uint64_t word)
