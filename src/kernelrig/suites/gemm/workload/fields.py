"""What one option or key of a log means, whichever format it comes from."""

import math
import re
from collections.abc import Callable
from typing import Any, TypeAlias

Field: TypeAlias = tuple[str, Any]

_MAX_INTEGER = 2**63 - 1
_MAX_FLOAT32 = 3.4028235e38

_TYPES = {
    spelling: name
    for name, spellings in {
        "float32": "f32_r s float xf32_r tf32",
        "float16": "f16_r h half",
        "bfloat16": "bf16_r bfloat16",
    }.items()
    for spelling in spellings.split()
}
_FOREIGN_TYPES = {"d": "float64", "c": "complex64", "z": "complex128"}

# Options that make a call more than alpha * A * B + beta * C, unless they are switched off.
_FEATURES = {
    name: feature
    for feature, names in {
        "an epilogue": "activation_type bias_vector gradient use_e amaxd epilogue",
        "scaling": "scalea scaleb scalec scaled scalee scalealpha_vector",
        "a complex scalar": "alphai betai",
        "a grouped GEMM": "grouped_gemm",
        "a batch given as an array of pointers": "batch_mode",
        "a swizzled layout": "swizzlea swizzleb",
    }.items()
    for name in names.split()
}
_OFF = re.compile(r"-?0(\.0*)?|false|none")

_ALIASES = {
    "f": "function",
    "rocblas_function": "function",
    "r": "precision",
    "sizem": "m",
    "sizen": "n",
    "sizek": "k",
    "transposea": "transa",
    "transposeb": "transb",
    "batch": "batch_count",
}


class UnsupportedError(Exception):
    """A record is not a GEMM that can be tuned. The message is the reason."""


def field(name: str, text: str) -> Field:
    """The usual name and the checked value of an option, both given in lower case.

    Options with no bearing on the problem, such as `iters`, have the value None.
    """
    name = name.replace("-", "_")
    name = _ALIASES.get(name, name)
    if name in _FEATURES and not _OFF.fullmatch(text):
        raise UnsupportedError(f"{_FEATURES[name]} is not supported ({f'{name} {text}'.strip()})")
    if name not in _PARSERS:
        return name, None
    if not text:
        raise UnsupportedError(f"{name} has no value")
    try:
        return name, _PARSERS[name](text)
    except ValueError as expected:
        raise UnsupportedError(f"{name} is {text!r:.40}, expected {expected}") from None


def _count(text: str) -> int:
    if not (re.fullmatch(r"[0-9]{1,19}", text) and int(text) <= _MAX_INTEGER):
        raise ValueError("a whole number from 0 to 2^63 - 1")
    return int(text)


def _scalar(text: str) -> float:
    number = float(text) if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", text) else math.nan
    if not abs(number) <= _MAX_FLOAT32:
        raise ValueError("a finite float32, such as 0.5")
    return number


def _transpose(text: str) -> str:
    if text not in ("n", "t", "c"):
        raise ValueError("N, T or C")
    return "N" if text == "n" else "T"  # conjugating changes no real number


def _element_type(text: str) -> str:
    if text not in _TYPES:
        raise UnsupportedError(
            f"the type {_FOREIGN_TYPES.get(text, text):.40} is not supported, "
            "only float32, float16 and bfloat16 are"
        )
    return _TYPES[text]


def _compute_type(text: str) -> str:
    """Whatever float32 accumulation is at least as exact as."""
    if not re.fullmatch(r"[sh]|(c_)?(x?f32|f16)(_[a-z0-9]+)*_r", text):
        raise ValueError("float32 or float16 arithmetic")
    return text


_COUNTS = "m n k batch_count call_count lda ldb ldc ldd stride_a stride_b stride_c stride_d"
_PARSERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(_COUNTS.split(), _count),
    **dict.fromkeys(["alpha", "beta"], _scalar),
    **dict.fromkeys(["transa", "transb"], _transpose),
    **dict.fromkeys(["precision", "a_type", "b_type", "c_type", "d_type"], _element_type),
    "compute_type": _compute_type,
    "function": str,
}
