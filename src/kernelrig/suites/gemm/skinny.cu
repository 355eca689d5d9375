// d = ACTIVATION(alpha * a @ b + beta * c) when a has few rows: the time goes into reading b once.
//
// A tile of d is ROWS x COLUMNS. There are too few tiles to keep the memory system busy, so k is
// dealt out in chunks of 64 bytes to the WARPS warps of each of SPLIT blocks. A warp reads its
// chunks straight into registers and multiplies them on the tensor cores. The warps' sums meet in
// shared memory; the blocks' sums meet either in their cluster's shared memory (IN_CLUSTER, for
// Hopper) or in the workspace, where a second kernel adds them up. Both add in a fixed order.
//
// fp8 (SCALED), rows at any address (UNALIGNED) and PREFETCH need B_K_MAJOR. With PDL, the next
// kernel is launched while the sums are added up. PREFETCH is for a chain of these kernels: the
// next is launched a step earlier, and keeps the memory busy while it waits. Alone, it is slower.
//
// A whole call takes a few microseconds, in which every instruction shows: sizes are clamped once,
// not tested for each element, and there is no software pipeline, because more warps do as well.

#include "activation.h"
#include "half.cuh"
#include "pieces.cuh"
#include "sm90.cuh"

constexpr int CHUNK = 4 * PIECE;
constexpr int CLUSTER = IN_CLUSTER ? SPLIT : 1;
constexpr int GROUPS = ROWS / 8;           // mma takes eight rows of a at a time
constexpr int LANE_COLUMNS = COLUMNS / 8;  // a warp's lanes form 8 (along n) x 4 (along k)

// Reads data that is used once. Fetching 256 bytes at a time pays when their other readers keep
// step: warps of this block along k, or unsplit neighbouring blocks along n.
#if B_K_MAJOR || SPLIT == 1
#define STREAM LOAD ".L1::no_allocate.L2::256B"
#else
#define STREAM LOAD ".L1::no_allocate"
#endif

__device__ void stream(unsigned (&words)[4], const Operand* from) {
    asm(STREAM ".v4.u32 {%0, %1, %2, %3}, [%4];"
        : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "l"(from));
}

__device__ void stream(unsigned (&words)[2], const Operand* from) {
    asm(STREAM ".v2.u32 {%0, %1}, [%2];" : "=r"(words[0]), "=r"(words[1]) : "l"(from));
}

// One lane's part of a chunk of b: PIECE values of k by LANE_COLUMNS, as lines that are contiguous
// in memory. word(column, i) holds the i-th quarter of those values, as mma wants them.
struct Fragment {
#if B_K_MAJOR
    static constexpr int LINES = LANE_COLUMNS;
    unsigned lines[LINES][4];

    __device__ unsigned word(int column, int i) const { return lines[column][i]; }
#else
    static constexpr int LINES = 8;
    unsigned lines[LINES][LANE_COLUMNS / 2];

    __device__ unsigned word(int column, int i) const {
        return __byte_perm(lines[2 * i][column / 2], lines[2 * i + 1][column / 2],
                           column % 2 ? 0x7632 : 0x5410);
    }
#endif
};

// Two columns by two rows of d. The product is transposed, so that b fills mma's larger operand.
struct Quad {
    float sums[2][2];  // [column][row]

    // Adds words i and i + 1 along k. Any order of k will do, as long as a and b agree on it.
    __device__ void add(const Fragment& b, int column, int i, unsigned a0, unsigned a1) {
        asm("mma.sync.aligned.m16n8" PTX_K ".row.col.f32." PTX_OPERANDS ".f32"
            " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(sums[0][0]), "+f"(sums[0][1]), "+f"(sums[1][0]), "+f"(sums[1][1])
            : "r"(b.word(column, i)), "r"(b.word(column + 1, i)), "r"(b.word(column, i + 1)),
              "r"(b.word(column + 1, i + 1)), "r"(a0), "r"(a1));
    }
};

// Lane l holds rows 8 * group + 2 * (l % 4) and the next, from column l / 4 * LANE_COLUMNS on.
using Quads = Quad[GROUPS][LANE_COLUMNS / 2];

// The grid is (SPLIT x tiles along m, tiles along n, batch).
struct Tile {
    int split = blockIdx.x % SPLIT, top = blockIdx.x / SPLIT * ROWS;
    int left = blockIdx.y * COLUMNS, batch = blockIdx.z;
};

struct Element {
    int batch, row, column;
};

// Starts the first chunks of the first blocks on their way to the L2 cache: about as much as the
// memory delivers between two kernels. More is slower.
__device__ void prefetch(Tile tile, const Operands& b, int n, int k) {
    constexpr int TOTAL_NBYTES = 6 << 20, LENGTH = WARPS * CHUNK, NBYTES = LENGTH * sizeof(Operand);
    const unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    if (block >= TOTAL_NBYTES / (COLUMNS * NBYTES) || threadIdx.x >= COLUMNS) return;
    const int start = tile.split * LENGTH, column = tile.left + threadIdx.x;
    if (column < n && start + LENGTH <= k) prefetch_to_l2(&b(tile.batch, start, column), NBYTES);
}

// Sums this warp's chunks. Lanes beyond the edge of d repeat valid work, which is never stored.
__device__ void multiply(Quads& quads, Tile tile, const Operands& a, const Operands& b, int m,
                         int n, int k) {
    constexpr int STEP = SPLIT * WARPS * CHUNK;
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const int first = (tile.split * WARPS + warp) * CHUNK, lane_k = lane % 4 * PIECE;
    const int column = min(tile.left + lane / 4 * LANE_COLUMNS, n - (B_K_MAJOR ? 1 : LANE_COLUMNS));
    const long long k_stride = B_K_MAJOR ? 1 : b.row_stride;
    const Operand* next_b = &b(tile.batch, first + lane_k, column);

#pragma unroll 1
    for (int k0 = first; k0 < k; k0 += STEP, next_b += STEP * k_stride) {
#if PREFETCH
        if (k0 + STEP >= k) let_next_kernel_start();
#endif
        Fragment from_b = {};
        Piece from_a[GROUPS] = {};
        const auto read_chunk = [&](auto read_a, auto read_b) {
            const Operand* source = next_b;
#pragma unroll
            for (int line = 0; line < Fragment::LINES; ++line) {
                read_b(from_b.lines[line], source);
                if (!B_K_MAJOR) source += b.row_stride;
                else if (column + line + 1 < n) source += b.column_stride;
            }
#pragma unroll
            for (int group = 0; group < GROUPS; ++group) {
                const Operand* row = &a(tile.batch, min(tile.top + 8 * group + lane / 4, m - 1), 0);
                read_a(from_a[group], row + k0 + lane_k);
            }
        };
#if UNALIGNED
        const auto clipped = [&](Piece& to, auto from) { read_clipped(to, from, k - k0 - lane_k); };
        if (is_inner_piece(k0 + lane_k, k)) read_chunk(read_shifted, read_shifted);
        else if (k0 + lane_k < k) read_chunk(clipped, clipped);
#else
        const auto streamed = [](auto& to, auto from) { stream(to, from); };
        if (k0 + lane_k < k) read_chunk(read_aligned, streamed);
#endif
#pragma unroll
        for (int group = 0; group < GROUPS; ++group)
#pragma unroll
            for (int j = 0; j < LANE_COLUMNS / 2; ++j) {
                quads[group][j].add(from_b, 2 * j, 0, from_a[group][0], from_a[group][1]);
                quads[group][j].add(from_b, 2 * j, 2, from_a[group][2], from_a[group][3]);
            }
    }
}

// Computes the tile's sums over the cluster, and gives each to `output`.
// Row r is added up by block r % CLUSTER, to which every warp sends its part of that row.
template <typename Output>
__device__ void sum_tile(Tile tile, const Operands& a, const Operands& b, int m, int n, int k,
                         const Output& output) {
    constexpr int SLOTS = cdiv(ROWS, CLUSTER), SENDERS = CLUSTER * WARPS, THREADS = 32 * WARPS;
    constexpr int PASSES = cdiv(SLOTS * COLUMNS, THREADS);
    __shared__ alignas(16) float inbox[SLOTS][SENDERS][COLUMNS];
    __shared__ Barrier delivered;

    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, rank = tile.split % CLUSTER;
    const int rows = min(ROWS, m - tile.top), own_rows = cdiv(rows - rank, CLUSTER);
    if constexpr (CLUSTER > 1) {
        if (threadIdx.x == 0) {
            delivered.init(1);
            delivered.arrive_expecting(own_rows * sizeof(inbox[0]));
        }
        cluster_arrive();
    }

    const auto for_each_own = [&](auto visit) {
#pragma unroll
        for (int pass = 0; pass < PASSES; ++pass) {
            const unsigned index = pass * THREADS + threadIdx.x;
            const int slot = index / COLUMNS, column = index % COLUMNS;
            if (slot >= own_rows || tile.left + column >= n) continue;
            visit(pass, slot, Element{tile.batch, tile.top + slot * CLUSTER + rank,
                                      tile.left + column});
        }
    };

    Quads quads = {};
    typename Output::Terms terms[PASSES];
#if PREFETCH
    prefetch(tile, b, n, k);
#endif
#if PDL
    wait_for_previous_kernel();
#endif
    multiply(quads, tile, a, b, m, n, k);
#if PDL
    let_next_kernel_start();
#endif
    for_each_own([&](int pass, int, Element at) { terms[pass] = output.read(at); });

    if constexpr (CLUSTER > 1) cluster_wait();
#pragma unroll
    for (int i = 0; i < 2 * GROUPS; ++i) {
        const unsigned row = i / 2 * 8 + lane % 4 * 2 + i % 2;
        if (row >= rows) break;
#pragma unroll
        for (int column = 0; column < LANE_COLUMNS; column += 4) {
            const Quad &left = quads[i / 2][column / 2], &right = quads[i / 2][column / 2 + 1];
            const float4 sums{left.sums[0][i % 2], left.sums[1][i % 2], right.sums[0][i % 2],
                              right.sums[1][i % 2]};
            float* slot = inbox[row / CLUSTER][rank * WARPS + warp] + lane / 4 * LANE_COLUMNS;
            if constexpr (CLUSTER > 1) send(sums, slot + column, delivered, row % CLUSTER);
            else *reinterpret_cast<float4*>(slot + column) = sums;
        }
    }
    if constexpr (CLUSTER == 1) __syncthreads();

    for_each_own([&](int pass, int slot, Element at) {
        if constexpr (CLUSTER > 1) delivered.wait(0);
        float sum = 0;
#pragma unroll
        for (const auto& part : inbox[slot]) sum += part[at.column - tile.left];
        output.write(at, sum, terms[pass]);
    });
}

// Takes sums to d. What it needs from memory is read before the sums meet, which hides the wait.
struct Epilogue {
    const Matrices &c, &d;
    const Alpha& alpha;
    const float beta;

    struct Terms {
        Half c;
#if SCALED
        float of_row, of_column;
#endif
    };

    __device__ Terms read(Element at) const {
        Terms terms = {};
        if (beta != 0) terms.c = c(at.batch, at.row, at.column);
#if SCALED
        terms.of_row = alpha.of_row(at.row), terms.of_column = alpha.of_column(at.column);
#endif
        return terms;
    }

    __device__ void write(Element at, float sum, Terms terms) const {
#if SCALED
        sum *= terms.of_row * terms.of_column;
#else
        sum *= alpha;
#endif
        if (beta != 0) sum += beta * float(terms.c);
        d(at.batch, at.row, at.column) = Half(ACTIVATION(sum));
    }
};

#if IN_CLUSTER

extern "C" __global__ void __launch_bounds__(32 * WARPS)
skinny_gemm(Operands a, Operands b, Matrices c, Matrices d, Alpha alpha, float beta, int m, int n,
            int k) {
    sum_tile(Tile(), a, b, m, n, k, Epilogue{c, d, alpha, beta});
}

#else

// The workspace is float[batch][m][SPLIT][n].
__device__ long long partial_index(Element at, int split, int m, int n) {
    return ((static_cast<long long>(at.batch) * m + at.row) * SPLIT + split) * n + at.column;
}

struct ToWorkspace {
    float* partials;
    int split, m, n;

    struct Terms {};
    __device__ Terms read(Element) const { return {}; }

    __device__ void write(Element at, float sum, Terms) const {
        partials[partial_index(at, split, m, n)] = sum;
    }
};

extern "C" __global__ void __launch_bounds__(32 * WARPS)
skinny_partials(Operands a, Operands b, float* partials, int m, int n, int k) {
    const Tile tile;
    sum_tile(tile, a, b, m, n, k, ToWorkspace{partials, tile.split, m, n});
}

// One thread for each element of d; the grid is (blocks along n, m, batch).
extern "C" __global__ void skinny_finish(const float* partials, Matrices c, Matrices d, Alpha alpha,
                                         float beta, int m, int n) {
    const Element at{int(blockIdx.z), int(blockIdx.y), int(blockIdx.x * blockDim.x + threadIdx.x)};
    if (at.column >= n) return;
    const Epilogue epilogue{c, d, alpha, beta};
    float sum = 0;
#pragma unroll
    for (int split = 0; split < SPLIT; ++split) sum += partials[partial_index(at, split, m, n)];
    epilogue.write(at, sum, epilogue.read(at));
}

#endif
