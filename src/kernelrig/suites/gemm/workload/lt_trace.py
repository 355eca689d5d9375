"""The `[Trace]` lines of cuBLASLt and hipBLASLt, which describe each matrix and the product.

    Adesc=[type=R_16BF rows=64 cols=96 ld=64] ... computeDesc=[transa=OP_T ...] ... beta=0

cuBLASLt leaves out what has its default value, and never logs alpha.
"""

import re
from typing import Any

from kernelrig.suites.gemm.workload.call import Call, call_of
from kernelrig.suites.gemm.workload.fields import UnsupportedError, count, field

START = re.compile(r"\[trace\] *\[(?:cublaslt[a-z0-9]{0,12}|rocblaslt_|hipblaslt)matmul\]")

_TOKEN = re.compile(r"[\[\]]|(?<!\w)(\w+) *= *([^\s\[\]]*)")
_NULL = re.compile(r"(0x)?0*|\(nil\)")
_UNSUPPORTED_POINTERS = {
    "cscalepointer": "a scale for C",
    "dscalepointer": "a scale for D",
    "amaxdpointer": "an epilogue (amax)",
}


def read_call(text: str) -> Call:
    """`text` follows `START`, in lower case."""
    groups = _groups(text)
    outer = groups[""]
    for name in "adesc", "bdesc", "cdesc", "ddesc", "computedesc":
        if name not in groups:
            raise UnsupportedError(f"the record is cut short: it has no {name}=[...]")
    if "beta" not in outer and "stream" not in outer:
        raise UnsupportedError("the record is cut short: it has no beta")
    if outer.get("beta") == "?":
        raise UnsupportedError("the log does not say what beta is: a torch profile does")
    if "alphavector" in outer or "vector" in groups["computedesc"].get("pointermode", ""):
        raise UnsupportedError("scaling by a vector of alphas is not supported")

    fields = dict(field(name, outer[name]) for name in ("alpha", "beta") if name in outer)
    fields |= _operation(groups["computedesc"])
    sizes = {}
    for matrix in "abcd":
        layout, (rows, columns) = _layout(matrix, groups[f"{matrix}desc"])
        sizes[matrix] = (columns, rows) if fields.get(f"trans{matrix}") == "T" else (rows, columns)
        fields |= layout  # D comes last, so the batch count is D's
    (m, n), k = sizes["d"], sizes["a"][1]
    if (sizes["a"], sizes["b"]) != ((m, k), (k, n)):
        shown = ", ".join(f"{name.upper()} {size[0]}x{size[1]}" for name, size in sizes.items())
        raise UnsupportedError(f"the sizes do not make a product ({shown})")
    return call_of(fields | {"m": m, "n": n, "k": k}, None)


def _groups(text: str) -> dict[str, dict[str, str]]:
    """The entries of each whole `name=[...]`, and under "" the others. Deeper ones are ignored."""
    groups: dict[str, dict[str, str]] = {"": {}}
    depth, group, inner = 0, "", dict[str, str]()
    for token in _TOKEN.finditer(text):
        if token[0] == "[":
            depth += 1
        elif token[0] == "]":
            if depth == 1 and group:
                groups[group], group = inner, ""
            depth = max(depth - 1, 0)
        elif depth == 0:
            groups[""][token[1]] = token[2]
            group, inner = token[1], {}
        elif depth == 1:
            inner[token[1]] = token[2]
    return groups


def _operation(entries: dict[str, str]) -> dict[str, Any]:
    def is_set(pointer: str) -> bool:
        return not _NULL.fullmatch(entries.get(pointer, ""))

    for pointer in filter(is_set, _UNSUPPORTED_POINTERS):
        raise UnsupportedError(f"{_UNSUPPORTED_POINTERS[pointer]} is not supported")
    texts = {
        "transa": entries.get("transa", "n").removeprefix("op_"),
        "transb": entries.get("transb", "n").removeprefix("op_"),
        "compute_type": entries.get("computetype", "compute_32f"),
        "epilogue": entries.get("epilogue", "none"),
    }
    for matrix in "ab":
        if is_set(f"{matrix}scalepointer"):
            texts[f"scale{matrix}"] = entries.get(f"{matrix}scalemode", "scalar")
    return dict(field(name, text) for name, text in texts.items())


def _layout(matrix: str, entries: dict[str, str]) -> tuple[dict[str, Any], tuple[int, int]]:
    """A matrix's fields, and its rows and columns as they are stored."""
    get = entries.get
    for name in "type", "rows", "cols", "ld":
        if name not in entries:
            raise UnsupportedError(f"{matrix.upper()} has no {name}")
    if get("order", "col").removeprefix("order_") != "col":
        raise UnsupportedError(f"the order {entries['order']:.40} is not supported, only columns")
    if "pointer" in get("batchmode", ""):
        raise UnsupportedError("a batch given as an array of pointers is not supported")
    texts = {
        f"{matrix}_type": entries["type"],
        f"ld{matrix}": entries["ld"],
        "batch_count": get("batchcount", get("batch_count", "1")),
        f"stride_{matrix}": get("stridedbatchoffset", get("batch_stride", "0")),
    }
    rows, columns = (count(name, entries[name]) for name in ("rows", "cols"))
    return dict(field(name, text) for name, text in texts.items()), (rows, columns)
