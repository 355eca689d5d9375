/* What a generated library adds to the runtime: the driver, loading, and texts. */
#ifndef KR_LIBRARY_H
#define KR_LIBRARY_H

#include "call.h"

/* The table that `kernelrig.ship.c_library.manifest` writes. */

typedef enum { KR_CUDA, KR_HIP, KR_VENDOR_COUNT } kr_vendor;

typedef struct {
    int64_t device_type; /* as in DLPack */
    int64_t rank;       /* of those that run on a device, the highest fits it most closely */
    kr_list processors; /* texts: "sm_90", "gfx942" */
    kr_list features;   /* texts that must be part of a device's architecture: ":xnack-" */
    kr_list binaries;   /* for each of the plan's, its place among the library's */
    kr_list plan;       /* the bytes of a `kr_plan` */
    kr_list blocks;     /* for each step, the three numbers of its `required_block` */
} kr_build;

typedef struct {
    kr_list device, sizes;            /* where, and at what, a row was tuned */
    kr_list exact, in_range, nearest; /* its explanation, by how a call's sizes compare */
} kr_origin;

typedef struct {
    kr_list text;
    int64_t code;
} kr_spelling;

typedef struct {
    kr_list name;
    kr_register value;
    kr_list spellings; /* of a static's choices */
} kr_symbol;

typedef struct {
    kr_list name, op; /* the bytes of a `kr_op` */
    kr_list builds;   /* for each variant */
    kr_list origins;  /* for each row */
    kr_list symbols;  /* the op's `named`, in their order, and then its others */
    kr_list architectures, tuned_statics; /* texts, for errors */
} kr_entry;

typedef struct {
    const kr_list *entries;
    const char *const *binaries;
    int64_t binary_count;
} kr_library;

/* The values of the public statuses. */
typedef enum { KR_OK, KR_BAD_ARGUMENT, KR_NO_VARIANT, KR_DEVICE_ERROR } kr_status;

/* text.c: each thread has one text, which is cut short if it does not fit. */

KR_FUNCTION const char *kr_text(void);
KR_FUNCTION void kr_add_text(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Replaces the text, and returns `status`. */
KR_FUNCTION kr_status kr_say(kr_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* vendors.c */

typedef struct {
    kr_vendor vendor;
    int index;
    char name[256], architecture[256];
    kr_device device;
    /* The driver's functions for loading code. */
    int (*load)(void **module, const void *image);
    int (*unload)(void *module);
    int (*find_function)(void **function, void *module, const char *symbol);
    int (*find_variable)(uint64_t *address, size_t *nbytes, void *module, const char *symbol);
    int (*get_attribute)(int *value, int attribute, void *function);
    int (*set_attribute)(void *function, int attribute, int value); /* CUDA only */
    int (*exchange_capture_mode)(int *mode);
    int (*cuda_error_text)(int status, const char **text);
    const char *(*hip_error_text)(int status);
    int (*clear_error)(void); /* HIP only */
} kr_gpu;

/* Fills a `gpu` of which only `vendor` and `index` are set. */
KR_FUNCTION kr_status kr_open_gpu(kr_gpu *gpu);

/* KR_OK for a driver's status of 0. For any other, it says what failed. */
KR_FUNCTION kr_status kr_check(const kr_gpu *gpu, int status, const char *during);

/* loading.c */

typedef struct {
    kr_selector selector;
    bool has_code;
    _Atomic int warned; /* the doubts that it has reported */
} kr_loaded_op;

typedef struct {
    kr_gpu gpu;
    void **modules;    /* for each binary */
    kr_loaded_op *ops; /* for each entry */
} kr_loaded_library;

/* The library on a DLPack device. The first call for a device loads all the code that it can run,
 * which then stays for the life of the process, as a captured graph may launch it at any time. */
KR_FUNCTION kr_status kr_load(const kr_library *library, int32_t device_type, int32_t index,
                              kr_loaded_library **loaded);

/* requests.c */

typedef struct {
    int64_t bits;
    double real;
} kr_scalar_value;

/* A size or static that no array shows: a number, or else one of its spellings. */
typedef struct {
    int64_t symbol, number;
    const char *text;
} kr_named_value;

/* A call as the public functions get it. */
typedef struct {
    const kr_library *library;
    int entry;
    kr_value *registers;
    const void *const *tensors;     /* a DLTensor or null, for each of the op's `arrays` */
    const kr_scalar_value *scalars; /* for each of its `scalars` */
    const kr_named_value *named;    /* up to one whose `symbol` is -1 */
} kr_request;

KR_FUNCTION kr_status kr_serve(const kr_request *request, void *workspace, size_t workspace_nbytes,
                               void *stream);
KR_FUNCTION kr_status kr_measure_workspace(const kr_request *request, size_t *nbytes);
KR_FUNCTION const char *kr_explain(const kr_request *request);

KR_FUNCTION inline kr_scalar_value kr_from_float(float value)
{
    const union {
        float single;
        uint32_t bits;
    } both = {value};
    return (kr_scalar_value){both.bits, value};
}

KR_FUNCTION inline kr_scalar_value kr_from_double(double value)
{
    return (kr_scalar_value){((kr_value){.real = value}).integer, value};
}

#endif
