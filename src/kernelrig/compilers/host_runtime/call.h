// Put before a source whose host functions a plan calls, and shared with the files here.
// It includes nothing, so that the source's own first lines still come before any header.
namespace kernelrig {

// What a function has been seen to do that a graph cannot capture: the name of such a CUDA call.
struct Habits {
    const char* waits;
    const char* allocates;
};

struct Returned {
    long long status;  // 0 for success
    const char* meaning;
};

// Runs `body(packed)` with the default stream standing for `stream`. Null, or why it failed.
const char* run(const char* name, Habits& habits, void* stream, const char* packed,
                Returned (*body)(const char*));

template <class T> struct by_value { using type = T; };
template <class T> struct by_value<const T> : by_value<T> {};
template <class T> struct by_value<T&> : by_value<T> {};
template <class T> struct by_value<T&&> : by_value<T> {};

template <class T> constexpr bool is_status = __is_enum(T);
template <> constexpr bool is_status<int> = true;
template <> constexpr bool is_status<long> = true;
template <> constexpr bool is_status<long long> = true;
template <> constexpr bool is_status<short> = true;
template <> constexpr bool is_status<unsigned> = true;
template <> constexpr bool is_status<unsigned long> = true;
template <> constexpr bool is_status<unsigned long long> = true;

inline const char* meaning(cudaError_t status, int) { return cudaGetErrorString(status); }
template <class S> auto meaning(S status, int) -> decltype(cutlassGetStatusString(status)) {
    return cutlassGetStatusString(status);
}
template <class S> const char* meaning(S, long) { return nullptr; }

inline Returned returned(bool succeeded) { return {!succeeded, "false"}; }
template <class R> Returned returned(const R& result) {
    if constexpr (is_status<R>) {
        const long long status = static_cast<long long>(result);
        return {status, status ? meaning(result, 0) : nullptr};
    } else {
        return {};
    }
}

template <class T> constexpr bool is_void = false;
template <> constexpr bool is_void<void> = true;

// The arguments lie in `packed` as in a C struct. Each is copied out, and then all are passed.
template <class R, class... Remaining> struct unpacker {
    template <class Function, class... Given>
    static Returned call(const char*, decltype(sizeof(0)), Given&&... given) {
        if constexpr (is_void<R>) {
            Function::kernelrig_call(static_cast<Given&&>(given)...);
            return {};
        } else {
            return returned(Function::kernelrig_call(static_cast<Given&&>(given)...));
        }
    }
};
template <class R, class Next, class... Remaining> struct unpacker<R, Next, Remaining...> {
    using Value = typename by_value<Next>::type;
    static_assert(__is_trivially_copyable(Value),
                  "p.call passes pointers, numbers and plain structs. For any other parameter, such "
                  "as a tensor or a vector, call a function of your own that makes it.");

    template <class Function, class... Given>
    static Returned call(const char* packed, decltype(sizeof(0)) offset, Given&&... given) {
        offset += -offset % alignof(Value);
        alignas(Value) char copy[sizeof(Value)];
        __builtin_memcpy(copy, packed + offset, sizeof(Value));
        return unpacker<R, Remaining...>::template call<Function>(
            packed, offset + sizeof(Value), static_cast<Given&&>(given)...,
            static_cast<Next&&>(*reinterpret_cast<Value*>(copy)));
    }
};

template <class Pointer> struct host_function;
template <class R, class... T> struct host_function<R (*)(T...)> {
    using as_kernel = void (*)(typename by_value<T>::type...);

    template <class Function> static Returned kernelrig_body(const char* packed) {
        return unpacker<R, T...>::template call<Function>(packed, 0);
    }
};
template <class R, class... T>
struct host_function<R (*)(T...) noexcept> : host_function<R (*)(T...)> {};

// For probe.h: the type of a kernel that would take the same arguments.
template <class Pointer> using as_kernel = typename host_function<Pointer>::as_kernel;

}  // namespace kernelrig
