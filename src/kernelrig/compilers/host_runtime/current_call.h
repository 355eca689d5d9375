// The files here are linked with a source's host code, so that its functions can be steps of a plan
// unchanged.
//
// The linker's --wrap=NAME sends the source's uses of NAME to __wrap_NAME, and ours of __real_NAME to
// the original. host_linking.py passes that option for each __wrap_ symbol that is defined here. The
// calls inside a shared library are not affected.
#pragma once
#include <cuda_runtime_api.h>

#include <csetjmp>
#include <string>

#include "call.h"

namespace kernelrig {

// The call that a thread is in. It outlives the call, as its message is read afterwards.
struct Call {
    Habits* habits = nullptr;  // null between calls
    cudaStream_t stream;
    bool has_used_stream;
    bool is_refused = false;  // by a capture: nothing more that it enqueues may get into the graph
    std::jmp_buf exit_point;
    std::string failure, printed;
};
inline thread_local Call call;

// The first cause is the one that is reported.
inline void fail(const std::string& why) {
    if (call.failure.empty()) call.failure = why;
}

// These note a habit. While the stream is being captured, they fail the call and return false.
bool may_wait(const char* name);
bool may_allocate(const char* name);

}  // namespace kernelrig
