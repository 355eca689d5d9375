import gzip
import json
import os
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernelrig.errors import ArgumentError, FormatError
from kernelrig.suites import read_workload

LOGS = Path(__file__).parent / "logs"
LINE_LOGS = sorted(path for path in LOGS.iterdir() if path.suffix != ".json")
DECODE = {
    "m": 96,
    "n": 8,
    "k": 1200,
    "batch": 1,
    "trans_a": "T",
    "trans_b": "N",
    "dtype": "bfloat16",
    "out_dtype": "bfloat16",
    "alpha": 1.0,
    "beta": 0.0,
    "lda": 1216,
    "ldb": 1200,
    "ldc": 96,
    "ldd": 96,
    "stride_a": 0,
    "stride_b": 0,
    "stride_c": 0,
    "stride_d": 0,
}
BATCHED = {
    "m": 24,
    "n": 40,
    "k": 16,
    "batch": 3,
    "trans_a": "N",
    "trans_b": "T",
    "dtype": "float16",
    "out_dtype": "float16",
    "alpha": -0.5,
    "beta": 2.0,
    "lda": 24,
    "ldb": 40,
    "ldc": 24,
    "ldd": 32,
    "stride_a": 384,
    "stride_b": 0,
    "stride_c": 960,
    "stride_d": 1280,
}
SMALL = "hipblaslt-bench -m 4 -n 5 -k 6 -r f32_r"
TRACE = (
    "[cublasLt][7][Trace][cublasLtSSSMatmul] A=0X7F00 Adesc=[type=R_32F rows=4 cols=6 ld=4] "
    "Bdesc=[type=R_32F rows=6 cols=5 ld=6] Cdesc=[type=R_32F rows=4 cols=5 ld=4] "
    "Ddesc=[type=R_32F rows=4 cols=5 ld=4] computeDesc=[computeType=COMPUTE_32F scaleType=R_32F] "
    "beta=0 stream=0X0"
)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("workload") / "gemms.log"

    def read_text(text):
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return read_workload(path)

    return read_text


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("hipblaslt_bench.log", "epilogue"),
        ("rocblas_bench.log", "axpy"),
        ("hipblaslt_profile.yaml", "i8_r"),
        ("rocblas_profile.yaml", "float64"),
        ("hipblaslt_trace.log", "epilogue_dgelu"),
    ],
)
def test_five_formats_give_the_same_problems(name, reason):
    document = json.loads(json.dumps(read_workload(LOGS / name).to_json()))
    assert document["problems"] == [
        {**DECODE, "calls": 2, "line": 2},
        {**BATCHED, "calls": 1, "line": 3},
    ]
    (skipped,) = document["skipped"]
    assert reason in skipped["reason"]
    assert skipped["line"] == 6
    assert skipped["text"] == (LOGS / name).read_text().splitlines()[5][:500]


def test_tunableop():
    workload = read_workload(LOGS / "tunableop.csv")
    decode, batched, bare = workload.to_json()["problems"]
    assert decode == {**DECODE, "calls": 1, "line": 3}
    unlogged = {"alpha": 1.0, "beta": 0.0, "ldc": 32, "stride_b": 640, "stride_c": 1280}
    assert batched == {**BATCHED, **unlogged, "calls": 1, "line": 4}
    assert [bare[key] for key in ("dtype", "lda", "ldb", "ldc")] == ["float32", 5, 7, 5]
    assert [(p.line, p.bias) for p in workload.fused] == [(6, True)]
    assert workload.skipped == ()


@pytest.mark.parametrize("log", LINE_LOGS, ids=lambda path: path.name)
@pytest.mark.parametrize(
    "respell",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        str.upper,
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace("\n", "  # note: -m 1\n"),
        lambda text: text.replace("\n", "\x1b[0m\n"),
        lambda text: text.rstrip(),
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_spelling_does_not_matter(read, log, respell):
    respelled, clean = read(respell(log.read_text())), read_workload(log)
    assert (respelled.problems, respelled.fused) == (clean.problems, clean.fused)


@pytest.mark.parametrize(
    "text",
    [
        "hipblaslt-bench --sizem=4 --sizen=5 --sizek=6 --a_type='f32_r' --transA=n",
        f"[rank #3] 12:00:01 /opt/rocm/bin/{SMALL} > out.txt 2>&1",
        f"50%|###  | 1/2\r{SMALL} --option_of_tomorrow 3 --scaleA 0 --alphai 0.000000",
        "hipblaslt-bench -m 4 \\\n  -n 5 -k 6 \\\n-r f32_r",
        "rocblas-bench -f gemm -m 4 -n 5 -k 6 --stride_a 99",
        "- {function: matmul, M: 4, N: 5,\n  K: 6, a_type: f32_r}",
        "- M: 4  # rows\n  N: 5\n\n  # the rest\n  K: 6\n  rocblas_function: rocblas_sgemm",
        '{"function": "matmul", "M": 4, "N": 5, "K": 6, "a_type": "f32_r"}',
        '"GemmTunableOp_float_NN";"nn_4_5_6";"Default";"0,1"',
        'say "- {function: matmul, M: 4, N: 5, K: 6, a_type: f32_r}"',
        '{"log": "- {function: matmul, M: 4, N: 5, K: 6, a_type: f32_r}", "stream": "stderr"}',
        TRACE,
        # Unknown fields, of every shape.
        f"{SMALL} --tiles 1 2 3 --list [1, 2] --pairs=1,2 --note 'not -m 9'",
        "- {function: matmul, M: 4, tiles: [1, [2, 3], {M: 9}], N: 5, K: 6, a_type: f32_r}",
        "- {best: {M: 9, N: [1]}, function: matmul, M: 4, N: 5, K: 6, us: 1,5, a_type: f32_r}",
        "- {function: matmul, note: 'a, M: 9} #3', M: 4, N: 5, K: 6, a_type: f32_r}  # M: 9",
        "- {function: matmul, M: 4, best: {M: 9}, tiles: [1,\n    2],\n  N: 5, K: 6, r: s}",
        "- M: 4\n  tiles:\n  - 1\n  - 2\n  best:\n    N: 9\n  N: 5\n  more: {K: [9, 9]}\n  K: 6\n"
        "  rocblas_function: rocblas_sgemm",
        TRACE.replace("cols=6", "cols=6 tile=[rows=9 of=[1, 2]] sizes=1,2") + " algo=[beta=9]",
    ],
)
def test_other_ways_to_write_one_problem(read, text):
    expected = read(SMALL).problems
    workload = read(text)
    assert (workload.problems, workload.skipped) == (expected, ())


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (f"{SMALL} --activation_type clamp", "epilogue"),
        (f"{SMALL} --bias_vector --bias_source a", "epilogue"),
        (f"{SMALL} --a_type f8_r --b_type f8_r --scaleA 3", "by tensor or by row"),
        (f"{SMALL} --gradient", "epilogue"),
        (f"{SMALL} --scaleA 1", "scaling"),
        (f"{SMALL} --grouped_gemm", "grouped"),
        (f"{SMALL} --d_type bf16_r", "mixed types"),
        (f"{SMALL} --compute_type f64_r", "compute_type is 'f64_r'"),
        (f"{SMALL} --lda 3", "lda is 3, but A has 4 rows"),
        (f"{SMALL} --transA T --lda 4", "lda is 4, but A has 6 rows"),
        (f"{SMALL} --transB X", "expected N, T or C"),
        (f"{SMALL} --alpha nan", "finite"),
        (f"{SMALL} --alpha 0,5", "alpha is '0,5'"),
        (f"{SMALL} --ldb 1 200", "ldb is '1 200'"),
        (f"{SMALL} --ldb -6", "ldb is '-6'"),
        (f"{SMALL} --ldb {'9' * 5000}", "whole number"),
        (f"{SMALL} --beta", "beta has no value"),
        (f"{SMALL} -m 8", "m is given twice"),
        (f"{SMALL} --batch_count 2 --stride_d 0", "overlap"),
        ("hipblaslt-bench -m 4 -n 5", "k is missing"),
        ("hipblaslt-bench --api_method c -m 4 -n 5 -k 6", "type is missing"),
        ("rocblas-bench -f gemm_batched -r s -m 4 -n 5 -k 6", "array of pointers"),
        ("rocblas-bench -f gemmt -r s -m 4 -n 5 -k 6", "gemmt"),
        ("- { function: matmul, a_type: f32_r, M: 4, N: 5, K: 6", "cut short"),
        ("- { function: matmul, a_type: f32_r, M: 4, N: 5, K: 6,000 }", "comma"),
        ("ScaledGemmTunableOp_Float8_e4m3fn_Float8_e5m2_Half_TN,tn_4_5_6", "mixed types"),
        ("GemmTunableOp_Half_TN,tn_4_5_6,BLAS_PARAMS: - { function: matmul, M: 7 }", "twice"),
        ("GemmTunableOp_Half_TN,tn_4_5_6,BLAS_PARAMS: - { function: matmul, M: 4", "cut short"),
        (TRACE.replace("beta=0", "beta=?"), "does not say what beta is"),
        (TRACE.partition(" Ddesc")[0], "cut short"),
        (TRACE.partition(" beta")[0], "cut short"),
        (TRACE.replace("rows=6", "rows=7"), "do not make a product (A 4x6, B 7x5"),
        (TRACE.replace("rows=6", "rows=x"), "rows is 'x'"),
        (TRACE.replace("ld=6", "ld=6 order=ORDER_ROW"), "order_row"),
        (TRACE.replace("scaleType", "dScalePointer=0x7f00 scaleType"), "a scale for D"),
        (TRACE.replace("COMPUTE_32F", "COMPUTE_32I"), "compute_32i"),
        ("GemmTunableOp_c10::complex<float>_NN,nn_4_5_6", "complex"),
        ("GemmTunableOp_Half_TN,nn_4_5_6", "expected tn_M_N_K"),
        ("GemmStridedBatchedTunableOp_Half_TN,tn_4_5_6", "B_BATCH"),
        ("$BENCH -m 4 -n 5 -k 6", "looks like a GEMM"),
        ("rocblas_sgemm,N,N,4,5,6,1,0x7f00,4", "looks like a GEMM"),
        ("Half,tn_4_5_6,Default,0.1", "looks like a GEMM"),
    ],
)
def test_what_cannot_be_tuned_is_listed(read, text, reason):
    workload = read(f"starting\n{text}\n{text}\n")
    (skipped,) = workload.skipped
    assert (workload.problems, skipped.line, skipped.count) == ((), 2, 2)
    assert reason in skipped.reason


def test_records_of_two_processes_on_one_line_both_count(read):
    assert [p.calls for p in read(f"{SMALL} {SMALL}").problems] == [2]


def test_stray_bytes_and_progress_bars_leave_line_numbers_alone(read):
    (problem,) = read(b"1%\r2%\r\xff\xfe\x00\n" + SMALL.encode()).problems
    assert problem.line == 2


@pytest.mark.parametrize("text", ["", "hipblaslt-bench: not found\n", f"# {SMALL}\n"])
def test_a_file_without_a_gemm_says_so(read, text):
    with pytest.raises(FormatError, match="holds no GEMM"):
        read(text)


def test_a_damaged_gzip_file_is_refused(read):
    whole = gzip.compress(SMALL.encode())
    for damaged in whole[:-9], whole[:12] + bytes(20) + whole[32:], whole[:-8] + bytes(8):
        with pytest.raises(FormatError, match="cut short or damaged"):
            read(damaged)


def test_a_pipe_is_read():
    reading, writing = os.pipe()
    os.write(writing, gzip.compress(SMALL.encode()))
    os.close(writing)
    assert [p.m for p in read_workload(f"/dev/fd/{reading}").problems] == [4]
    os.close(reading)


def test_memory_does_not_grow_with_a_log_whose_lines_all_differ(read):
    log = "".join(f"{SMALL} --gradient --id {index} {'x' * 20_000}\n" for index in range(2000))
    packed = gzip.compress(log.encode(), compresslevel=1)
    tracemalloc.start()
    workload = read(packed)
    _, peak_nbytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_nbytes < len(log) / 4
    assert [each.count for each in workload.skipped] == [1] * 1000 + [1000]


def test_records_read_alike_whatever_their_times_and_addresses(read):
    unknown = TRACE.replace("beta=0", "beta=?")
    lines = (f"[2026-01-02 10:00:0{n}]{unknown.replace('7F00', f'7F0{n}')}\n" for n in range(3))
    assert [(each.line, each.count) for each in read("".join(lines)).skipped] == [(1, 3)]


def test_a_missing_file_and_an_endless_line_are_refused(read, tmp_path):
    with pytest.raises(FormatError, match="No such file"):
        read_workload(tmp_path / "absent.log")
    with pytest.raises(FormatError, match="holds no GEMM"):
        read("x" * (2 << 20))


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("nchars", [1 << 20, (1 << 20) + 1, (2 << 20) + 1, 64 << 20])
def test_a_line_that_is_too_long_is_skipped_in_bounded_memory(read, nchars, ending):
    lines = [SMALL, "x" * nchars, SMALL.replace("-m 4", "-m 8"), "x" * (2 << 20) + SMALL]
    packed = gzip.compress(ending.join(lines).encode(), compresslevel=1)
    tracemalloc.start()
    workload = read(packed)
    _, peak_nbytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_nbytes < 32 << 20
    assert [(each.m, each.line, each.calls) for each in workload.problems] == [(4, 1, 1), (8, 3, 1)]
    assert sum(each.count for each in workload.skipped) == 2
    assert workload.skipped[0].line == 2
    assert "has over 1048576 characters" in workload.skipped[0].reason


@pytest.mark.parametrize(
    ("tests", "lines"),
    [
        (["n<=8"], [3, 5]),
        (["N <= 8", "dtype=BFloat16"], [3]),
        (["trans_a!=t,batch>1"], [4]),
        (["line=5,alpha==1.0"], [5]),
    ],
)
def test_select(tests, lines):
    workload = read_workload(LOGS / "tunableop.csv")
    selected = workload.select(*tests)
    assert [problem.line for problem in selected.problems] == lines
    assert selected.skipped == workload.skipped


@pytest.mark.parametrize(
    ("test", "message"),
    [
        ("n", "expected a test like"),
        ("transa=T", "did you mean 'trans_a'"),
        ("n<few", "with a number"),
        ("dtype<float32", "takes = or !="),
        ("bias=maybe", "true or false"),
        ("n>1000", "none of the workload's 3 problems"),
    ],
)
def test_a_bad_selection_is_explained(test, message):
    with pytest.raises(ArgumentError, match=message):
        read_workload(LOGS / "tunableop.csv").select(test)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.data())
def test_a_damaged_record_is_read_or_listed(read, data):
    """Whatever happens to the options, the line is accounted for and nothing is raised."""
    start, rest = data.draw(
        st.sampled_from(
            [
                ("hipblaslt-bench -m", " 4 -n 5 -k 6 --alpha -1.5 --transA T -r f32_r"),
                ("- { function: matmul", ", M: 4, N: 5, K: 6, beta: 1.0, a_type: f32_r }"),
                ("GemmTunableOp_Half_TN,", "tn_4_5_6_ld_6_6_4,Default,0.1"),
                TRACE.partition(" A=0X7F00")[::2],
            ]
        )
    )
    cut = data.draw(st.integers(0, len(rest)))
    junk = data.draw(st.text(st.characters(codec="utf-8", exclude_characters="\r\n"), max_size=6))
    workload = read(start + rest[:cut] + junk + rest[cut + data.draw(st.integers(0, 4)) :])
    assert len(workload.problems) + len(workload.fused) + len(workload.skipped) == 1
