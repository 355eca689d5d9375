// XLA's CPU platform has no streams. This handler gives it one, and passes the call on.
#include <xla/ffi/api/c_api.h>

XLA_FFI_Handler* real_handler;

static XLA_FFI_Error* get_stream(XLA_FFI_Stream_Get_Args* args) {
    args->stream = args->struct_size >= XLA_FFI_Stream_Get_Args_STRUCT_SIZE ? (void*)0x70 : NULL;
    return NULL;
}

XLA_FFI_Error* handler(XLA_FFI_CallFrame* frame) {
    if (frame->extension_start) return real_handler(frame);
    XLA_FFI_Api api = *frame->api;
    XLA_FFI_CallFrame with_a_stream = *frame;
    api.XLA_FFI_Stream_Get = get_stream;
    with_a_stream.api = &api;
    return real_handler(&with_a_stream);
}
