// y = x @ w.T in bfloat16 on Hopper, by CUTLASS. TILE_M, TILE_N and CLUSTER_M are tunables.
#include <cutlass/cutlass.h>
#include <cutlass/epilogue/collective/collective_builder.hpp>
#include <cutlass/gemm/collective/collective_builder.hpp>
#include <cutlass/gemm/device/gemm_universal_adapter.h>
#include <cutlass/gemm/kernel/gemm_universal.hpp>

using Element = cutlass::bfloat16_t;
using Tile = cute::Shape<cute::Int<TILE_M>, cute::Int<TILE_N>, cute::_64>;
using Cluster = cute::Shape<cute::Int<CLUSTER_M>, cute::_1, cute::_1>;
using Rows = cutlass::layout::RowMajor;
using Columns = cutlass::layout::ColumnMajor;
constexpr int kAlignment = 8;  // elements in the 16 bytes that TMA needs

// Two warp groups either share a tile, or take turns on tiles of their own.
#if TILE_M >= 128
using MainloopSchedule = cutlass::gemm::KernelTmaWarpSpecializedCooperative;
using EpilogueSchedule = cutlass::epilogue::TmaWarpSpecializedCooperative;
#else
using MainloopSchedule = cutlass::gemm::KernelTmaWarpSpecializedPingpong;
using EpilogueSchedule = cutlass::epilogue::TmaWarpSpecialized;
#endif

using Epilogue = cutlass::epilogue::collective::CollectiveBuilder<
    cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp, Tile, Cluster,
    cutlass::epilogue::collective::EpilogueTileAuto, float, float,
    void, Rows, kAlignment, Element, Rows, kAlignment, EpilogueSchedule>::CollectiveOp;

using Mainloop = cutlass::gemm::collective::CollectiveBuilder<
    cutlass::arch::Sm90, cutlass::arch::OpClassTensorOp,
    Element, Rows, kAlignment, Element, Columns, kAlignment, float, Tile, Cluster,
    cutlass::gemm::collective::StageCountAutoCarveout<sizeof(Epilogue::SharedStorage)>,
    MainloopSchedule>::CollectiveOp;

using Gemm = cutlass::gemm::device::GemmUniversalAdapter<
    cutlass::gemm::kernel::GemmUniversal<cute::Shape<int, int, int>, Mainloop, Epilogue>>;

cutlass::Status run(const Element* x, const Element* w, Element* y, int m, int n, int k,
                    int multiprocessors, cudaStream_t stream) {
    const auto row_of = [](int64_t length) { return cute::make_stride(length, cute::_1{}, int64_t{}); };
    Gemm::Arguments arguments{cutlass::gemm::GemmUniversalMode::kGemm,
                              {m, n, k},
                              {x, row_of(k), w, row_of(k)},
                              {{1.f, 0.f}, nullptr, row_of(n), y, row_of(n)}};
    arguments.hw_info.sm_count = multiprocessors;
    const cutlass::Status status = Gemm::can_implement(arguments);
    return status == cutlass::Status::kSuccess ? Gemm{}.run(arguments, nullptr, stream) : status;
}
