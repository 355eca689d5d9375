// Copies matrices with contiguous rows to rows that are made of whole, aligned pieces.
#include "pieces.cuh"

// One thread for each piece; the grid is (batch x rows, blocks along a row).
extern "C" __global__ void realign(Operands source, Operands target, int rows, int length) {
    const int batch = blockIdx.x / rows, row = blockIdx.x % rows;
    const int start = (blockIdx.y * blockDim.x + threadIdx.x) * PIECE;
    if (start >= length) return;
    Piece piece;
    if (is_inner_piece(start, length)) read_shifted(piece, &source(batch, row, start));
    else read_clipped(piece, &source(batch, row, start), length - start);
    reinterpret_cast<uint4&>(target(batch, row, start)) = {piece[0], piece[1], piece[2], piece[3]};
}
