// Running a function, and turning each way in which it can fail into a message.
#include <cstdarg>
#include <cstdio>
#include <exception>
#include <ext/stdio_sync_filebuf.h>
#include <ostream>

#include "current_call.h"

using kernelrig::call, kernelrig::fail;

constexpr size_t kMaxPrinted = 600;

// ---- Ending the process ends only the call. As with a real exit(), no destructor runs.

static void end_call(const std::string& how) {
    if (!call.habits) return;
    fail(how);
    std::longjmp(call.exit_point, 1);
}

#define EXITS(name)                                                       \
    extern "C" [[noreturn]] void __real_##name(int);                      \
    extern "C" void __wrap_##name(int status) {                           \
        end_call("called " #name "(" + std::to_string(status) + ")");     \
        __real_##name(status);                                            \
    }

EXITS(exit)
EXITS(_exit)
EXITS(_Exit)
EXITS(quick_exit)

extern "C" {
[[noreturn]] void __real_abort();
[[noreturn]] void __real___assert_fail(const char*, const char*, unsigned, const char*);

void __wrap_abort() {
    end_call("called abort()");
    __real_abort();
}

void __wrap___assert_fail(const char* condition, const char* file, unsigned line, const char* in) {
    end_call("failed assert(" + std::string(condition) + ") at " + file + ":" + std::to_string(line));
    __real___assert_fail(condition, file, line, in);
}
}

// ---- What a function prints is passed on, and kept: it is often all that says why it failed.

static ssize_t keep_and_write(void* file, const char* text, size_t nbytes) {
    if (call.habits) {
        call.printed.append(text, nbytes);
        const size_t size = call.printed.size();
        if (size > kMaxPrinted) call.printed.erase(0, size - kMaxPrinted);
    }
    std::fwrite(text, 1, nbytes, static_cast<FILE*>(file));
    std::fflush(static_cast<FILE*>(file));
    return nbytes;
}

static FILE* kept(FILE* real) {
    FILE* file = fopencookie(real, "w", {nullptr, keep_and_write, nullptr, nullptr});
    std::setbuf(file, nullptr);
    return file;
}

extern "C" {
extern FILE *__real_stdout, *__real_stderr;
FILE *__wrap_stdout = kept(__real_stdout), *__wrap_stderr = kept(__real_stderr);
std::ostream __wrap__ZSt4cout(new __gnu_cxx::stdio_sync_filebuf<char>(__wrap_stdout));
std::ostream __wrap__ZSt4cerr(new __gnu_cxx::stdio_sync_filebuf<char>(__wrap_stderr));

int __wrap_puts(const char* line) { return std::fprintf(__wrap_stdout, "%s\n", line); }

int __wrap_printf(const char* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const int count = std::vfprintf(__wrap_stdout, format, arguments);
    va_end(arguments);
    return count;
}

int __wrap___printf_chk(int, const char* format, ...) {  // printf, under _FORTIFY_SOURCE
    va_list arguments;
    va_start(arguments, format);
    const int count = std::vfprintf(__wrap_stdout, format, arguments);
    va_end(arguments);
    return count;
}
}

// ---- One call.

static void run_body(const char* packed, kernelrig::Returned (*body)(const char*)) {
    try {
        const auto [status, meaning] = body(packed);
        if (status) fail("returned " + (meaning ? meaning : "the status " + std::to_string(status)));
    } catch (const std::exception& exception) {
        fail(std::string("threw an exception: ") + exception.what());
    } catch (const char* text) {
        fail(std::string("threw an exception: ") + text);
    } catch (...) {
        fail("threw an exception");
    }
}

const char* kernelrig::run(const char* name, Habits& habits, void* stream, const char* packed,
                           Returned (*body)(const char*)) {
    call.habits = &habits;
    call.stream = static_cast<cudaStream_t>(stream);
    call.has_used_stream = false;
    call.failure.clear();
    call.printed.clear();
    // What it did before, it is taken to do again: so nothing of it gets into a graph.
    if ((!habits.waits || may_wait(habits.waits)) &&
        (!habits.allocates || may_allocate(habits.allocates))) {
        if (!setjmp(call.exit_point)) run_body(packed, body);
    }
    call.habits = nullptr;
    call.is_refused = false;
    if (const cudaError_t error = call.has_used_stream ? cudaGetLastError() : cudaSuccess) {
        fail(std::string("left a CUDA error unchecked: ") + cudaGetErrorString(error));
    }
    if (call.failure.empty()) return nullptr;
    call.failure = name + (" " + call.failure);
    call.printed.erase(call.printed.find_last_not_of('\n') + 1);
    if (!call.printed.empty()) call.failure += ". It printed: " + call.printed;
    return call.failure.c_str();
}
