// Arithmetic with no memory traffic. roofline.py knows how many FLOPs a round has in each MODE.
#include "dialect.h"

#if MODE == 0  // fused multiply-adds, in independent chains
#if ON_CPU
#define PASTE(type, lanes) type##lanes
#define VECTOR(type, lanes) PASTE(type, lanes)
typedef VECTOR(REAL, LANES) Lanes;
#else
typedef REAL Lanes;
#endif
#define EACH(DO) DO(0) DO(1) DO(2) DO(3) DO(4) DO(5) DO(6) DO(7) DO(8) DO(9) DO(10) DO(11)

KERNEL peak(GLOBAL Lanes* sink, u32 rounds) {
    const Lanes scale = sink[0], shift = sink[1];
#define START(i) Lanes chain##i = shift + (REAL)(i + THREAD);
#define STEP(i) chain##i = fma(chain##i, scale, shift);
#define ADD(i) + chain##i
    EACH(START)
#pragma unroll 16
    for (u32 round = 0; round < rounds; ++round) { EACH(STEP) }
    sink[2 + THREAD] = shift EACH(ADD);
}

#elif MODE == 1  // mma.sync, sm_80 to sm_89
#if BITS == 8  // twice the depth, from the same registers
#define MMA "mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 "
#else
#define MMA "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
#endif

KERNEL peak(float* sink, u32 rounds) {
    float d[8][4] = {};
    const u32 zero = sink[0];
    for (u32 round = 0; round < rounds; ++round)
#pragma unroll
        for (int i = 0; i < 8; ++i)
            asm volatile(MMA "{%0,%1,%2,%3}, {%4,%4,%4,%4}, {%4,%4}, {%0,%1,%2,%3};"
                         : "+f"(d[i][0]), "+f"(d[i][1]), "+f"(d[i][2]), "+f"(d[i][3]) : "r"(zero));
    float total = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) total += d[i][0];
    sink[2 + THREAD] = total;
}

#else  // wgmma, sm_90
#if BITS == 8  // twice the depth, from the same bytes; it cannot transpose its operands
#define WGMMA "wgmma.mma_async.sync.aligned.m64n128k32.f32.e4m3.e4m3"
#define TRANSPOSES ""
#else
#define WGMMA "wgmma.mma_async.sync.aligned.m64n128k16.f32.f16.f16"
#define TRANSPOSES ", 0, 0"
#endif
#define FOUR(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3])
#define SIXTEEN(i) FOUR(i), FOUR(i + 4), FOUR(i + 8), FOUR(i + 12)

KERNEL peak(float* sink, u32 rounds) {
    __shared__ alignas(1024) u32 tile[128 * 32];
    for (u32 i = threadIdx.x; i < 128 * 32; i += blockDim.x) tile[i] = 0;
    asm volatile("fence.proxy.async.shared::cta;");
    __syncthreads();
    // Rows of 128 bytes, swizzled, in groups of eight.
    const u64 b = (u64)(__cvta_generic_to_shared(tile) >> 4 & 0x3FFF) | 64ull << 32 | 1ull << 62;
    float d[64] = {};
    for (u32 round = 0; round < rounds; ++round) {
        asm volatile("wgmma.fence.sync.aligned;");
#pragma unroll
        for (int i = 0; i < 8; ++i)
            asm volatile(
                WGMMA " {"
                "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17,%18,%19,%20,%21,"
                "%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,"
                "%42,%43,%44,%45,%46,%47,%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,"
                "%62,%63}, %64, %64, 1, 1, 1" TRANSPOSES ";"
                : SIXTEEN(0), SIXTEEN(16), SIXTEEN(32), SIXTEEN(48) : "l"(b));
        asm volatile("wgmma.commit_group.sync.aligned;\nwgmma.wait_group.sync.aligned 0;");
    }
    sink[2 + THREAD] = d[0];
}
#endif
