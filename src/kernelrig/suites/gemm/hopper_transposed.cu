// d = ACTIVATION(alpha * a @ b + beta * c) on Hopper's tensor cores, for any number of rows. Both
// operands have k contiguous, and c is the same for every row: a linear layer with a bias.
//
// It computes tiles of d transposed. wgmma's fixed side of 64 then takes columns of d, and its free
// side takes rows, in groups of eight. The kernel holds the product's loop for each height up to
// ROWS, so the plan can cut m into as many tiles as fill the device, and no tile is padded.
//
// As in hopper.cu, a producer thread has the copy engine (TMA) fill a ring of stages, and each
// warpgroup multiplies SLABS x 64 of the tile's COLUMNS. A cluster has CLUSTER x SPLIT blocks:
// - CLUSTER blocks take tiles one above the other. Each reads a share of their columns, for all.
// - SPLIT blocks take turns along k, for when there are too few tiles to fill the device. Each then
//   finishes every SPLIT-th group of rows, and gets the others' sums for it in its shared memory.
//
// Each copy takes the producer about 40 ns, so a stage has just one of each operand.
//
// It never lets the next kernel start early. One that did would keep this kernel's split between
// shared memory and the L1 cache, which costs skinny.cu up to a fifth of its speed.

#define A_K_MAJOR 1
#define B_K_MAJOR 1

#include "activation.h"
#include "half.cuh"
#include "sm90.cuh"
#include "tile_order.cuh"
#include "wgmma.cuh"

constexpr int LINE_NBYTES = 128, BLOCK_K = 8 * PIECE;  // of each row and column in a stage
constexpr int CONSUMERS = 2 * COLUMNS / SLABS;         // threads
constexpr int GROUPS = ROWS / 8;
constexpr int BLOCKS = CLUSTER * SPLIT;
constexpr int THREADS = CONSUMERS + (SLABS == 2 ? 128 : 32);  // only a warpgroup can give registers
constexpr int MAX_STAGES = 16;
static_assert(SLABS == 1 || SPLIT == 1);

using Line = uint4[8];
// The other blocks' sums for one group of rows.
using Delivery = float4[SPLIT > 1 ? SPLIT - 1 : 1][CONSUMERS];

struct alignas(1024) Shared {
    Barrier full[MAX_STAGES];   // the stage's bytes have landed
    Barrier empty[MAX_STAGES];  // every consumer warp that shares the stage's b is done with it
    Barrier delivered;          // the inbox is full

    // The inbox, then as many stages as the launch has room for. A stage is COLUMNS lines of b,
    // then the lines of a.
    __device__ unsigned char* memory() { return reinterpret_cast<unsigned char*>(this + 1); }
    __device__ Delivery* inbox() { return reinterpret_cast<Delivery*>(this + 1); }
};

__device__ int sharer() { return blockIdx.x % CLUSTER; }
__device__ int split() { return blockIdx.x / CLUSTER % SPLIT; }

// A position in the ring of stages, whose size depends on the highest tile.
struct Ring {
    Shared& shared;
    int start, stage_nbytes, stages, stage = 0, previous = 0, parity = 0;

    __device__ Ring(Shared& shared, int groups)
        : shared(shared), start(SPLIT > 1 ? cdiv(groups, SPLIT) * sizeof(Delivery) : 0),
          stage_nbytes((COLUMNS + 8 * groups) * LINE_NBYTES),
          stages(min(MAX_STAGES, int(dynamic_nbytes() - sizeof(Shared) - start) / stage_nbytes)) {}

    __device__ Line* lines(int of_stage) const {
        return reinterpret_cast<Line*>(shared.memory() + start + of_stage * stage_nbytes);
    }

    __device__ void advance() {
        previous = stage;
        if (++stage == stages) stage = 0, parity ^= 1;
    }
};

// It is computed from `top` and `left` on. One that was moved back stores only its own part.
struct Tile {
    int batch, top, left, own_top, own_left, bottom;

    __device__ int groups() const { return cdiv(bottom - top, 8); }
};

// Which tiles this block takes, and which steps along k.
struct Schedule {
    static constexpr int BAND = 2048 / COLUMNS;
    static constexpr int TURN = SPLIT > 1 ? 2 : 1;  // steps: the L2 cache fetches two lines at once

    int batches, m, n, tiles_m, tiles_n, steps;
    int groups, higher;  // the first `higher` tiles along m have one group of rows more

    __device__ Schedule(int batches, int m, int n, int k, int tiles_m)
        : batches(batches), m(m), n(n), tiles_m(tiles_m), tiles_n(cdiv(n, COLUMNS)),
          steps(cdiv(k, SPLIT * TURN * BLOCK_K) * TURN), groups(unsigned(cdiv(m, 8)) / tiles_m),
          higher(cdiv(m, 8) - groups * tiles_m) {}

    __device__ int most_groups() const { return groups + (higher > 0); }
    __device__ int box_rows() const { return min(8 * most_groups(), m); }  // as in a's tensor map

    __device__ int k_at(unsigned step) const {
        return ((step / TURN * SPLIT + split()) * TURN + step % TURN) * BLOCK_K;
    }

    __device__ int row_at(int along_m) const {
        return min(8 * (along_m * groups + min(along_m, higher)), m);
    }

    __device__ Tile tile_at(int index) const {
        const TilePlace place = tile_place<BAND>(index, tiles_n, tiles_m / CLUSTER);
        const int along_m = place.column * CLUSTER + sharer();
        const int top = row_at(along_m), left = place.row * COLUMNS;
        return {place.batch, moved_inside(top, box_rows(), m), moved_inside(left, COLUMNS, n),
                top, left, row_at(along_m + 1)};
    }

    template <typename Visit>
    __device__ void for_each_tile(Visit visit) const {
        const int count = batches * (tiles_m / CLUSTER) * tiles_n;
        for (int index = blockIdx.x / BLOCKS; index < count; index += gridDim.x / BLOCKS) {
            visit(tile_at(index));
            if (SPLIT > 1) break;  // the inbox serves once, so the grid has a cluster for each
        }
    }
};

// Starts the first four stages of b on their way to the L2 cache. The copy engine cannot yet: it
// has to fetch its tensor map, and to wait for the previous kernel.
__device__ void prefetch(const Schedule& schedule, const Operands& b, int k) {
    const Tile tile = schedule.tile_at(blockIdx.x / BLOCKS);
    const int at = schedule.k_at(threadIdx.x % 2 * 2);
#pragma unroll
    for (int slab = 0; slab < SLABS; ++slab) {
        const int column = tile.left + (slab * CONSUMERS + threadIdx.x) / 2;
        if (column < schedule.n && at + 2 * BLOCK_K <= k)
            prefetch_to_l2(&b(tile.batch, column, at), 2 * LINE_NBYTES);
    }
}

__device__ void produce(Ring ring, const Schedule& schedule, const TensorMap& a,
                        const TensorMap& b) {
    const unsigned short sharers = ((1 << CLUSTER) - 1) << split() * CLUSTER;
    const int share = sharer() * (COLUMNS / CLUSTER);
    // If b is read only once, it should not push a and a small d out of the cache.
    const bool is_streamed = schedule.tiles_m == CLUSTER && schedule.m <= (1 << 20) / schedule.n;
    schedule.for_each_tile([&](Tile tile) {
        for (int step = 0; step < schedule.steps; ++step, ring.advance()) {
            Barrier& full = ring.shared.full[ring.stage];
            const int k = schedule.k_at(step), column = tile.left + share;
            ring.shared.empty[ring.stage].wait(ring.parity ^ 1);
            Line* lines = ring.lines(ring.stage);
            full.arrive_expecting((COLUMNS + schedule.box_rows()) * LINE_NBYTES);
            if (CLUSTER == 1) b.load(lines, k, column, tile.batch, full, is_streamed);
            else b.multicast(lines + share, k, column, tile.batch, full, sharers, is_streamed);
            a.load(lines + COLUMNS, k, tile.top, tile.batch, full);
        }
    });
    // A block's shared memory must outlive its neighbour's last arrivals at its barriers.
    for (int left = CLUSTER > 1 ? ring.stages : 0; left > 0; --left, ring.advance())
        ring.shared.empty[ring.stage].wait(ring.parity ^ 1);
}

// sums[4 * group + 2 * h + e] is in row 8 * group + 2 * (lane % 4) + e of the tile, and in column
// 16 * (warp % 4) + 8 * h + lane / 4 of a slab.
using Sums = float[4 * GROUPS];

// Starts the products of the ring's stage, once it is full, for the slabs from column `left` on.
template <int HEIGHT>
__device__ void start_stage(Sums (&sums)[SLABS], const Ring& ring, int left, bool accumulate) {
    const Line* lines = ring.lines(ring.stage);
    const auto b = matrix_descriptor<LINE_NBYTES>(shared_address(lines + left), 0);
    const auto a = matrix_descriptor<LINE_NBYTES>(shared_address(lines + COLUMNS), 0);
    ring.shared.full[ring.stage].wait(ring.parity);
    wgmma_begin();
#pragma unroll
    for (int piece = 0; piece < 8; piece += 2)  // descriptors count in pieces, 512 to a slab
#pragma unroll
        for (int slab = 0; slab < SLABS; ++slab)
            wgmma<HEIGHT>(sums[slab], b + 512 * slab + piece, a + piece, accumulate || piece > 0);
    wgmma_commit();
}

__device__ void release(Barrier& empty) {
    const int lane = threadIdx.x % 32;
    if (lane < CLUSTER) empty.arrive_in(split() * CLUSTER + lane);
}

// `multiply` releases each stage but the last.
#if SCALED

// With fp8, the tensor cores keep only about 14 bits of a sum, so they sum one stage at a time.
template <int HEIGHT>
__device__ void multiply(Sums (&sums)[1], Ring& ring, int left, int steps) {
    Sums of_stage[1];
#pragma unroll
    for (int i = 0; i < HEIGHT / 2; ++i) sums[0][i] = 0;
#pragma unroll 1
    for (int step = 0; step < steps; ++step, ring.advance()) {
        wgmma_claim<HEIGHT>(of_stage[0]);
        start_stage<HEIGHT>(of_stage, ring, left, false);
        wgmma_wait<0>();
        wgmma_claim<HEIGHT>(of_stage[0]);
        if (step + 1 < steps) release(ring.shared.empty[ring.stage]);
#pragma unroll
        for (int i = 0; i < HEIGHT / 2; ++i) sums[0][i] += of_stage[0][i];
    }
}

#else

// One stage's products are queued before the previous stage's are awaited.
template <int HEIGHT>
__device__ void multiply(Sums (&sums)[SLABS], Ring& ring, int left, int steps) {
#pragma unroll 1
    for (int step = 0; step < steps; ++step, ring.advance()) {
        start_stage<HEIGHT>(sums, ring, left, step > 0);
        wgmma_wait<1>();
        if (step > 0) release(ring.shared.empty[ring.previous]);
    }
    wgmma_wait<0>();
#pragma unroll
    for (Sums& slab : sums) wgmma_claim<HEIGHT>(slab);
}

#endif

// Finds, by bisection, the loop for a tile of `groups`.
template <int LEAST = 1, int MOST = GROUPS>
__device__ void multiply_groups(int groups, Sums (&sums)[SLABS], Ring& ring, int left, int steps) {
    constexpr int MIDDLE = (LEAST + MOST) / 2;
    if constexpr (LEAST == MOST) multiply<8 * MOST>(sums, ring, left, steps);
    else if (groups <= MIDDLE) multiply_groups<LEAST, MIDDLE>(groups, sums, ring, left, steps);
    else multiply_groups<MIDDLE + 1, MOST>(groups, sums, ring, left, steps);
}

// Sends the sums of each group of rows to the block that finishes it, and waits for the others'.
__device__ void exchange(const Sums& sums, int groups, Shared& shared) {
    if (threadIdx.x == 0)
        shared.delivered.arrive_expecting(cdiv(groups - split(), SPLIT) * sizeof(Delivery));
#pragma unroll
    for (int group = 0; group < GROUPS; ++group) {
        if (group >= groups) break;
        const int owner = group % SPLIT;
        if (owner == split()) continue;
        const float* s = &sums[4 * group];
        float4& slot = shared.inbox()[group / SPLIT][split() - (split() > owner)][threadIdx.x];
        send({s[0], s[1], s[2], s[3]}, &slot.x, shared.delivered, owner * CLUSTER + sharer());
    }
    shared.delivered.wait(0);
}

// Takes one slab's sums to d. Scales and bias are read before the tile is multiplied. Sums beyond
// the edge are never stored, so any valid element will do for them.
struct Epilogue {
    Tile tile;         // from the slab's first column on
    float factors[2];  // for this lane's two columns
    Half bias[2] = {};
#if SCALED
    ColumnValues<float, ROWS> of_rows;
#endif

    __device__ void prepare(Tile whole, int left, const Alpha& alpha, float beta, const Matrices& c,
                            int m, int n) {
        tile = whole, tile.left += left;
        const int warp = threadIdx.x / 32 % 4, lane = threadIdx.x % 32;
#pragma unroll
        for (int h = 0; h < 2; ++h) {
            const int column = min(tile.left + 16 * warp + 8 * h + lane / 4, n - 1);
            if (beta != 0) bias[h] = c(tile.batch, 0, column);
#if SCALED
            factors[h] = alpha.of_column(column);
        }
        of_rows.fill([&](int row) { return alpha.of_row(min(tile.top + row, m - 1)); });
#else
            factors[h] = alpha;
        }
#endif
    }

    // This lane's four results in a group of rows, as a pair for each of its columns.
    __device__ uint2 finish(const float* sums, int group, const Delivery* inbox, float beta) const {
        const float* own = &sums[4 * group];
        float s[4] = {own[0], own[1], own[2], own[3]};
        if constexpr (SPLIT > 1)
#pragma unroll
            for (const auto& part : inbox[group / SPLIT]) {
                const float4 more = part[threadIdx.x];
                s[0] += more.x, s[1] += more.y, s[2] += more.z, s[3] += more.w;
            }
#pragma unroll
        for (int i = 0; i < 4; ++i) {
#if SCALED
            s[i] *= of_rows[4 * group + i];
#endif
            s[i] = ACTIVATION(s[i] * factors[i / 2] + beta * float(bias[i / 2]));
        }
        return {pack_halves(s[0], s[1]), pack_halves(s[2], s[3])};
    }

    // A warp has only 32 bytes of each row. So its warpgroup gathers 64 rows at a time in `patch`,
    // a swizzled tile in shared memory, and writes whole lines of 128 bytes.
    __device__ void store(const float* sums, const Delivery* inbox, Line* patch, float beta,
                          const Matrices& d, int n) const {
        const int warp = threadIdx.x / 32 % 4, lane = threadIdx.x % 32;
        const int line = threadIdx.x % 128 / 8, piece = lane % 8;
        const int row = tile.top + line, column = tile.left + 8 * piece;
        const bool is_own = tile.own_left <= column && column < n;
        const int first = tile.own_top - row, end = is_own ? tile.bottom - row : 0;
        Half* to = &d(tile.batch, row, column);
#pragma unroll
        for (int start = 0; start < GROUPS; start += 8) {
            if (start >= tile.groups()) break;
            sync_warpgroup();
#pragma unroll
            for (int group = start; group < min(start + 8, GROUPS); ++group) {
                if (group % 4 == 0 && group >= tile.groups()) break;  // seldom, so groups overlap
                if (group % SPLIT != split()) continue;
                store_transposed(&patch[group % 8 * 8 + piece][(2 * warp + lane / 8 % 2) ^ piece],
                                 finish(sums, group, inbox, beta));
            }
            sync_warpgroup();
#pragma unroll
            for (int down = 0; down < 64; down += 16, to += 16 * d.row_stride) {
                const int at = 8 * start + down;
                const uint4 value = patch[line + down][piece ^ line % 8];
                if (first <= at && at < end && (at + line) / 8 % SPLIT == split())
                    *reinterpret_cast<uint4*>(to) = value;
            }
        }
    }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1)
transposed_gemm(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
                Operands b_in_memory, Matrices c, Matrices d, Alpha alpha, float beta, int batches,
                int m, int n, int k, int tiles_m) {
    extern __shared__ Shared dynamic_shared[];
    Shared& shared = dynamic_shared[0];
    // The shuffle shows the compiler that a warp's lanes agree, which wgmma's operands must.
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32;

    if (warp == CONSUMERS / 32) {
        if (lane == 0) b.prefetch(), a.prefetch(), shared.delivered.init(1);
        if (lane < MAX_STAGES) {
            shared.full[lane].init(1);
            shared.empty[lane].init(CLUSTER * CONSUMERS / 32);
        }
        __syncwarp();
    }
    cluster_arrive();
    const Schedule schedule(batches, m, n, k, tiles_m);
    Ring ring(shared, schedule.most_groups());

    if (warp >= CONSUMERS / 32) {
        if (SLABS == 2) give_up_registers();
        // It need not wait if it uses only barriers that its own warp made. But in a launch without
        // clusters this is the block's barrier, which every warp must reach.
        if (CLUSTER > 1 || BLOCKS == 1) cluster_wait();
        if (threadIdx.x == CONSUMERS) {
            wait_for_previous_kernel();
            produce(ring, schedule, a, b);
        }
    } else {
        prefetch(schedule, b_in_memory, k);
        if (SLABS == 2) take_registers();
        cluster_wait();
        wait_for_previous_kernel();
        const int left = warp / 4 * SLABS * 64;
        Sums sums[SLABS];
        schedule.for_each_tile([&](Tile tile) {
            Epilogue epilogues[SLABS];
#pragma unroll
            for (int slab = 0; slab < SLABS; ++slab)
                epilogues[slab].prepare(tile, left + 64 * slab, alpha, beta, c, m, n);
            multiply_groups(tile.groups(), sums, ring, left, schedule.steps);
            if (SPLIT > 1) exchange(sums[0], tile.groups(), shared);
            // Until it releases the last stage, its own lines of b there are free for other use.
#pragma unroll
            for (int slab = 0; slab < SLABS; ++slab)
                epilogues[slab].store(sums[slab], shared.inbox(), ring.lines(ring.previous) + left,
                                      beta, d, n);
            fence_for_copy_engine();
            __syncwarp();
            release(shared.empty[ring.previous]);
        });
    }
}
