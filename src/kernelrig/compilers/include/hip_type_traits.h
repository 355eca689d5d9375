// <type_traits> for hiprtc. ROCm 6 has a few traits built in, with which the host's header clashes.
// This adds the others that kernels commonly use.
#pragma once

#if HIP_VERSION_MAJOR >= 7 && __has_include_next(<type_traits>)
#include_next <type_traits>
#else
namespace std {

template <bool If, class Then, class Else> struct conditional { using type = Then; };
template <class Then, class Else> struct conditional<false, Then, Else> { using type = Else; };
template <bool If, class Then, class Else>
using conditional_t = typename conditional<If, Then, Else>::type;
template <bool If, class T = void> using enable_if_t = typename enable_if<If, T>::type;
template <class...> using void_t = void;

#define KERNELRIG_TRANSFORM(NAME)                                        \
    template <class T> struct NAME { using type = __##NAME(T); };        \
    template <class T> using NAME##_t = typename NAME<T>::type;
KERNELRIG_TRANSFORM(decay) KERNELRIG_TRANSFORM(make_signed) KERNELRIG_TRANSFORM(make_unsigned)
KERNELRIG_TRANSFORM(remove_const) KERNELRIG_TRANSFORM(remove_cv) KERNELRIG_TRANSFORM(remove_pointer)
KERNELRIG_TRANSFORM(underlying_type)
#undef KERNELRIG_TRANSFORM
template <class T> struct remove_reference { using type = __remove_reference_t(T); };
template <class T> using remove_reference_t = typename remove_reference<T>::type;

template <class T, class U> constexpr bool is_same_v = __is_same(T, U);
template <class T> constexpr bool is_arithmetic_v = __is_arithmetic(T);
template <class T> constexpr bool is_const_v = __is_const(T);
template <class T> constexpr bool is_floating_point_v = __is_floating_point(T);
template <class T> constexpr bool is_integral_v = __is_integral(T);
template <class T> constexpr bool is_pointer_v = __is_pointer(T);
template <class T> constexpr bool is_signed_v = is_signed<T>::value;
template <class T> constexpr bool is_unsigned_v = __is_unsigned(T);

}  // namespace std
#endif
