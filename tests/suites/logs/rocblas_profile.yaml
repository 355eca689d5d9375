# Two layers
- { rocblas_function: "rocblas_gemm_ex", atomics_mode: atomics_allowed, a_type: "bf16_r", b_type: "bf16_r", c_type: "bf16_r", d_type: "bf16_r", compute_type: "f32_r", transA: 'T', transB: 'N', M: 96, N: 8, K: 1200, lda: 1216, ldb: 1200, ldc: 96, ldd: 96, flags: none, call_count: 2 }
- { rocblas_function: "rocblas_hgemm_strided_batched", transA: 'N', transB: 'T', M: 24, N: 40, K: 16, alpha: -0.5, lda: 24, stride_a: 384, ldb: 40, stride_b: 0, beta: 2.0, ldc: 24, stride_c: 960, ldd: 32, stride_d: 1280, batch_count: 3, call_count: 1 }

---
- { rocblas_function: "rocblas_dgemm", transA: 'N', transB: 'N', M: 8, N: 8, K: 8, lda: 8, ldb: 8, ldc: 8, call_count: 4 }
