// Where a persistent kernel's tiles lie, and in which order it takes them.
#pragma once

struct TilePlace {
    int batch, row, column;
};

// The place of the `index`-th of batches of `rows` x `columns` tiles. The order runs down the
// columns of a band of BAND rows, so that the tiles in progress form a rough square and share their
// operands in the L2 cache.
template <int BAND>
__device__ TilePlace tile_place(unsigned index, unsigned rows, unsigned columns) {
    const unsigned batch = index / (rows * columns), in_batch = index % (rows * columns);
    const unsigned top = in_batch / (BAND * columns) * BAND, in_band = in_batch - top * columns;
    const unsigned height = min(BAND, rows - top);
    return {int(batch), int(top + in_band % height), int(in_band / height)};
}

// The start of a tile that is moved back until it ends within `size`, if it can. The copy engine
// takes five times as long over a line outside an array as over one inside.
__device__ inline int moved_inside(int start, int extent, int size) {
    return max(min(start, size - extent), 0);
}
