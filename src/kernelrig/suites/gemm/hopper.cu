// d = ACTIVATION(alpha * a @ b + beta * c) on Hopper's tensor cores.
//
// One block stays on each multiprocessor and takes BLOCK_M x BLOCK_N tiles of d in turn. Inside it,
// a producer thread has the copy engine (TMA) fill a ring of stages with slices of a and b, and one
// or two consumer warpgroups multiply them with wgmma. The producer runs ahead into the next tile
// while the consumers write out the last. The CLUSTER blocks of a cluster take tiles one above the
// other and so need the same slices of b: each reads a share, and multicasts it to all.
//
// The copy engine clips every access to its array, so ragged edges need no checks here. It stores
// only aligned rows, so with UNALIGNED, the consumers write d themselves.

#include "activation.h"
#include "half.cuh"
#include "sm90.cuh"
#include "tile_order.cuh"
#include "wgmma.cuh"

constexpr int BLOCK_K = 8 * PIECE;                // the widest swizzle
constexpr int CONSUMERS = BLOCK_M == 64 ? 1 : 2;  // warpgroups
constexpr int SLABS = BLOCK_M / 64 / CONSUMERS;   // of 64 rows, for each consumer

// The widest run of elements that both divides `extent` and is a swizzle's width.
__device__ constexpr int panel_width(int extent) { return extent % 64 == 0 ? 64 : 32; }

// EXTENT rows of a, or columns of b, by BLOCK_K, as swizzled lines along the contiguous axis. With
// k contiguous that is one panel of EXTENT lines; otherwise, several panels of BLOCK_K lines.
template <int EXTENT, bool K_MAJOR, int SHARERS>
struct alignas(1024) Slice {
    static constexpr int WIDTH = K_MAJOR ? BLOCK_K : panel_width(EXTENT);
    static constexpr int LINES = K_MAJOR ? EXTENT : BLOCK_K;
    static constexpr int PANELS = K_MAJOR ? 1 : EXTENT / WIDTH;

    Operand panels[PANELS][LINES][WIDTH];

    // Fetches this block's share of the lines for all the blocks that need them.
    __device__ void load(const TensorMap& map, int batch, int start, int k, Barrier& full) {
        const int line = blockIdx.x % SHARERS * (LINES / SHARERS);
#pragma unroll
        for (int panel = 0; panel < PANELS; ++panel) {
            const int x = K_MAJOR ? k : start + panel * WIDTH;
            const int y = (K_MAJOR ? start : k) + line;
            if (SHARERS == 1) map.load(panels[panel][line], x, y, batch, full);
            else map.multicast(panels[panel][line], x, y, batch, full, (1 << SHARERS) - 1);
        }
    }

    // The part from row or column `start` and from `k` on, for wgmma.
    __device__ unsigned long long descriptor(int start, int k) const {
        const unsigned offset = start * BLOCK_K + (K_MAJOR ? k : k * WIDTH);
        return matrix_descriptor<WIDTH * sizeof(Operand)>(shared_address(this), sizeof(panels[0])) +
               offset / PIECE;
    }
};

struct Stage {
    Slice<BLOCK_M, A_K_MAJOR, 1> a;
    Slice<BLOCK_N, B_K_MAJOR, CLUSTER> b;
};

// Results leave in patches of one warp's 16 rows, each filled while the one before is copied out.
constexpr int PATCH_WIDTH = panel_width(BLOCK_N);
using Patch = Half[16][PATCH_WIDTH];
using Patches = Patch[CONSUMERS * 4][2];

// As many stages as fit in the 227 KiB that a block can have, less one KiB for the barriers.
constexpr int STAGES = (226 * 1024 - sizeof(Patches)) / sizeof(Stage);

struct Shared {
    Stage stages[STAGES];
    Patches patches;
    Barrier full[STAGES];   // the stage's bytes have landed
    Barrier empty[STAGES];  // every consumer warp of the cluster is done with the stage
};

struct RingPosition {
    int stage = 0, parity = 0;

    __device__ void advance() {
        if (++stage == STAGES) stage = 0, parity ^= 1;
    }
};

struct Tile {
    int batch, row, column;
};

// Which tiles this block takes. A tile at an edge may be moved back over its neighbour, and then
// both write the same values there. That needs an aligned start, and a c that cannot be d.
struct Schedule {
    static constexpr int HEIGHT = CLUSTER * BLOCK_M;

    int rows, columns, count;  // of a cluster's HEIGHT x BLOCK_N pieces of d
    int bottom, right;         // at which tiles end

    __device__ Schedule(int batches, int m, int n, bool may_overlap)
        : rows(cdiv(m, HEIGHT)), columns(cdiv(n, BLOCK_N)), count(batches * rows * columns),
          bottom(may_overlap && (A_K_MAJOR || m % 8 == 0) ? m : rows * HEIGHT),
          right(may_overlap && n % 8 == 0 ? n : columns * BLOCK_N) {}

    template <typename Visit>
    __device__ void for_each_tile(Visit visit) const {
        for (int index = blockIdx.x / CLUSTER; index < count; index += gridDim.x / CLUSTER) {
            const TilePlace place = tile_place<2048 / HEIGHT>(index, rows, columns);
            const int row = place.row * HEIGHT + blockIdx.x % CLUSTER * BLOCK_M;
            visit(Tile{place.batch, moved_inside(row, BLOCK_M, bottom),
                       moved_inside(place.column * BLOCK_N, BLOCK_N, right)});
        }
    }
};

__device__ void produce(Shared& shared, const Schedule& schedule, const TensorMap& a,
                        const TensorMap& b, int m, int k) {
    // The box of a has at most m lines. What a stage holds below them reaches no row of d.
    const int unread_lines = A_K_MAJOR ? max(BLOCK_M - m, 0) : 0;
    RingPosition ring;
    schedule.for_each_tile([&](Tile tile) {
        for (int k0 = 0; k0 < k; k0 += BLOCK_K, ring.advance()) {
            Stage& stage = shared.stages[ring.stage];
            Barrier& full = shared.full[ring.stage];
            shared.empty[ring.stage].wait(ring.parity ^ 1);
            full.arrive_expecting(sizeof(Stage) - unread_lines * sizeof(Operand[BLOCK_K]));
            stage.a.load(a, tile.batch, tile.row, k0, full);
            stage.b.load(b, tile.batch, tile.column, k0, full);
        }
    });
    // A block's shared memory must outlive its neighbour's last arrivals at its barriers.
    for (int left = CLUSTER > 1 ? STAGES : 0; left > 0; --left, ring.advance())
        shared.empty[ring.stage].wait(ring.parity ^ 1);
}

using Sums = float[BLOCK_N / 2];

#if SCALED

// Sums over k for the slabs from row `top` of the tile on. With fp8, the tensor cores keep only
// about 14 bits of a sum, so they sum one stage at a time, and the stages are added in float32.
__device__ void multiply(Sums (&sums)[SLABS], Shared& shared, RingPosition& ring, int top, int k) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (Sums& slab : sums)
#pragma unroll
        for (float& sum : slab) sum = 0;
    Sums of_stage;
    for (int k0 = 0; k0 < k; k0 += BLOCK_K, ring.advance()) {
        const Stage& stage = shared.stages[ring.stage];
        shared.full[ring.stage].wait(ring.parity);
#pragma unroll
        for (int slab = 0; slab < SLABS; ++slab) {
            wgmma_claim<BLOCK_N>(of_stage);
            wgmma_begin();
#pragma unroll
            for (int step = 0; step < BLOCK_K; step += 2 * PIECE)
                wgmma<BLOCK_N>(of_stage, stage.a.descriptor(top + 64 * slab, step),
                               stage.b.descriptor(0, step), step > 0);
            wgmma_commit();
            wgmma_wait<0>();
            wgmma_claim<BLOCK_N>(of_stage);
            if (slab == SLABS - 1 && lane < CLUSTER) shared.empty[ring.stage].arrive_in(lane);
#pragma unroll
            for (int i = 0; i < BLOCK_N / 2; ++i) sums[slab][i] += of_stage[i];
        }
    }
}

#else

// Sums over k for the slabs from row `top` of the tile on. One stage's products are queued before
// the previous stage's are awaited, so the tensor cores never run dry.
__device__ void multiply(Sums (&sums)[SLABS], Shared& shared, RingPosition& ring, int top, int k) {
    const int lane = threadIdx.x % 32;
    int previous = 0;
    for (int k0 = 0; k0 < k; k0 += BLOCK_K, ring.advance()) {
        const Stage& stage = shared.stages[ring.stage];
        shared.full[ring.stage].wait(ring.parity);
        wgmma_begin();
#pragma unroll
        for (int step = 0; step < BLOCK_K; step += 2 * PIECE)
#pragma unroll
            for (int slab = 0; slab < SLABS; ++slab)
                wgmma<BLOCK_N>(sums[slab], stage.a.descriptor(top + 64 * slab, step),
                               stage.b.descriptor(0, step), k0 > 0 || step > 0);
        wgmma_commit();
        wgmma_wait<1>();
        if (k0 > 0 && lane < CLUSTER) shared.empty[previous].arrive_in(lane);
        previous = ring.stage;
    }
    wgmma_wait<0>();
    if (lane < CLUSTER) shared.empty[previous].arrive_in(lane);
#pragma unroll
    for (Sums& slab : sums) wgmma_claim<BLOCK_N>(slab);
}

#endif

// Where sums[i] lies in d, for the warp's 16 rows at `corner`.
__device__ int row_of(Tile corner, int i) {
    return corner.row + i / 2 % 2 * 8 + int(threadIdx.x % 32) / 4;
}
__device__ int column_of(Tile corner, int i) {
    return corner.column + i / 4 * 8 + int(threadIdx.x % 32) % 4 * 2 + i % 2;
}

// Turns sums into alpha * sums + beta * c. What all of a tile's rows share is read before it is
// multiplied. Sums beyond the edge are never stored, so any valid element will do for them.
struct Epilogue {
    const Alpha& alpha;
    const float beta;
    const Matrices& c;
    const int m, n;
    ColumnValues<Half, BLOCK_N> bias = {};
#if SCALED
    ColumnValues<float, BLOCK_N> scales = {};
#endif

    __device__ void prepare(Tile tile) {
        const auto column = [&](int i) { return min(tile.column + i, n - 1); };
        if (beta != 0 && c.row_stride == 0)
            bias.fill([&](int i) { return c(tile.batch, 0, column(i)); });
#if SCALED
        scales.fill([&](int i) { return alpha.of_column(column(i)); });
#endif
    }

    __device__ void apply(Sums& sums, Tile corner) const {
        const auto row = [&](int i) { return min(row_of(corner, i), m - 1); };
#pragma unroll
        for (int i = 0; i < BLOCK_N / 2; ++i) {
#if SCALED
            sums[i] *= alpha.of_row(row(i)) * scales[i];
#else
            sums[i] *= alpha;
#endif
        }
        if (beta == 0) return;
        if (c.row_stride == 0) {
#pragma unroll
            for (int i = 0; i < BLOCK_N / 2; ++i) sums[i] += beta * bias[i];
            return;
        }
#pragma unroll
        for (int i = 0; i < BLOCK_N / 2; ++i) {
            if (i % 32 == 0 && corner.column + 2 * i >= n) break;  // and so few loads are pending
            sums[i] += beta * float(c(corner.batch, row(i), min(column_of(corner, i), n - 1)));
        }
    }
};

#if UNALIGNED

using Output = Matrices;

// Finishes the warp's 16 rows and writes them to d.
__device__ void store(const Sums& sums, Tile corner, const Output& d, int m, int n) {
#pragma unroll
    for (int i = 0; i < BLOCK_N / 2; ++i) {
        const int row = row_of(corner, i), column = column_of(corner, i);
        if (row < m && column < n) d(corner.batch, row, column) = Half(ACTIVATION(sums[i]));
    }
}

#else

using Output = TensorMap;

// Activating all the sums at once, and not as they are stored, would spill registers.
__device__ unsigned finish(float first, float second) {
    return pack_halves(ACTIVATION(first), ACTIVATION(second));
}

// Finishes the warp's 16 rows and sends them to d. `turn` says which of its patches is next.
__device__ void store(const Sums& sums, Tile corner, const Output& d, Patch (&patches)[2],
                      int& turn) {
    const int lane = threadIdx.x % 32;
    // The swizzle permutes a line's 16-byte pieces by the address bits from 128 up.
    const int line = lane % 16, swizzle = line * PATCH_WIDTH / 64 % (PATCH_WIDTH / 8);
#pragma unroll
    for (int left = 0; left < BLOCK_N; left += PATCH_WIDTH, turn ^= 1) {
        Patch& patch = patches[turn];
        if (lane == 0) wait_for_stores<1>();
        __syncwarp();
#pragma unroll
        for (int column = 0; column < PATCH_WIDTH; column += 16) {
            const float* s = &sums[(left + column) / 2];
            const int piece = (column / 8 + lane / 16) ^ swizzle;
            asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                         :: "r"(shared_address(&patch[line][8 * piece])),
                            "r"(finish(s[0], s[1])), "r"(finish(s[2], s[3])),
                            "r"(finish(s[4], s[5])), "r"(finish(s[6], s[7]))
                         : "memory");
        }
        fence_for_copy_engine();
        __syncwarp();
        if (lane == 0) d.store(patch, corner.column + left, corner.row, corner.batch);
    }
}

#endif

extern "C" __global__ void __launch_bounds__(128 * (CONSUMERS + 1), 1)
hopper_gemm(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b, Matrices c,
            const __grid_constant__ Output d, Alpha alpha, float beta, int batches, int m, int n,
            int k) {
    extern __shared__ Shared dynamic_shared[];
    Shared& shared = dynamic_shared[0];
    const Schedule schedule(batches, m, n, beta == 0 || (c.row_stride == 0 && m > 1));
    // The shuffle shows the compiler that a warp's lanes agree, which wgmma's operands must.
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);

    if (threadIdx.x == CONSUMERS * 128) a.prefetch(), b.prefetch();
#if !UNALIGNED
    if (threadIdx.x == 32) d.prefetch();
#endif
    if (threadIdx.x < STAGES) {
        shared.full[threadIdx.x].init(1);
        shared.empty[threadIdx.x].init(CLUSTER * CONSUMERS * 4);
    }
    __syncthreads();
    if (CLUSTER > 1) cluster_arrive(), cluster_wait();

    if (warp >= CONSUMERS * 4) {
        if (CONSUMERS == 2) give_up_registers();
        if (threadIdx.x == CONSUMERS * 128) produce(shared, schedule, a, b, m, k);
    } else {
        if (CONSUMERS == 2) take_registers();
        const int top = warp / 4 * SLABS * 64;
        RingPosition ring;
        [[maybe_unused]] int turn = 0;
        Sums sums[SLABS];
        Epilogue epilogue{alpha, beta, c, m, n};
        schedule.for_each_tile([&](Tile tile) {
            epilogue.prepare(tile);
            multiply(sums, shared, ring, top, k);
#pragma unroll
            for (int slab = 0; slab < SLABS; ++slab) {
                Tile corner = tile;
                corner.row += top + 64 * slab + warp % 4 * 16;
                epilogue.apply(sums[slab], corner);
#if UNALIGNED
                store(sums[slab], corner, d, m, n);
#else
                store(sums[slab], corner, d, shared.patches[warp], turn);
#endif
            }
        });
        wait_for_stores<0>();
    }
}
