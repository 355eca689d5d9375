// The element types of the tensor-core kernels, and their arguments, which half.py fills in.
#pragma once

#if T_bfloat16
#include <cuda_bf16.h>
using Half = __nv_bfloat16;
#define PTX_HALF "bf16"
#else
#include <cuda_fp16.h>
using Half = __half;
#define PTX_HALF "f16"
#endif

// A batch of matrices, with strides in elements.
template <typename Element>
struct Strided {
    Element* data;
    long long batch_stride, row_stride, column_stride;

    __device__ Element& operator()(unsigned batch, unsigned row, unsigned column) const {
        return data[batch * batch_stride + row * row_stride + column * column_stride];
    }
};

// What a and b are made of, and the factor of each of their sums. An instruction takes 32 bytes
// along k, whichever the type.
#if SCALED

struct Operand { unsigned char bits; };  // float8_e4m3fn
#define PTX_K "k32"
#define PTX_OPERANDS "e4m3.e4m3"

// A scale for each row of a and for each column of b; with a stride of 0, the same one.
struct Alpha {
    const float *of_rows, *of_columns;
    long long row_stride, column_stride;

    __device__ float of_row(unsigned row) const { return of_rows[row * row_stride]; }
    __device__ float of_column(unsigned column) const { return of_columns[column * column_stride]; }
};

#else

using Operand = Half;
#define PTX_K "k16"
#define PTX_OPERANDS PTX_HALF "." PTX_HALF

using Alpha = float;

#endif

using Operands = Strided<Operand>;
using Matrices = Strided<Half>;

constexpr int PIECE = 16 / sizeof(Operand);  // the elements in the widest load

__device__ constexpr int cdiv(int size, int part) { return (size + part - 1) / part; }

// Rounds two floats into one register; `first` lands at the lower address.
__device__ inline unsigned pack_halves(float first, float second) {
    unsigned pair;
    asm("cvt.rn." PTX_HALF "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}
