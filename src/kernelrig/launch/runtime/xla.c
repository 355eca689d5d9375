/* A handler for XLA's foreign function interface, through which `jax.jit` calls an op.
 *
 * It declares the parts of xla/ffi/api/c_api.h that it uses, so that it builds without JAX.
 * `library/jax_ops.py` checks that header. Generated libraries do not have this file. */
#include <stdio.h>

#include "call.h"

#define KR_XLA_HEADER \
    size_t struct_size; \
    struct kr_xla_extension *extension

enum { KR_XLA_METADATA = 1, KR_XLA_INVALID_ARGUMENT = 3, KR_XLA_INTERNAL = 13 };

typedef struct {
    KR_XLA_HEADER;
    int major, minor;
} kr_xla_version;

typedef struct kr_xla_extension {
    size_t struct_size;
    int type;
    struct kr_xla_extension *next;
    struct {
        size_t struct_size;
        kr_xla_version version;
        uint32_t traits;
    } *metadata; /* if that is its type */
} kr_xla_extension;

typedef struct {
    KR_XLA_HEADER;
    const char *message;
    int code;
} kr_xla_error_request;

typedef struct {
    KR_XLA_HEADER;
    void *context, *stream;
} kr_xla_stream_request;

typedef struct {
    KR_XLA_HEADER;
    void *context;
    int32_t ordinal;
} kr_xla_device_request;

/* Each function returns null, or an error. */
typedef struct {
    KR_XLA_HEADER;
    kr_xla_version version;
    void *internal;
    void *(*create_error)(kr_xla_error_request *);
    void *others[3];
    void *(*get_stream)(kr_xla_stream_request *);
    void *more[12];
    void *(*get_device)(kr_xla_device_request *);
} kr_xla_api;

typedef struct {
    KR_XLA_HEADER;
    int dtype;
    void *data;
    int64_t rank, *sizes;
} kr_xla_buffer;

typedef struct {
    KR_XLA_HEADER;
    int64_t count;
    void *types;
    kr_xla_buffer **items;
} kr_xla_buffers;

typedef struct {
    int dtype;
    size_t count;
    const int64_t *words;
} kr_xla_array;

typedef struct {
    KR_XLA_HEADER;
    const kr_xla_api *api;
    void *context;
    int stage;
    kr_xla_buffers arguments, results;
    struct {
        KR_XLA_HEADER;
        int64_t count;
        void *types, *names;
        kr_xla_array **items;
    } attributes;
} kr_xla_frame;

/* An op with all of its variants loaded, on each of JAX's devices. It is never freed. */
typedef struct kr_xla_op {
    int64_t digest, register_count, device_count;
    kr_selector **selectors; /* by ordinal; null for a device that is not JAX's */
    const struct kr_xla_op *next;
} kr_xla_op;

static const kr_xla_op *_Atomic kr_xla_ops;
static int kr_xla_minor_version;

/* One thread at a time may add an op, while others run the handler. */
static void kr_xla_add(kr_xla_op *op)
{
    op->next = kr_xla_ops;
    kr_xla_ops = op;
}

static void *kr_xla_error(const kr_xla_frame *frame, int code, const char *message)
{
    kr_xla_error_request request = {sizeof request, NULL, message, code};
    return frame->api->create_error(&request);
}

/* `words` has a slot and a DLPack type for each buffer. */
static const int64_t *kr_xla_read(kr_call *call, const kr_xla_buffers *buffers,
                                  const int64_t *words)
{
    for (int64_t index = 0; index < buffers->count; index++, words += 2) {
        const kr_xla_buffer *buffer = buffers->items[index];
        call->given |= UINT64_C(1) << words[0];
        call->tensors[words[0]] = (kr_tensor){.data = (uintptr_t)buffer->data,
                                              .ndim = (int32_t)buffer->rank,
                                              .dtype = (uint32_t)words[1],
                                              .shape = buffer->sizes};
    }
    return words;
}

/* `words` has the op's `named`, then its `scalars`, then what `kr_xla_read` takes. An array that is
 * updated is both an argument and a result, in one memory. The workspace is the last result. */
static void *kr_xla_run(const kr_xla_frame *frame, kr_selector *selector, int64_t register_count,
                        const int64_t *words, void *stream)
{
    kr_value registers[register_count];
    kr_call call;
    const char *failure = NULL;
    char text[64];
    kr_begin(&call, selector, registers);
    KR_FOR_EACH(kr_register, named, selector->op->named)
        registers[*named].integer = *words++;
    KR_FOR_EACH(kr_scalar, scalar, selector->op->scalars) {
        registers[scalar->bits].integer = *words++;
        registers[scalar->real].integer = *words++;
    }
    call.given = 0;
    kr_xla_read(&call, &frame->results, kr_xla_read(&call, &frame->arguments, words));

    const kr_selection selection = kr_resolve(&call);
    const kr_tensor *workspace = &call.tensors[selector->op->workspace_slot];
    if (selection == KR_MISFIT)
        return kr_xla_error(frame, KR_XLA_INVALID_ARGUMENT, call.misfit_reason);
    if (selection != KR_CHOSEN)
        return kr_xla_error(frame, KR_XLA_INVALID_ARGUMENT,
                            "no variant serves this call with the alignment that XLA gave it");
    const uint64_t padding = -workspace->data & (uint64_t)(call.workspace_alignment - 1);
    if (call.workspace_nbytes && call.workspace_nbytes > workspace->shape[0] - (int64_t)padding)
        return kr_xla_error(frame, KR_XLA_INVALID_ARGUMENT,
                            "the variant for the alignment that XLA gave this call needs a larger "
                            "workspace than the one that it was traced with");
    call.tensors[selector->op->workspace_slot].data += padding;
    const int status = kr_run(&call, stream, &failure);
    if (!status)
        return NULL;
    snprintf(text, sizeof text, "a launch failed with the driver's status %d", status);
    return kr_xla_error(frame, KR_XLA_INTERNAL, status == KR_HOST_FAILED ? failure : text);
}

/* A call has one attribute: an array of words, of which the first is the digest of its op. */
static void *kr_xla_handler(const kr_xla_frame *frame)
{
    if (frame->extension && frame->extension->type == KR_XLA_METADATA) {
        frame->extension->metadata->version =
            (kr_xla_version){sizeof(kr_xla_version), NULL, 0, kr_xla_minor_version};
        frame->extension->metadata->traits = 0;
        return NULL;
    }
    const int64_t *words = frame->attributes.items[0]->words;
    const kr_xla_op *op = kr_xla_ops;
    kr_xla_stream_request stream = {sizeof stream, NULL, frame->context, NULL};
    kr_xla_device_request device = {sizeof device, NULL, frame->context, 0};
    void *error;
    if ((error = frame->api->get_stream(&stream)) || (error = frame->api->get_device(&device)))
        return error;
    while (op && op->digest != words[0])
        op = op->next;
    if (!op || (uint32_t)device.ordinal >= op->device_count || !op->selectors[device.ordinal])
        return kr_xla_error(frame, KR_XLA_INVALID_ARGUMENT,
                            "this op is not loaded on this device: call its register_jax()");
    return kr_xla_run(frame, op->selectors[device.ordinal], op->register_count, words + 1,
                      stream.stream);
}
