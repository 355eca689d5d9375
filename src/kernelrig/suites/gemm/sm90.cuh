// Thin wrappers for Hopper's clusters, transaction barriers and tensor copy engine (TMA).
#pragma once

__device__ inline unsigned shared_address(const void* pointer) {
    return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

// The address of the same shared variable in block `rank` of this cluster.
__device__ inline unsigned cluster_address(const void* pointer, int rank) {
    unsigned address;
    asm("mapa.shared::cluster.u32 %0, %1, %2;"
        : "=r"(address)
        : "r"(shared_address(pointer)), "r"(rank));
    return address;
}

// The two halves of a barrier over the cluster. It publishes Barrier::init and no other write.
__device__ inline void cluster_arrive() {
    asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}
__device__ inline void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// A barrier in shared memory. A phase ends once all arrivals and all expected bytes are in.
struct Barrier {
    unsigned long long state;

    __device__ void init(int arrivals) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;\n"
                     "fence.mbarrier_init.release.cluster;"
                     :: "r"(shared_address(this)), "r"(arrivals) : "memory");
    }

    __device__ void arrive_expecting(int nbytes) {
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                     :: "r"(shared_address(this)), "r"(nbytes) : "memory");
    }

    // Arrives at this barrier's twin in block `rank` of the cluster.
    __device__ void arrive_in(int rank) {
        asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];"
                     :: "r"(cluster_address(this, rank)) : "memory");
    }

    // Waits for the end of the phase of this parity. On a new barrier, parity 1 passes at once.
    __device__ void wait(int parity) {
        unsigned done;
        do {
            asm volatile("{ .reg .pred done;\n"
                         "mbarrier.try_wait.parity.shared::cta.b64 done, [%1], %2;\n"
                         "selp.u32 %0, 1, 0, done; }"
                         : "=r"(done) : "r"(shared_address(this)), "r"(parity) : "memory");
        } while (!done);
    }
};

// Writes `value` to `slot` in block `rank`, and counts its bytes on `barrier` there.
__device__ inline void send(float4 value, float* slot, Barrier& barrier, int rank) {
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
                 " [%0], {%1, %2, %3, %4}, [%5];"
                 :: "r"(cluster_address(slot, rank)), "f"(value.x), "f"(value.y), "f"(value.z),
                    "f"(value.w), "r"(cluster_address(&barrier, rank))
                 : "memory");
}

// What p.tensor_map makes of a three-axis array. Coordinates go fastest axis first. Whatever part
// of a box lies outside the array is read as zeros and is not written, except that stores round
// the end of a row up to 16 bytes.
struct alignas(64) TensorMap {
    unsigned char opaque[128];

    // Fetches the map itself, which the first copy would otherwise wait for.
    __device__ void prefetch() const { asm volatile("prefetch.tensormap [%0];" :: "l"(this)); }

    __device__ void load(void* box, int x, int y, int z, Barrier& barrier) const {
        asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     " [%0], [%1, {%2, %3, %4}], [%5];"
                     :: "r"(shared_address(box)), "l"(this), "r"(x), "r"(y), "r"(z),
                        "r"(shared_address(&barrier))
                     : "memory");
    }

    // One read, delivered to `box` and `barrier` in each block whose bit is set in `ranks`.
    __device__ void multicast(void* box, int x, int y, int z, Barrier& barrier,
                              unsigned short ranks) const {
        asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                     ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;"
                     :: "r"(shared_address(box)), "l"(this), "r"(x), "r"(y), "r"(z),
                        "r"(shared_address(&barrier)), "h"(ranks)
                     : "memory");
    }

    __device__ void store(const void* box, int x, int y, int z) const {
        asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group"
                     " [%1, {%2, %3, %4}], [%0];\n"
                     "cp.async.bulk.commit_group;"
                     :: "r"(shared_address(box)), "l"(this), "r"(x), "r"(y), "r"(z) : "memory");
    }
};

// Waits until at most PENDING of this thread's TensorMap::store calls still need their box.
template <int PENDING>
__device__ void wait_for_stores() {
    asm volatile("cp.async.bulk.wait_group.read %0;" :: "n"(PENDING) : "memory");
}

// Makes this thread's writes to shared memory visible to the copy engine.
__device__ inline void fence_for_copy_engine() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}
