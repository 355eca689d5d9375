"""The syntax of the five log formats: finding records in a line, and splitting them into fields.

A log repeats whole records, and distinct records repeat their options, so both are cached.
"""

import functools
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from kernelrig.suites.gemm.workload.call import Call, call_of
from kernelrig.suites.gemm.workload.fields import Field, UnsupportedError, field

# A call and how often it was made, or the reason why a record is none.
Outcome: TypeAlias = tuple[Call, int] | str

_cached = functools.lru_cache(maxsize=1 << 14)

_COLOUR = re.compile(r"\x1b\[[0-9;]*[a-z]")
_COMMENT = re.compile(r"(?:^|\s)#")
_COMMAND = re.compile(r"blas(lt)?-bench(?:\.exe)?[\"']?(?= +-)")
_OPTION_START = re.compile(r" --?(?=[a-z])")
_OPTION = re.compile(r"([^\s=]*)[\s=]*([^\s;|&>]*)\s*(.*)")
_FUNCTION_KEY = re.compile(r"rocblas_function[\"']?\s*:|function[\"']?\s*:\s*[\"']?matmul")
_ROUTINE = re.compile(r"(?:rocblas_)?([hsdcz]?)gemm(_strided_batched|_batched)?(_ex)?(?:_64)?")
_TUNABLE_OP = re.compile(
    r"([a-z]{1,40})tunableop_(\S{1,60}?)_([nt]{2})(?![a-z0-9_])[\s\"',;|]*([^\s\"',;|]*)"
)
_SIGNATURE = re.compile(r"([nt])([nt])_(\d+)_(\d+)_(\d+)(?:_b_(\d+))?(?:_ld_(\d+)_(\d+)_(\d+))?")
_SIGNATURE_FIELDS = ("transa", "transb", "m", "n", "k", "batch_count", "lda", "ldb", "ldc")
# Sizes as options or keys, a rocBLAS trace line, or part of a TunableOp row.
_LOOKALIKE = re.compile(
    r"-k[ =]+\d|k[\"']?: *\d+ *[,}]|rocblas_\w{0,20}gemm\w{0,30},|[nt][nt]_\d+_\d+_\d"
)


@_cached
def read_line(line: str) -> tuple[Outcome, ...]:
    """What each record of a line holds. Text around the records is ignored."""
    line = line.strip().lower().replace("\t", " ").replace("\xa0", " ")
    if "\x1b" in line:
        line = _COLOUR.sub("", line)
    if "#" in line:
        line = _without_comment(line)

    if "-bench" in line and len(parts := _COMMAND.split(line)) > 1:
        return tuple(map(_read_command, parts[1::2], parts[2::2]))
    if "function" in line and _FUNCTION_KEY.search(line):
        if "{" not in line:
            return (_read_mapping(line.lstrip(" -") + "}"),)  # block style, its lines joined
        return tuple(map(_read_mapping, filter(_FUNCTION_KEY.search, line.split("{"))))
    if "tunableop_" in line and (rows := _TUNABLE_OP.findall(line)):
        return tuple(_read_row(*row) for row in rows)
    if _LOOKALIKE.search(line):
        return ("it looks like a GEMM, but is in none of the known formats",)
    return ()


def _without_comment(line: str) -> str:
    """A # in front of a record starts a comment only at the start of the line: not in 'rank #3'."""
    if line.lstrip("\ufeff ").startswith("#"):
        return ""
    record = _COMMAND.search(line) or _FUNCTION_KEY.search(line) or _TUNABLE_OP.search(line)
    comment = _COMMENT.search(line, record.end()) if record else None
    return line[: comment.start()] if comment else line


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
def _read_command(lt: str | None, options: str) -> tuple[Call, int]:
    fields = _collect(map(_option, _OPTION_START.split(options)))
    if not lt:
        return _call(fields, fields.get("function"), "float32")
    # The library always logs the types, so a line of its own without them was cut short.
    default_dtype = None if "api_method" in fields else "float16"
    return _call(fields, fields.get("function", "matmul"), default_dtype)


@_record
def _read_mapping(text: str) -> tuple[Call, int]:
    entries, closed, _ = text.partition("}")
    if not closed:
        raise UnsupportedError("the record is cut short: it has no closing brace")
    fields = _collect(map(_entry, entries.split(",")))
    return _call(fields, fields.get("function"), None)


@_record
def _read_row(op: str, dtype: str, layout: str, signature: str) -> tuple[Call, int]:
    if op not in ("gemm", "gemmstridedbatched"):
        feature = {"gemmandbias": "an epilogue (bias)", "scaledgemm": "a scaled fp8 GEMM"}
        raise UnsupportedError(f"{feature.get(op, f'the op {op:.40}')} is not supported")
    match = _SIGNATURE.fullmatch(signature)
    if not match or not signature.startswith(layout) or bool(match[6]) == (op == "gemm"):
        form = f"{layout}_M_N_K{'' if op == 'gemm' else '_B_BATCH'}[_ld_LDA_LDB_LDC]"
        raise UnsupportedError(f"the signature is {signature!r:.60}, expected {form}")
    texts = zip((*_SIGNATURE_FIELDS, "precision"), (*match.groups(), dtype), strict=True)
    return call_of(dict(_field(name, text) for name, text in texts if text), None), 1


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


@_cached
def _entry(text: str) -> Field:
    name, colon, value = text.partition(":")
    if not colon and name.strip()[:1].isdigit():
        raise UnsupportedError(f"a number is split by a comma, before {name.strip()!r:.40}")
    return field(name.strip("\"' "), value.strip().strip("\"'"))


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
