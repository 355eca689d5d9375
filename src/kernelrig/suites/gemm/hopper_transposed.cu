// d = ACTIVATION(alpha * a @ b + beta * c) on Hopper's tensor cores, for any number of rows. Both
// operands have k contiguous, and c is the same for every row: a linear layer with a bias.
//
// It computes tiles of d transposed. wgmma's fixed side of 64 then takes columns of d, and its free
// side takes rows, in groups of eight. The kernel holds the product's loop for each height up to
// ROWS, so the plan can cut m into as many tiles as fill the device, and no tile is padded.
//
// As in hopper.cu, a producer thread has the copy engine (TMA) fill a ring of stages, and each
// warpgroup multiplies 64 of the tile's COLUMNS. A cluster has CLUSTER x SPLIT blocks:
// - CLUSTER blocks take tiles one above the other. Each reads a share of their columns, for all.
// - SPLIT blocks take turns along k, for when there are too few tiles to fill the device. Each then
//   finishes every SPLIT-th group of rows, and gets the others' sums for it in its shared memory.
//
// Each copy takes the producer about 40 ns, so a stage has just one of each operand.

#define A_K_MAJOR 1
#define B_K_MAJOR 1

#include "activation.h"
#include "half.cuh"
#include "sm90.cuh"
#include "tile_order.cuh"
#include "wgmma.cuh"

constexpr int LINE_NBYTES = 128, BLOCK_K = 8 * PIECE;  // of each row and column in a stage
constexpr int CONSUMERS = 2 * COLUMNS;                 // threads
constexpr int GROUPS = ROWS / 8;
constexpr int BLOCKS = CLUSTER * SPLIT;
constexpr int MAX_STAGES = 16;

struct alignas(1024) Shared {
    Barrier full[MAX_STAGES];   // the stage's bytes have landed
    Barrier empty[MAX_STAGES];  // every consumer warp that shares the stage's b is done with it
    Barrier delivered;          // the inbox is full

    // The inbox, then as many stages as the launch has room for. A stage is COLUMNS lines of b,
    // then the lines of a.
    __device__ unsigned char* memory() { return reinterpret_cast<unsigned char*>(this + 1); }
};

// The other blocks' sums for one group of rows.
using Delivery = float4[SPLIT > 1 ? SPLIT - 1 : 1][CONSUMERS];

__device__ int sharer() { return blockIdx.x % CLUSTER; }
__device__ int split() { return blockIdx.x / CLUSTER % SPLIT; }

// A position in the ring of stages, whose size depends on the highest tile.
struct Ring {
    Shared& shared;
    int start, stage_nbytes, stages, stage = 0, parity = 0;

    __device__ Ring(Shared& shared, int groups)
        : shared(shared), start(SPLIT > 1 ? cdiv(groups, SPLIT) * sizeof(Delivery) : 0),
          stage_nbytes((COLUMNS + 8 * groups) * LINE_NBYTES),
          stages(min(MAX_STAGES, int(dynamic_nbytes() - sizeof(Shared) - start) / stage_nbytes)) {}

    __device__ unsigned char* line(int index) const {
        return shared.memory() + start + stage * stage_nbytes + index * LINE_NBYTES;
    }

    __device__ void advance() {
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
    const int column = tile.left + threadIdx.x / 2, at = schedule.k_at(threadIdx.x % 2 * 2);
    if (column < schedule.n && at + 2 * BLOCK_K <= k)
        prefetch_to_l2(&b(tile.batch, column, at), 2 * LINE_NBYTES);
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
            full.arrive_expecting((COLUMNS + schedule.box_rows()) * LINE_NBYTES);
            if (CLUSTER == 1) b.load(ring.line(0), k, column, tile.batch, full, is_streamed);
            else b.multicast(ring.line(share), k, column, tile.batch, full, sharers, is_streamed);
            a.load(ring.line(COLUMNS), k, tile.top, tile.batch, full);
        }
    });
}

// sums[4 * group + 2 * h + e] is in row 8 * group + 2 * (lane % 4) + e of the tile, and in column
// 16 * warp + 8 * h + lane / 4.
using Sums = float[4 * GROUPS];

// Starts the products of the ring's stage, once it is full.
template <int HEIGHT>
__device__ void start_stage(float* sums, const Ring& ring, int warp, bool accumulate) {
    const auto b = matrix_descriptor<LINE_NBYTES>(shared_address(ring.line(warp / 4 * 64)), 0);
    const auto a = matrix_descriptor<LINE_NBYTES>(shared_address(ring.line(COLUMNS)), 0);
    ring.shared.full[ring.stage].wait(ring.parity);
    wgmma_begin();
#pragma unroll
    for (int piece = 0; piece < 8; piece += 2)
        wgmma<HEIGHT>(sums, b + piece, a + piece, accumulate || piece > 0);
    wgmma_commit();
}

__device__ void release(Barrier& empty) {
    const int lane = threadIdx.x % 32;
    if (lane < CLUSTER) empty.arrive_in(split() * CLUSTER + lane);
}

#if SCALED

// With fp8, the tensor cores keep only about 14 bits of a sum, so they sum one stage at a time.
template <int HEIGHT>
__device__ void multiply(Sums& sums, Ring& ring, int warp, int steps) {
    float of_stage[HEIGHT / 2];
#pragma unroll
    for (int i = 0; i < HEIGHT / 2; ++i) sums[i] = 0;
#pragma unroll 1
    for (int step = 0; step < steps; ++step, ring.advance()) {
        wgmma_claim<HEIGHT>(of_stage);
        start_stage<HEIGHT>(of_stage, ring, warp, false);
        wgmma_wait<0>();
        wgmma_claim<HEIGHT>(of_stage);
        release(ring.shared.empty[ring.stage]);
#pragma unroll
        for (int i = 0; i < HEIGHT / 2; ++i) sums[i] += of_stage[i];
    }
}

#else

// One stage's products are queued before the previous stage's are awaited.
template <int HEIGHT>
__device__ void multiply(Sums& sums, Ring& ring, int warp, int steps) {
    int previous = 0;
#pragma unroll 1
    for (int step = 0; step < steps; ++step, ring.advance()) {
        start_stage<HEIGHT>(sums, ring, warp, step > 0);
        wgmma_wait<1>();
        if (step > 0) release(ring.shared.empty[previous]);
        previous = ring.stage;
    }
    wgmma_wait<0>();
    release(ring.shared.empty[previous]);
    wgmma_claim<HEIGHT>(sums);
}

#endif

// Finds, by bisection, the loop for a tile of `groups`.
template <int LEAST = 1, int MOST = GROUPS>
__device__ void multiply_groups(int groups, Sums& sums, Ring& ring, int warp, int steps) {
    constexpr int MIDDLE = (LEAST + MOST) / 2;
    if constexpr (LEAST == MOST) multiply<8 * MOST>(sums, ring, warp, steps);
    else if (groups <= MIDDLE) multiply_groups<LEAST, MIDDLE>(groups, sums, ring, warp, steps);
    else multiply_groups<MIDDLE + 1, MOST>(groups, sums, ring, warp, steps);
}

// Sends the sums of each group of rows to the block that finishes it, and waits for the others'.
__device__ void exchange(const Sums& sums, int groups, Shared& shared) {
    Delivery* inbox = reinterpret_cast<Delivery*>(shared.memory());
    if (threadIdx.x == 0)
        shared.delivered.arrive_expecting(cdiv(groups - split(), SPLIT) * sizeof(Delivery));
#pragma unroll
    for (int group = 0; group < GROUPS; ++group) {
        if (group >= groups) break;
        const int owner = group % SPLIT;
        if (owner == split()) continue;
        const float* s = &sums[4 * group];
        float4& slot = inbox[group / SPLIT][split() - (split() > owner)][threadIdx.x];
        send({s[0], s[1], s[2], s[3]}, &slot.x, shared.delivered, owner * CLUSTER + sharer());
    }
    shared.delivered.wait(0);
}

__device__ unsigned transposed(unsigned pair) {
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
    return pair;
}

// Takes the warp's sums to d. Scales and bias are read before the tile is multiplied. Sums beyond
// the edge are never stored, so any valid element will do for them.
struct Epilogue {
    float factors[2];  // for this lane's two columns
    Half bias[2] = {};
#if SCALED
    ColumnValues<float, ROWS> of_rows;
#endif

    __device__ Epilogue(Tile tile, const Alpha& alpha, float beta, const Matrices& c, int m,
                        int n) {
#pragma unroll
        for (int h = 0; h < 2; ++h) {
            const int column = min(tile.left + threadIdx.x / 32 * 16 + 8 * h + threadIdx.x % 32 / 4,
                                   n - 1);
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

    __device__ float finish(float sum, int i, float beta) const {
#if SCALED
        sum *= of_rows[i];
#endif
        return ACTIVATION(sum * factors[i / 2 % 2] + beta * float(bias[i / 2 % 2]));
    }

    // Each lane ends up with four columns of one row, so that a group's rows get 32 bytes each.
    __device__ void store(const Sums& sums, Tile tile, Shared& shared, float beta,
                          const Matrices& d, int n) const {
        const int lane = threadIdx.x % 32, row = tile.top + lane / 4;
        const int column = tile.left + threadIdx.x / 32 * 16 + lane % 2 * 8 + (lane & 2) * 2;
        const bool is_own = tile.own_left <= column && column < n;
        const int first = tile.own_top - row, end = is_own ? tile.bottom - row : 0;
        const Delivery* inbox = reinterpret_cast<const Delivery*>(shared.memory());
        Half* to = &d(tile.batch, row, column);
#pragma unroll
        for (int group = 0; group < GROUPS; ++group, to += 8 * d.row_stride) {
            if (group % 4 == 0 && group >= tile.groups()) break;  // seldom, so that groups overlap
            if (group % SPLIT != split()) continue;
            const float* own = &sums[4 * group];
            float s[4] = {own[0], own[1], own[2], own[3]};
            if constexpr (SPLIT > 1)
#pragma unroll
                for (const auto& part : inbox[group / SPLIT]) {
                    const float4 more = part[threadIdx.x];
                    s[0] += more.x, s[1] += more.y, s[2] += more.z, s[3] += more.w;
                }
#pragma unroll
            for (int i = 0; i < 4; ++i) s[i] = finish(s[i], 4 * group + i, beta);
            const unsigned left = transposed(pack_halves(s[0], s[1]));
            const unsigned right = transposed(pack_halves(s[2], s[3]));
            const unsigned other = __shfl_xor_sync(~0u, lane % 2 ? left : right, 1);
            if (first <= 8 * group && 8 * group < end)
                *reinterpret_cast<uint2*>(to) = lane % 2 ? uint2{other, right} : uint2{left, other};
        }
    }
};

extern "C" __global__ void __launch_bounds__(CONSUMERS + 32, 1)
transposed_gemm(const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
                Operands b_in_memory, Matrices c, Matrices d, Alpha alpha, float beta, int batches,
                int m, int n, int k, int tiles_m) {
    extern __shared__ Shared dynamic_shared[];
    Shared& shared = dynamic_shared[0];
    // The shuffle shows the compiler that a warp's lanes agree, which wgmma's operands must.
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
    const bool is_producer = warp == CONSUMERS / 32;

    if (is_producer) {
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

    if (is_producer) {
        // It need not wait if it uses only barriers that its own warp made. But in a launch without
        // clusters this is the block's barrier, which every warp must reach.
        if (CLUSTER > 1 || BLOCKS == 1) cluster_wait();
        if (lane == 0) {
            wait_for_previous_kernel();
            produce(ring, schedule, a, b);
            let_next_kernel_start();
        }
    } else {
        prefetch(schedule, b_in_memory, k);
        cluster_wait();
        wait_for_previous_kernel();
        Sums sums;
        schedule.for_each_tile([&](Tile tile) {
            const Epilogue epilogue(tile, alpha, beta, c, m, n);
            multiply_groups(tile.groups(), sums, ring, warp, schedule.steps);
            if (SPLIT > 1) exchange(sums, tile.groups(), shared);
            epilogue.store(sums, tile, shared, beta, d, n);
        });
    }
    // A block's shared memory must outlive its neighbours' last arrivals at its barriers.
    if (CLUSTER > 1) cluster_arrive(), cluster_wait();
}
