/* Calling CUDA or HIP, whose functions here have the same C types. No vendor's header is needed. */
#ifndef KR_DRIVER_H
#define KR_DRIVER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The runtime is compiled as one unit with its user, so that calls are inlined, and so that several
 * generated libraries can be linked into one program. */
#define KR_FUNCTION __attribute__((unused)) static

typedef struct {
    uint32_t grid[3], block[3], shared_nbytes;
    uint32_t cluster[3]; /* zeros: none */
    int is_cooperative, is_pdl;
} kr_geometry;

typedef struct { /* CUlaunchAttribute */
    int32_t id, padding;
    uint32_t value[16];
} kr_launch_attribute;

typedef struct { /* CUlaunchConfig */
    uint32_t grid[3], block[3], shared_nbytes;
    void *stream;
    kr_launch_attribute *attributes;
    uint32_t attribute_count;
} kr_launch_config;

/* Each function returns the driver's status, which is 0 for success. Those that a driver lacks
 * are null. */
typedef struct {
    int (*launch)(void *function, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t,
                  uint32_t shared_nbytes, void *stream, void **pointers, void **extra);
    int (*launch_ex)(const kr_launch_config *, void *function, void **pointers, void **extra);
    int (*launch_cooperative)(void *function, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t,
                              uint32_t, uint32_t shared_nbytes, void *stream, void **pointers);
    void *extra_end; /* the value that ends the list `extra` */
    int (*fill8)(uint64_t target, uint8_t pattern, size_t count, void *stream);
    int (*fill16)(uint64_t target, uint16_t pattern, size_t count, void *stream);
    int (*fill32)(uint64_t target, uint32_t pattern, size_t count, void *stream);
    int (*copy)(uint64_t target, uint64_t source, size_t nbytes, void *stream);
    int (*encode_tensor_map)(void *map, int element_type, uint32_t rank, uint64_t address,
                             const uint64_t *sizes, const uint64_t *strides, const uint32_t *box,
                             const uint32_t *steps, int interleave, int swizzle, int promotion,
                             int fill);
    int (*resident_blocks)(int *blocks, void *function, int threads, size_t shared_nbytes);
    int (*resident_clusters)(int *clusters, void *function, const kr_launch_config *);
    /* CUDA has a current context, and HIP a current device. */
    int (*get_context)(void **context);
    int (*set_context)(void *context);
    int (*get_device)(int *index);
    int (*set_device)(int index);
    int64_t context; /* this device's context or index */
} kr_driver;

enum { KR_TENSOR_MAP_NBYTES = 128, KR_TENSOR_MAP_ALIGNMENT = 128 };

/* Makes the device current in this thread. Returns what `kr_leave` must put back. */
KR_FUNCTION int64_t kr_enter(const kr_driver *driver);
KR_FUNCTION void kr_leave(const kr_driver *driver, int64_t previous);

/* A kernel's arguments, packed, with the offset of each. */
typedef struct {
    char *packed;
    size_t nbytes;
    const int64_t *offsets;
    int64_t count;
} kr_arguments;

/* The device must be current for all of these. An empty grid launches nothing. */
KR_FUNCTION int kr_launch(const kr_driver *driver, void *function, const kr_geometry *geometry,
                          kr_arguments arguments, void *stream);

/* Repeats a pattern of 1, 2 or 4 bytes, or of a multiple of 4. */
KR_FUNCTION int kr_fill(const kr_driver *driver, uint64_t target, uint64_t nbytes,
                        const char *pattern, size_t pattern_nbytes, void *stream);

/* How many blocks of this shape the device holds at once. 0 if the driver does not say. */
KR_FUNCTION int64_t kr_resident_blocks(const kr_driver *driver, void *function,
                                       const kr_geometry *geometry, int64_t compute_units);

#endif
