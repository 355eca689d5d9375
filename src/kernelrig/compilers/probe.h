// Put before every CUDA and HIP source. The name of kernelrig::probe<...> spells out the type
// of each parameter, and the host reads it from the mangled name. The kernels are not affected.
namespace kernelrig {

template <class... Parameters> struct list {};
#ifdef __NVCC__  // It drops an unused function. A variable would stay, and move the source's own.
template <class List> __device__ void probe() {}
#else
template <class List> __device__ char probe;
#endif

// Built-in types go by number, as demanglers differ on the newer ones. 0 is a class.
template <class T> struct builtin { static constexpr int code = 0; using name = T; };
#define KERNELRIG_BUILTIN(T, CODE) \
    template <> struct builtin<T> { static constexpr int code = CODE; using name = void; };
KERNELRIG_BUILTIN(void, 1)
KERNELRIG_BUILTIN(bool, 2)
KERNELRIG_BUILTIN(char, 3)
KERNELRIG_BUILTIN(signed char, 4)
KERNELRIG_BUILTIN(unsigned char, 5)
KERNELRIG_BUILTIN(short, 6)
KERNELRIG_BUILTIN(unsigned short, 7)
KERNELRIG_BUILTIN(int, 8)
KERNELRIG_BUILTIN(unsigned, 9)
KERNELRIG_BUILTIN(long, 10)
KERNELRIG_BUILTIN(unsigned long, 11)
KERNELRIG_BUILTIN(long long, 12)
KERNELRIG_BUILTIN(unsigned long long, 13)
KERNELRIG_BUILTIN(float, 14)
KERNELRIG_BUILTIN(double, 15)
#ifdef __HIP_DEVICE_COMPILE__
KERNELRIG_BUILTIN(_Float16, 16)
KERNELRIG_BUILTIN(__bf16, 17)
#endif
template <class T> struct builtin<T*> { static constexpr int code = 18; using name = void; };

// An element, without qualifiers or extents; an enum as its integer.
template <class T, bool = __is_enum(T)> struct bare { using type = T; };
template <class T> struct bare<T, true> { using type = __underlying_type(T); };
template <class T> struct element : bare<T> { static constexpr int constant = 0; };
template <class T> struct element<const T> : element<T> { static constexpr int constant = 1; };
template <class T> struct element<volatile T> : element<T> {};
template <class T> struct element<const volatile T> : element<const T> {};
template <class T, decltype(sizeof(0)) N> struct element<T[N]> : element<T> {};
template <class T, decltype(sizeof(0)) N> struct element<const T[N]> : element<const T> {};
template <class T, decltype(sizeof(0)) N> struct element<volatile T[N]> : element<T> {};

// Void and incomplete types have no size.
template <class T, class = void> struct extent { static constexpr int size = 0, align = 1; };
template <class T> struct extent<T, decltype(void(sizeof(T)))> {
    static constexpr int size = sizeof(T), align = alignof(T);
};
template <> struct extent<void> { static constexpr int size = 0, align = 1; };

template <int Pointer, int Const, int Code, int Size, int Align, class Name> struct parameter {};
template <int Pointer, class T, class E = typename element<T>::type>
using parameter_of = parameter<Pointer, element<T>::constant, builtin<E>::code, extent<E>::size,
                        extent<E>::align, typename builtin<E>::name>;
template <class T> struct describe { using type = parameter_of<0, T>; };
template <class T> struct describe<T*> { using type = parameter_of<1, T>; };

// What is no kernel gets an empty list, and the host reports it by name.
template <class Function> struct of { using type = list<>; };
template <class... T> struct of<void (*)(T...)> { using type = list<typename describe<T>::type...>; };

}  // namespace kernelrig
