// How the static type T lies in memory. All arithmetic is float32, so no 16-bit maths is needed.
#pragma once
#include "../portable.h"
#include "activation.h"

#if defined(T_float32)

typedef float Element;
FUNCTION float load(const GLOBAL Element* p) { return *p; }
FUNCTION void store(GLOBAL Element* p, float x) { *p = x; }

#elif defined(T_bfloat16)

#ifdef __OPENCL_VERSION__
typedef ushort Element;
#else
struct Element { unsigned short bits; };
#endif
FUNCTION float load(const GLOBAL Element* p) {
    return as_float((u32)*(const GLOBAL unsigned short*)p << 16);
}
FUNCTION void store(GLOBAL Element* p, float x) {
    u32 nearest_even = as_uint(x) + 0x7fff + (as_uint(x) >> 16 & 1);
    *(GLOBAL unsigned short*)p = x == x ? nearest_even >> 16 : 0x7fc0;
}

#elif defined(__OPENCL_VERSION__)  // float16, without cl_khr_fp16

typedef half Element;
FUNCTION float load(const GLOBAL Element* p) { return vload_half(0, p); }
FUNCTION void store(GLOBAL Element* p, float x) { vstore_half(x, 0, p); }

#elif defined(__HIP__)  // float16

struct Element { _Float16 value; };
FUNCTION float load(const Element* p) { return p->value; }
FUNCTION void store(Element* p, float x) { p->value = x; }

#else  // float16 on CUDA, where including cuda_fp16.h would slow every compilation

struct Element { unsigned short bits; };
FUNCTION float load(const Element* p) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(p->bits));
    return x;
}
FUNCTION void store(Element* p, float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(p->bits) : "f"(x)); }

#endif

// What a and b are made of: T, or with SCALED, float8_e4m3fn.
#ifdef SCALED

#ifdef __OPENCL_VERSION__
typedef uchar Operand;
#else
struct Operand { unsigned char bits; };
#endif
// A sign, four bits of exponent with a bias of 7, and three of mantissa. It has no infinities.
FUNCTION float load_operand(const GLOBAL Operand* p) {
    u32 bits = *(const GLOBAL unsigned char*)p, magnitude = bits & 0x7f;
    u32 normal = magnitude == 0x7f ? 0x7fc00000 : (magnitude << 20) + ((127 - 7) << 23);
    u32 subnormal = as_uint((float)magnitude / 512);
    return as_float(bits >> 7 << 31 | (magnitude < 8 ? subnormal : normal));
}

#else

typedef Element Operand;
FUNCTION float load_operand(const GLOBAL Operand* p) { return load(p); }

#endif

// The parameters of a stack of matrices: its address, then its three strides in elements.
#define MATRIX(x) GLOBAL Element *x, i64 x##_batch, i64 x##_row, i64 x##_col
#define OPERAND(x) GLOBAL Operand *x, i64 x##_batch, i64 x##_row, i64 x##_col
#define AT(x, batch, row, col) (x + (batch) * x##_batch + (row) * x##_row + (col) * x##_col)

#ifdef SCALED  // each row of a and each column of b has a scale; with a step of 0, the same one
#define ALPHA const GLOBAL float *a_scales, i64 a_step, const GLOBAL float *b_scales, i64 b_step
#define ALPHA_AT(row, col) (a_scales[(row) * a_step] * b_scales[(col) * b_step])
#else
#define ALPHA float alpha
#define ALPHA_AT(row, col) alpha
#endif

// *d = ACTIVATION(product + beta * *c), where c may be d, and is not read if beta is 0.
FUNCTION void finish(GLOBAL Element* d, float product, float beta, const GLOBAL Element* c) {
    store(d, ACTIVATION(beta == 0 ? product : product + beta * load(c)));
}
