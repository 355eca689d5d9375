// Sixteen elements at a time, for the CPU kernels. OpenCL only.
#pragma once
#include "element.h"

#define LANES 16

// Without AVX-512, clang warns of every call that passes such a vector, inlined or not.
#pragma clang diagnostic ignored "-Wpsabi"

// A CPU runs each work-item as one thread's task. The hint keeps the compiler from spreading
// work-items over the vector lanes, which these kernels fill themselves.
#define TASK __attribute__((vec_type_hint(float16))) KERNEL(1)

FUNCTION float16 load_vector(const GLOBAL Element* p) {
#if defined(T_float32)
    return vload16(0, p);
#elif defined(T_bfloat16)
    return as_float16(convert_uint16(vload16(0, p)) << 16);
#else
    return vload_half16(0, p);
#endif
}

// Up to LANES elements, `stride` apart; the lanes from `count` on are zero.
FUNCTION float16 load_lanes(const GLOBAL Element* p, i64 stride, i64 count) {
    if (stride == 1 && count >= LANES) return load_vector(p);
    float lanes[LANES];
    for (int i = 0; i < LANES; i++) lanes[i] = i < count ? load(p + i * stride) : 0.0f;
    return vload16(0, lanes);
}

// `finish` for the first `count` lanes.
static void finish_lanes(GLOBAL Element* d, i64 d_stride, float16 products, float beta,
                         const GLOBAL Element* c, i64 c_stride, i64 count) {
#ifdef T_float32
    if (d_stride == 1 && count >= LANES) {
        vstore16(beta == 0 ? products : products + beta * load_lanes(c, c_stride, count), 0, d);
        for (int i = 0; i < LANES; i++) d[i] = ACTIVATION(d[i]);
        return;
    }
#endif
    float lanes[LANES];
    vstore16(products, 0, lanes);
    for (int i = 0; i < at_most(count, LANES); i++)
        finish(d + i * d_stride, lanes[i], beta, c + i * c_stride);
}
