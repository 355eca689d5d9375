"""From the fields of one record to a complete, valid GEMM call."""

from typing import Any, NamedTuple, TypeAlias

from kernelrig.suites.gemm.workload.fields import UnsupportedError


class Fusion(NamedTuple):
    """What `FusedProblem` adds to `BlasProblem`."""

    bias: bool = False
    activation: str = "none"
    scale_a: str = "none"
    scale_b: str = "none"


class Call(NamedTuple):
    """What makes two records the same problem: `BlasProblem` without `calls` and `line`."""

    m: int
    n: int
    k: int
    batch: int
    trans_a: str
    trans_b: str
    dtype: str
    out_dtype: str
    lda: int
    ldb: int
    ldc: int
    ldd: int
    stride_a: int
    stride_b: int
    stride_c: int
    stride_d: int
    alpha: float
    beta: float
    fusion: Fusion | None  # None for a plain GEMM


# A call and how often it was made, or the reason why a record is none.
Outcome: TypeAlias = tuple[Call, int] | str


def call_of(fields: dict[str, Any], default_dtype: str | None) -> Call:
    """Fill in what the record leaves out, as BLAS would: packed matrices, D laid out like C."""
    get = fields.get
    try:
        m, n, k = fields["m"], fields["n"], fields["k"]
    except KeyError as missing:
        raise UnsupportedError(f"the size {missing.args[0]} is missing") from None
    dtype, out_dtype = _dtypes(fields, default_dtype)
    batch, trans_a, trans_b = get("batch_count", 1), get("transa", "N"), get("transb", "N")

    a_rows, a_columns = (m, k) if trans_a == "N" else (k, m)
    b_rows, b_columns = (k, n) if trans_b == "N" else (n, k)
    lda, ldb, ldc = get("lda", a_rows), get("ldb", b_rows), get("ldc", m)
    ldd = get("ldd", ldc)
    for name, ld, rows in ("a", lda, a_rows), ("b", ldb, b_rows), ("c", ldc, m), ("d", ldd, m):
        if ld < rows:
            raise UnsupportedError(f"ld{name} is {ld}, but {name.upper()} has {rows} rows")

    stride_a = stride_b = stride_c = stride_d = 0
    if batch > 1:
        stride_a, stride_b = get("stride_a", lda * a_columns), get("stride_b", ldb * b_columns)
        stride_c = get("stride_c", ldc * n)
        stride_d = get("stride_d", stride_c if ldd == ldc else ldd * n)
        end_to_end = stride_d >= ldd * (n - 1) + m
        interleaved = stride_d >= m and ldd >= stride_d * (batch - 1) + m
        if m and n and not (end_to_end or interleaved):
            raise UnsupportedError(f"with a stride of {stride_d}, the batch's results overlap")

    return Call(
        m, n, k, batch, trans_a, trans_b, dtype, out_dtype, lda, ldb, ldc, ldd,
        stride_a, stride_b, stride_c, stride_d, get("alpha", 1.0), get("beta", 0.0),
        _fusion(fields, dtype),
    )  # fmt: skip


def _dtypes(fields: dict[str, Any], default: str | None) -> tuple[str, str]:
    """The type of A and B, and that of C and D."""
    get = fields.get
    rest: str | None = get("precision") or get("a_type") or default
    if rest is None:
        raise UnsupportedError("the element type is missing")
    a, b = get("a_type", rest), get("b_type", rest)
    c, d = get("c_type", get("d_type", rest)), get("d_type", get("c_type", rest))
    if a != b or c != d or (a != d and not is_fp8(a)):
        raise UnsupportedError(f"mixed types are not supported (A {a}, B {b}, C {c}, D {d})")
    return a, d


def is_fp8(dtype: str) -> bool:
    return dtype.startswith("float8")


def _fusion(fields: dict[str, Any], dtype: str) -> Fusion | None:
    get = fields.get
    bias, activation = get("epilogue", (False, "none"))
    # torch writes the key `activation` only for its GEMM with a bias, and has no key for that.
    bias = get("bias_vector", bias or ("activation" in fields and "bias_type" in fields))
    if bias and get("bias_source", "d") != "d":
        raise UnsupportedError("an epilogue is not supported where the bias is not added to D")
    activation = get("activation_type", get("activation", activation))
    fusion = Fusion(bias, activation, get("scalea", "none"), get("scaleb", "none"))
    if is_fp8(dtype):
        return fusion
    if (fusion.scale_a, fusion.scale_b) != ("none", "none"):
        raise UnsupportedError(f"scaling is supported for fp8 only, and A is {dtype}")
    return None if fusion == Fusion() else fusion
