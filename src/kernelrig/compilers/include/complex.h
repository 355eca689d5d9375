// <complex> for NVRTC.
#pragma once
#include <cuda/std/complex>

namespace std {

using namespace ::cuda::std;

// The names that <cmath> declares in std would hide these overloads in cuda::std.
#define KERNELRIG_COMPLEX(NAME)                                          \
    template <class Z, class... More, class = typename Z::value_type>    \
    __device__ auto NAME(const Z& z, const More&... more)                \
        -> decltype(::cuda::std::NAME(z, more...)) { return ::cuda::std::NAME(z, more...); }
KERNELRIG_COMPLEX(abs) KERNELRIG_COMPLEX(cos) KERNELRIG_COMPLEX(cosh) KERNELRIG_COMPLEX(exp)
KERNELRIG_COMPLEX(log) KERNELRIG_COMPLEX(log10) KERNELRIG_COMPLEX(pow) KERNELRIG_COMPLEX(sin)
KERNELRIG_COMPLEX(sinh) KERNELRIG_COMPLEX(sqrt) KERNELRIG_COMPLEX(tan) KERNELRIG_COMPLEX(tanh)
#undef KERNELRIG_COMPLEX

}  // namespace std
