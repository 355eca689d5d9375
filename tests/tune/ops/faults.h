// y = 2 x, with the fault that FAULT names.
#include "dialect.h"

#define none 1
#define slow 2
#define syntax 3
#define compiler_crash 4
#define wrong 5
#define overrun 6
#define wild 7
#define endless 8

#if FAULT == syntax
this is not C
#elif FAULT == compiler_crash && defined(__clang__)
#pragma clang __debug crash
#endif

KERNEL twice(GLOBAL const float* x, GLOBAL float* y, int n, unsigned laps, unsigned reads) {
    const int i = ID;
    if (i >= n) return;
#if FAULT == compiler_crash && defined(__CUDACC_RTC__)  // an internal error, which NVRTC survives
    asm volatile("mov.b32 %9, %0;" ::"r"(n));
#endif
    int at = i;
    if (i == 0 && (FAULT == slow || FAULT == endless))  // each read waits for the one before
        for (unsigned lap = 0; lap < laps; ++lap)
            for (unsigned read = 0; read < reads; ++read)
                at = ((volatile GLOBAL const float*)x)[at] > 1e30f;
    y[i] = 2 * x[at] + (FAULT == wrong && i == 7);
    if (FAULT == overrun) y[n] = 0;
    if (FAULT == wild) y[(size_t)n << 36] = 0;
}
