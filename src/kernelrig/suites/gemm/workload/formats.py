"""The syntax of the logs that are lines of text: finding records, and splitting them into fields.

A log repeats whole records, and distinct records repeat their options, so both are cached.
"""

import functools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from kernelrig.suites.gemm.workload import lt_trace
from kernelrig.suites.gemm.workload.call import Call, Outcome, call_of
from kernelrig.suites.gemm.workload.fields import Field, UnsupportedError, field
from kernelrig.suites.gemm.workload.mappings import QUOTED, mappings_in

_Result = TypeVar("_Result")

_MAX_CACHED_CHARS = 1 << 11
_CUT_SHORT = "the record is cut short: it has no closing brace"

_COLOUR = re.compile(r"\x1b\[[0-9;]*[a-z]")
_QUOTED = re.compile(QUOTED)
_QUOTED_OR_COMMENT = re.compile(rf"{QUOTED}|\s#")
_ADDRESS = re.compile(r"0x0*[1-9a-f][0-9a-f]*")
_COMMAND = re.compile(r"blas(lt|)-bench(?:\.exe)?[\"']?(?= +-)")
_OPTION_START = re.compile(r" --?(?=[a-z])")
_OPTION = re.compile(r"([^\s=]*)[\s=]*([^\s;|&>]*)\s*(.*)")
_FUNCTION_KEY = re.compile(r"rocblas_function[\"']?\s*:|function[\"']?\s*:\s*[\"']?matmul")
_ROUTINE = re.compile(r"(?:rocblas_)?([hsdcz]?)gemm(_strided_batched|_batched)?(_ex)?(?:_64)?")
_TUNABLE_OP = re.compile(
    r"([a-z]{1,40})tunableop_(\S{1,60}?)_([nt]{2})(?![a-z0-9_])[\s\"',;|]*([^\s\"',;|]*)"
)
_SIGNATURE = re.compile(
    r"([nt])([nt])_(\d+)_(\d+)_(\d+)(?:_b_(\d+))?(?:_ld_(\d+)_(\d+)_(\d+))?"
    r"(?:_rw_(?P<by_row>[01]))?(?:_bias_(?P<bias>\w+))?"
)
# To a spreadsheet, each entry of a row's tail is a cell: it may quote them, or change the commas.
_CELL_BORDER = re.compile(r'(?:"[,;| ]"|[,;| ]) {0,4}(?=\w+:)')
_SCALED_TYPES = re.compile(r"(float8_[a-z0-9]+)_(float8_[a-z0-9]+)_(\w+)")
_SIGNATURE_FIELDS = ("transa", "transb", "m", "n", "k", "batch_count", "lda", "ldb", "ldc")
# Sizes as options or keys, a rocBLAS trace line, or part of a TunableOp row.
_LOOKALIKE = re.compile(
    r"-k[ =]+\d|k[\"']?: *\d+ *[,}]|rocblas_\w{0,20}gemm\w{0,30},|[nt][nt]_\d+_\d+_\d"
)


def _cached(read: Callable[..., _Result]) -> Callable[..., _Result]:
    """Only short texts are kept, which bounds the memory."""
    remembering = functools.lru_cache(maxsize=1 << 13)(read)

    def cached(*texts: str) -> _Result:
        return (read if sum(map(len, texts)) > _MAX_CACHED_CHARS else remembering)(*texts)

    return cached


@_cached
def read_line(line: str) -> tuple[Outcome, ...]:
    """What each record of a line holds. Text around the records is ignored."""
    line = line.strip().lower().replace("\t", " ").replace("\xa0", " ")
    if "\x1b" in line:
        line = _COLOUR.sub("", line)
    if "#" in line:
        line = without_comment(line)

    if "-bench" in line and len(parts := _COMMAND.split(line)) > 1:
        return tuple(map(_read_command, parts[1::2], parts[2::2]))
    if "[trace]" in line and len(parts := lt_trace.START.split(line)) > 1:
        # Addresses differ from call to call, and would keep the cache from ever serving.
        return tuple(_read_trace(_ADDRESS.sub("0x1", part)) for part in parts[1:])
    if "tunableop_" in line and len(parts := _TUNABLE_OP.split(line)) > 1:
        return tuple(_read_row(*parts[start : start + 5]) for start in range(1, len(parts), 5))
    if "function" in line and _FUNCTION_KEY.search(line):
        # Without braces of its own, it is in block style, and its lines were joined.
        mappings = _records_in(line) or _records_in("{" + line.lstrip(" -") + "}")
        if mappings:
            return tuple(_read_mapping(*entries) if entries else _CUT_SHORT for entries in mappings)
    if _LOOKALIKE.search(line):
        return ("it looks like a GEMM, but is in none of the known formats",)
    return ()


def without_comment(line: str) -> str:
    """A # in front of a record starts a comment only at the start of the line: not in 'rank #3'."""
    if line.lstrip("\ufeff ").startswith("#"):
        return ""
    starts = _COMMAND, _FUNCTION_KEY, _TUNABLE_OP, lt_trace.START
    record = next(filter(None, (start.search(line) for start in starts)), None)
    if record is None and not line.lstrip().startswith("- "):
        return line
    marks = _QUOTED_OR_COMMENT.finditer(line, record.end() if record else 0)
    return line[: next((mark.start() for mark in marks if mark[0].endswith("#")), None)]


def _without_dashes(quoted: re.Match[str]) -> str:
    """So that no part of a quoted value passes for an option."""
    return quoted[0].replace(" -", " ")


def _records_in(text: str) -> list[list[str] | None]:
    """The entries of each mapping that names a function, or None for one that is not closed."""
    return [
        entries if is_closed else None
        for entries, is_closed in mappings_in(text)
        if any(_FUNCTION_KEY.match(entry.lstrip(" \"'")) for entry in entries)
    ]


def _record(read: Callable[..., tuple[Call, int]]) -> Callable[..., Outcome]:
    """Cache a reader of records, its refusals included."""

    @_cached
    def outcome(*texts: str) -> Outcome:
        try:
            return read(*texts)
        except UnsupportedError as reason:
            return str(reason)

    return outcome


@_record
def _read_command(lt: str, options: str) -> tuple[Call, int]:
    fields = _collect(map(_option, _OPTION_START.split(_QUOTED.sub(_without_dashes, options))))
    if not lt:
        return _call(fields, fields.get("function"), "float32")
    # The library always logs the types, so a line of its own without them was cut short.
    default_dtype = None if "api_method" in fields else "float16"
    return _call(fields, fields.get("function", "matmul"), default_dtype)


@_record
def _read_trace(text: str) -> tuple[Call, int]:
    return lt_trace.read_call(text), 1


@_record
def _read_mapping(*entries: str) -> tuple[Call, int]:
    fields = _collect(_entries(entries))
    return _call(fields, fields.get("function"), None)


@_record
def _read_row(op: str, dtype: str, layout: str, signature: str, rest: str) -> tuple[Call, int]:
    if op not in ("gemm", "gemmstridedbatched", "gemmandbias", "scaledgemm"):
        raise UnsupportedError(f"the op {op:.40} is not supported")
    match, is_batched = _SIGNATURE.fullmatch(signature), op == "gemmstridedbatched"
    if not match or not signature.startswith(layout) or bool(match[6]) != is_batched:
        form = f"{layout}_M_N_K{'_B_BATCH' * is_batched}[_ld_LDA_LDB_LDC]"
        raise UnsupportedError(f"the signature is {signature!r:.60}, expected {form}")
    texts = dict(zip(_SIGNATURE_FIELDS, match.groups(), strict=False))
    types = _SCALED_TYPES.fullmatch(dtype) if op == "scaledgemm" else None
    a_type, b_type, d_type = types.groups() if types else [dtype] * 3
    texts |= {"a_type": a_type, "b_type": b_type, "c_type": d_type, "d_type": d_type}
    pairs = [_field(name, text) for name, text in texts.items() if text]

    # A BLAS_PARAMS tail repeats all that, and adds the scalars, the strides and the activation.
    for entries in _records_in(_CELL_BORDER.sub(", ", rest))[:1]:
        if entries is None:
            raise UnsupportedError(_CUT_SHORT)
        pairs += [("function", "matmul"), *_entries(entries)]
    fields = _collect(pairs)
    fields["bias_vector"] = op == "gemmandbias"
    if op == "scaledgemm":
        fields["bias_vector"] = match["bias"] != "none" if match["bias"] else "bias_type" in fields
        fields["scalea"] = fields["scaleb"] = "row" if match["by_row"] == "1" else "tensor"
    return call_of(fields, None), 1


_field = _cached(field)


@_cached
def _option(text: str) -> Field:
    match = _OPTION.match(text)
    assert match  # every part of the pattern is optional
    name, value, rest = match.groups()
    if re.match(
        r"[\d.,]+(\s|$)", rest
    ):  # a second number is no stray output: keep it, to refuse it
        value = f"{value} {rest}"
    return field(name, value.strip("\"' "))


def _entries(texts: Iterable[str]) -> Iterator[Field]:
    value = None
    for text in texts:
        if value is not None and ":" not in text and text.strip()[:1].isdigit():
            raise UnsupportedError(f"a number is split by a comma, before {text.strip()!r:.40}")
        name, value = _entry(text)
        yield name, value


@_cached
def _entry(text: str) -> Field:
    name, _, value = (part.strip().strip("\"'") for part in text.partition(":"))
    is_unscaled = name in ("scalea", "scaleb") and not value  # as an option, it would be a switch
    return field(name, "none" if is_unscaled else value)


def _collect(parsed: Iterable[Field]) -> dict[str, Any]:
    pairs = list(parsed)
    fields = dict(pairs)
    if len(fields) < len(pairs):
        for name, value in pairs:
            if fields[name] != value:
                raise UnsupportedError(f"{name} is given twice, as {value} and {fields[name]}")
    return fields


def _call(fields: dict[str, Any], routine: str | None, default: str | None) -> tuple[Call, int]:
    if routine is None:
        raise UnsupportedError("the routine is not named")
    if routine != "matmul":
        match = _ROUTINE.fullmatch(routine)
        if not match:
            raise UnsupportedError(f"the routine {routine:.40} is not supported, only GEMM is")
        letter, batching, extended = match.groups()
        if batching == "_batched":
            raise UnsupportedError("a batch given as an array of pointers is not supported")
        if letter:
            fields["precision"] = _field("precision", letter)[1]
        if extended:
            default = None
    return call_of(fields, default), fields.get("call_count", 1)
