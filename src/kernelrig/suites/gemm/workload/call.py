"""From the fields of one record to a complete, valid GEMM call."""

from typing import Any, NamedTuple

from kernelrig.suites.gemm.workload.fields import UnsupportedError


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


def call_of(fields: dict[str, Any], default_dtype: str | None) -> Call:
    """Fill in what the record leaves out, as BLAS would: packed matrices, D laid out like C."""
    get = fields.get
    try:
        m, n, k = fields["m"], fields["n"], fields["k"]
    except KeyError as missing:
        raise UnsupportedError(f"the size {missing.args[0]} is missing") from None
    dtype = _dtype(fields, default_dtype)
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
        m, n, k, batch, trans_a, trans_b, dtype, dtype, lda, ldb, ldc, ldd,
        stride_a, stride_b, stride_c, stride_d, get("alpha", 1.0), get("beta", 0.0),
    )  # fmt: skip


def _dtype(fields: dict[str, Any], default: str | None) -> str:
    get = fields.get
    rest: str | None = get("precision") or get("a_type") or default
    if rest is None:
        raise UnsupportedError("the element type is missing")
    a: str = get("a_type", rest)
    b, c, d = get("b_type", rest), get("c_type", rest), get("d_type", rest)
    if not a == b == c == d:
        raise UnsupportedError(f"mixed types are not supported (A {a}, B {b}, C {c}, D {d})")
    return a
