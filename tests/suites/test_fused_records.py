"""Records with a bias, an activation or fp8 scales, and the problems that they become."""

from pathlib import Path

import numpy as np
import pytest

import kernelrig as kr
from kernelrig.cli import parsing
from kernelrig.suites import builtin, linear_problems_of, problems_of, read_workload

LOG = Path(__file__).parent / "logs" / "cublaslt.log"
BENCH = "hipblaslt-bench -m 96 -n 8 -k 64 --transA T -r bf16_r"
FP8_BENCH = f"{BENCH} --a_type f8_r --b_type f8_r"
PROFILE = "- { function: matmul, M: 96, N: 8, K: 64, transA: T, a_type: bf16_r, "
FP8_PROFILE = PROFILE.replace("bf16_r", "f8_r") + "d_type: bf16_r, "
BIAS_ROW = "GemmAndBiasTunableOp_BFloat16_TN,tn_96_8_64_ld_64_64_96"
FP8_ROW = "ScaledGemmTunableOp_Float8_e4m3fn_Float8_e4m3fn_BFloat16_TN,tn_96_8_64_ld_64_64_96"
TAIL = ",Default,0.01,BLAS_PARAMS: "
BIAS_TRACE, GELU_TRACE, FP8_TRACE = LOG.read_text().splitlines()[2:5]


@pytest.fixture
def read(tmp_path):
    def read_text(text):
        (tmp_path / "gemms.log").write_text(text)
        return read_workload(tmp_path / "gemms.log")

    return read_text


@pytest.mark.parametrize(
    ("text", "fusion"),
    [
        (f"{BENCH} --bias_vector --bias_source d --bias_type f32_r", "bias none"),
        (f"{BENCH} --activation_type Swish", "- silu"),
        (f"{FP8_BENCH} --scaleA 1 --scaleB 2 --bias_vector", "bias none tensor row"),
        (f"{FP8_BENCH} --scaleA --scaleB v", "- none tensor row"),
        (FP8_BENCH, "- none none none"),
        (PROFILE + "bias_vector: true, activation_type: relu }", "bias relu"),
        (PROFILE + "bias_vector: false, bias_type: f32_r, activation_type: gelu }", "- gelu"),
        (FP8_PROFILE + "scaleA: 2, scaleB: , bias_vector: false }", "- none row none"),
        (BIAS_ROW, "bias none"),
        (BIAS_ROW + TAIL + PROFILE + "activation: None, bias_type: bf16_r }", "bias none"),
        (BIAS_ROW + TAIL + PROFILE + "activation: GELU, bias_type: bf16_r }", "bias gelu"),
        (PROFILE + "activation: RELU, bias_type: bf16_r }", "bias relu"),
        (FP8_ROW, "- none tensor tensor"),
        (FP8_ROW + TAIL + FP8_PROFILE + "bias_type: bf16_r }", "bias none tensor tensor"),
        (FP8_ROW + "_rw_0_bias_BFloat16", "bias none tensor tensor"),
        (FP8_ROW + "_rw_1_bias_None" + TAIL + FP8_PROFILE + "scaleA: f32_r }", "- none row row"),
        (BIAS_TRACE, "bias none"),
        (GELU_TRACE, "bias gelu"),
        (GELU_TRACE.replace("GELU_BIAS", "RELU"), "- relu"),
        (GELU_TRACE.replace("GELU_BIAS", "SWISH_BIAS_EXT"), "bias silu"),
        (FP8_TRACE, "- none tensor tensor"),
        (FP8_TRACE.replace("7f60", "7f60 bScaleMode=OUTER_VEC_32F"), "- none tensor row"),
    ],
)
def test_each_format_keeps_the_epilogue(read, text, fusion):
    document = read(text).to_json()
    assert (document["problems"], document["skipped"]) == ([], [])
    bias, activation, *scales = fusion.split()
    scale_a, scale_b = scales or ("none", "none")
    (plain,) = read(BENCH).to_json()["problems"]
    plain["dtype"] = "float8_e4m3fn" if scales else "bfloat16"
    added = {"bias": bias == "bias", "activation": activation}
    assert document["fused"] == [plain | added | {"scale_a": scale_a, "scale_b": scale_b}]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("quote", ["", '"'])
def test_a_tail_survives_a_spreadsheet(read, delimiter, quote):
    row = BIAS_ROW + TAIL + PROFILE + "activation: GELU, alpha: 2.0 }"
    (problem,) = read(delimiter.join(quote + cell + quote for cell in row.split(","))).fused
    assert (problem.activation, problem.alpha) == ("gelu", 2.0)


def test_a_row_takes_its_scalars_from_its_tail(read):
    row = BIAS_ROW.replace("AndBias", "") + TAIL + PROFILE
    (problem,) = read(row + "alpha: 0.500000, beta: 2.000000, bias_type: f32_r }").problems
    assert (problem.alpha, problem.beta) == (0.5, 2.0)


def test_select_sees_plain_and_fused_problems():
    def lines(test):
        selected = read_workload(LOG).select(test)
        return [each.line for each in (*selected.problems, *selected.fused)]

    assert lines("m=96,bias=false") == [2, 5]
    assert lines("activation!=none") == [4]


def test_each_op_takes_what_it_can_express(capsys):
    def taken(name):
        problems = parsing.problems(builtin(name), [], LOG, [])
        return [each.label for each in problems], capsys.readouterr().err

    labels, notes = taken("linear")
    assert labels == [
        "TN 96x8x64 bfloat16 (line 2)",
        "TN 96x8x64 bfloat16 bias (line 3)",
        "TN 96x8x64 bfloat16 bias gelu (line 4)",
        "TN 8x1x1 float32 (line 7)",
    ]
    assert ":5: skipped: it is for scaled_linear" in notes
    assert ":6: skipped: a batch is" in notes
    assert ":8: skipped: the log does not say what beta is" in notes
    labels, notes = taken("scaled_linear")
    assert labels == ["TN 96x8x64 float8_e4m3fn tensor scales to bfloat16 (line 5)"]
    assert ":2: skipped, and 3 more: it is for linear" in notes
    labels, notes = taken("gemm")
    assert [label[-2] for label in labels] == ["2", "6", "7"]
    assert ":3: skipped, and 2 more: gemm has no epilogue" in notes
    with pytest.raises(kr.FormatError, match="no record that scaled_linear can express"):
        parsing.problems(builtin("scaled_linear"), [], LOG, ["bias=true"])


def test_a_log_with_only_fused_records_names_the_op_for_them(read):
    with pytest.raises(kr.FormatError, match="tune linear"):
        problems_of(read(BIAS_ROW))


def test_the_scales_of_a_become_those_of_the_weights(read):
    (problem,) = linear_problems_of(read(f"{FP8_BENCH} --scaleA 2 --scaleB 1 --alpha 2"))
    shape = {"rows": 8, "n": 96, "k": 64, "T": "bfloat16", "bias": None, "x_scale.stride0": 0}
    assert problem.values == builtin("scaled_linear").problem(shape).values


@pytest.mark.parametrize("transposes", ["NN", "NT", "TN", "TT"])
def test_a_layer_is_the_same_arithmetic_on_the_same_memory(read, transposes):
    (problem,) = linear_problems_of(
        read(
            f"hipblaslt-bench -m 3 -n 4 -k 5 --transA {transposes[0]} --transB {transposes[1]}"
            " --lda 6 --ldb 7 --ldc 8"
        )
    )
    memory_a, memory_b = np.random.default_rng(0).integers(0, 99, (2, 40))

    def view(memory, shape, strides):
        return np.lib.stride_tricks.as_strided(memory, shape, np.multiply(strides, memory.itemsize))

    def strides(name):
        return [problem.values[f"{name}.stride{axis}"] for axis in range(2)]

    a = view(memory_a, (3, 5), (1, 6) if transposes[0] == "N" else (6, 1))
    b = view(memory_b, (5, 4), (1, 7) if transposes[1] == "N" else (7, 1))
    x, w = view(memory_b, (4, 5), strides("x")), view(memory_a, (3, 5), strides("w"))
    np.testing.assert_array_equal(x @ w.T, (a @ b).T)
    assert strides("y") == [8, 1]


def test_a_batch_with_one_weight_is_more_rows_and_equal_problems_merge(read):
    batch = BENCH.replace("-n 8", "-n 2 --batch_count 4 --stride_a 0")
    (problem,) = linear_problems_of(read(f"{batch}\n{BENCH}\n{BENCH} --ldc 128 --ldd 96"))
    assert (problem.shape["rows"], problem.calls) == (8, 3)


@pytest.mark.parametrize(
    "text",
    [
        f"{BENCH} --bias_vector --beta 1",
        f"{BENCH} --bias_vector --alpha 2",
        f"{BENCH} --bias_vector --batch_count 2",
        f"{FP8_BENCH} -r f32_r".replace("-r bf16_r", ""),
        FP8_ROW.replace("e4m3fn", "e4m3fnuz"),
    ],
)
def test_what_no_layer_can_express_is_listed_but_not_tuned(read, text):
    workload = read(text)
    assert (len(workload.fused), linear_problems_of(workload)) == (1, [])
