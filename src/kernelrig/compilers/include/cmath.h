// <cmath>: the compiler's built-in functions, under their names in std. <cuda/std/cmath> has the
// same ones, but takes dozens of times as long to compile as a small kernel.
#pragma once
#include <math.h>

namespace std {

using ::abs;
using ::isfinite;
using ::isinf;
using ::isnan;
using ::signbit;

#define KERNELRIG_MATH(NAME) using ::NAME; using ::NAME##f;
#ifdef __HIP__
#define KERNELRIG_UNARY(NAME) KERNELRIG_MATH(NAME)
#else  // NVRTC's built-in functions take no integers
#define KERNELRIG_UNARY(NAME) \
    KERNELRIG_MATH(NAME)      \
    template <class I, class = decltype(I() % 2)> __device__ double NAME(I x) { return ::NAME(double(x)); }
template <class I, class J, class = decltype(I() % J())>
__device__ double pow(I x, J y) { return ::pow(double(x), double(y)); }
#endif

KERNELRIG_UNARY(acos) KERNELRIG_UNARY(acosh) KERNELRIG_UNARY(asin) KERNELRIG_UNARY(asinh)
KERNELRIG_UNARY(atan) KERNELRIG_UNARY(atanh) KERNELRIG_UNARY(cbrt) KERNELRIG_UNARY(ceil)
KERNELRIG_UNARY(cos) KERNELRIG_UNARY(cosh) KERNELRIG_UNARY(erf) KERNELRIG_UNARY(erfc)
KERNELRIG_UNARY(exp) KERNELRIG_UNARY(exp2) KERNELRIG_UNARY(expm1) KERNELRIG_UNARY(fabs)
KERNELRIG_UNARY(floor) KERNELRIG_UNARY(lgamma) KERNELRIG_UNARY(log) KERNELRIG_UNARY(log10)
KERNELRIG_UNARY(log1p) KERNELRIG_UNARY(log2) KERNELRIG_UNARY(logb) KERNELRIG_UNARY(nearbyint)
KERNELRIG_UNARY(rint) KERNELRIG_UNARY(round) KERNELRIG_UNARY(sin) KERNELRIG_UNARY(sinh)
KERNELRIG_UNARY(sqrt) KERNELRIG_UNARY(tan) KERNELRIG_UNARY(tanh) KERNELRIG_UNARY(tgamma)
KERNELRIG_UNARY(trunc)

KERNELRIG_MATH(atan2) KERNELRIG_MATH(copysign) KERNELRIG_MATH(fdim) KERNELRIG_MATH(fma)
KERNELRIG_MATH(fmax) KERNELRIG_MATH(fmin) KERNELRIG_MATH(fmod) KERNELRIG_MATH(frexp)
KERNELRIG_MATH(hypot) KERNELRIG_MATH(ilogb) KERNELRIG_MATH(ldexp) KERNELRIG_MATH(llrint)
KERNELRIG_MATH(llround) KERNELRIG_MATH(lrint) KERNELRIG_MATH(lround) KERNELRIG_MATH(modf)
KERNELRIG_MATH(nan) KERNELRIG_MATH(nextafter) KERNELRIG_MATH(pow) KERNELRIG_MATH(remainder)
KERNELRIG_MATH(remquo) KERNELRIG_MATH(scalbln) KERNELRIG_MATH(scalbn)

#undef KERNELRIG_UNARY
#undef KERNELRIG_MATH

}  // namespace std
