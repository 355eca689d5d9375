// Ways to read one piece, the 16 bytes that a lane takes from a row of an operand.
#pragma once

#include "half.cuh"

using Piece = unsigned[4];

// With PDL, the kernel before may still be writing as this one starts, which rules out the
// read-only path.
#if PDL
#define LOAD "ld.global"
#else
#define LOAD "ld.global.nc"
#endif

// An aligned piece that other warps read too.
__device__ inline void read_aligned(Piece& piece, const Operand* from) {
    const uint4* words = reinterpret_cast<const uint4*>(from);
#if PDL
    const uint4 loaded = *words;
#else
    const uint4 loaded = __ldg(words);
#endif
    piece[0] = loaded.x, piece[1] = loaded.y, piece[2] = loaded.z, piece[3] = loaded.w;
}

// Whether the piece at element `start` of a row has a whole piece of that row on either side.
__device__ inline bool is_inner_piece(int start, int length) {
    return start >= PIECE && start + 2 * PIECE <= length;
}

// An inner piece at any address, cut from the two aligned pieces that it straddles.
__device__ inline void read_shifted(Piece& piece, const Operand* from) {
    const unsigned offset = reinterpret_cast<unsigned long long>(from) % 16;
    const Operand* aligned = from - offset / sizeof(Operand);
    Piece low, high;
    read_aligned(low, aligned);
    read_aligned(high, aligned + PIECE);
    unsigned words[] = {low[0], low[1], low[2], low[3], high[0], high[1], high[2], high[3]};
    // Registers cannot be indexed, so the words move down in steps of two and one.
#pragma unroll
    for (int i = 0; i < 6; ++i) words[i] = offset & 8 ? words[i + 2] : words[i];
#pragma unroll
    for (int i = 0; i < 5; ++i) words[i] = offset & 4 ? words[i + 1] : words[i];
#pragma unroll
    for (int i = 0; i < 4; ++i) piece[i] = __funnelshift_r(words[i], words[i + 1], offset % 4 * 8);
}

// Any piece, byte by byte. Zeros follow its first `count` elements.
__device__ inline void read_clipped(Piece& piece, const Operand* from, int count) {
    const unsigned char* bytes = reinterpret_cast<const unsigned char*>(from);
#pragma unroll
    for (unsigned& word : piece) word = 0;
#pragma unroll
    for (int i = 0; i < 16; ++i)
        if (i / int(sizeof(Operand)) < count) piece[i / 4] |= unsigned(bytes[i]) << i % 4 * 8;
}
