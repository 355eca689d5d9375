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
        "float32": "f32_r s float xf32_r tf32 r_32f",
        "float16": "f16_r h half r_16f",
        "bfloat16": "bf16_r bfloat16 r_16bf",
        "float8_e4m3fn": "f8_r float8_e4m3fn r_8f_e4m3",
        "float8_e5m2": "bf8_r float8_e5m2 r_8f_e5m2",
        "float8_e4m3fnuz": "f8_fnuz_r float8_e4m3fnuz r_8f_e4m3_fnuz",
        "float8_e5m2fnuz": "bf8_fnuz_r float8_e5m2fnuz r_8f_e5m2_fnuz",
    }.items()
    for spelling in spellings.split()
}
_FOREIGN_TYPES = {"d": "float64", "c": "complex64", "z": "complex128"}

_ACTIVATIONS = {"none": "none", "relu": "relu", "gelu": "gelu", "silu": "silu", "swish": "silu"}
_EPILOGUE = re.compile(
    r"(?:(?:cu|hip|roc)blaslt_)?epilogue(?:_default|(?:_(relu|gelu|swish))?(_bias)?(?:_ext)?)"
)
_SCALES = {
    spelling: kind
    for kind, spellings in {
        "tensor": ["", "1", "s", "scalar", "true", "f32_r", "scalar_32f"],
        "row": ["2", "v", "vector", "outer_vec_32f"],
    }.items()
    for spelling in spellings
}

# Options that no built-in op has, unless they are switched off.
_FEATURES = {
    name: feature
    for feature, names in {
        "an epilogue": "gradient use_e amaxd",
        "scaling": "scalec scaled scalee scalealpha_vector",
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
    if not text and name not in ("bias_vector", "scalea", "scaleb"):
        raise UnsupportedError(f"{name} has no value")
    return name, _parsed(name, text, _PARSERS[name])


def count(name: str, text: str) -> int:
    return int(_parsed(name, text, _count))


def _parsed(name: str, text: str, parse: Callable[[str], Any]) -> Any:
    try:
        return parse(text)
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
            "only float32, float16, bfloat16 and fp8 are"
        )
    return _TYPES[text]


def _compute_type(text: str) -> str:
    """Whatever float32 accumulation is at least as exact as."""
    if not re.fullmatch(r"[sh]|(c_)?(x?f32|f16)(_[a-z0-9]+)*_r|compute_(16f|32x?f)\w*", text):
        raise ValueError("float32 or float16 arithmetic")
    return text


def _switch(text: str) -> bool:
    if text not in ("", "1", "true") and not _OFF.fullmatch(text):
        raise ValueError("true or false")
    return not _OFF.fullmatch(text)


def _activation(text: str) -> str:
    if text not in _ACTIVATIONS and not _OFF.fullmatch(text):
        raise UnsupportedError(f"an epilogue is not supported with the activation {text:.40}")
    return _ACTIVATIONS.get(text, "none")


def _epilogue(text: str) -> tuple[bool, str]:
    """Whether it adds a bias, and its activation."""
    if _OFF.fullmatch(text):
        return False, "none"
    if not (match := _EPILOGUE.fullmatch(text)):
        raise UnsupportedError(f"the epilogue {text:.40} is not supported")
    return bool(match[2]), _ACTIVATIONS[match[1] or "none"]


def _scale(text: str) -> str:
    if text not in _SCALES and not _OFF.fullmatch(text):
        raise UnsupportedError(f"scaling is supported by tensor or by row, got {text:.40}")
    return _SCALES.get(text, "none")


_COUNTS = "m n k batch_count call_count lda ldb ldc ldd stride_a stride_b stride_c stride_d"
_PARSERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(_COUNTS.split(), _count),
    **dict.fromkeys(["alpha", "beta"], _scalar),
    **dict.fromkeys(["transa", "transb"], _transpose),
    **dict.fromkeys(["precision", "a_type", "b_type", "c_type", "d_type"], _element_type),
    **dict.fromkeys(["activation_type", "activation"], _activation),
    **dict.fromkeys(["scalea", "scaleb"], _scale),
    **dict.fromkeys(["function", "bias_source"], str),
    "bias_vector": _switch,
    "epilogue": _epilogue,
    "compute_type": _compute_type,
}
