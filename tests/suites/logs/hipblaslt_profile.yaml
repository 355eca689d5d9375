# Two layers
- { function: matmul, M: 96, N: 8, K: 1200, lda: 1216, ldb: 1200, ldc: 96, ldd: 96, stride_a: 0, stride_b: 0, stride_c: 0, stride_d: 0, alpha: 1.0, beta: 0.0, transA: T, transB: N, batch_count: 1, scaleA: 0, scaleB: 0, gradient: false, use_e: false, bias_vector: false, bias_source: d, a_type: bf16_r, b_type: bf16_r, c_type: bf16_r, d_type: bf16_r, scale_type: f32_r, bias_type: f32_r, compute_type: c_f32_r, activation_type: none, call_count: 2 }
- { function: matmul, M: 24, N: 40, K: 16, lda: 24, ldb: 40, ldc: 24, ldd: 32, stride_a: 384, stride_b: 0, stride_c: 960, stride_d: 1280, alpha: -0.5, beta: 2.0, transA: N, transB: T, batch_count: 3, a_type: f16_r, b_type: f16_r, c_type: f16_r, d_type: f16_r, compute_type: c_f32_r, call_count: 1 }

---
- { function: matmul, M: 96, N: 8, K: 64, transA: T, transB: N, a_type: i8_r, b_type: i8_r, c_type: bf16_r, d_type: bf16_r, compute_type: c_f32_r, call_count: 5 }
