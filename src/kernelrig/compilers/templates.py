"""Constants as template arguments. As a macro, `T` would break `template <class T>`."""

import functools
import re
from collections.abc import Collection, Iterator, Mapping

from kernelrig.abi.declarations import split_parameters
from kernelrig.compilers.cxx_text import TEMPLATE_HEAD, mentions
from kernelrig.compilers.directives import directives_in
from kernelrig.compilers.snapshot import Snapshot

_LITERAL = re.compile(r""""(?:\\.|[^"\\\n])*+"|'\\?.'""")
_PARAMETER_NAME = re.compile(r"[\w>][\s*&.]+(\w+)\s*$")
_PUNCTUATION = re.compile(r"[(){};]")
# Neither a part of a qualified name nor a member.
_FREE_WORD = re.compile(r"(?<![\w:.])[A-Za-z_]\w*+(?!\s*::)")


def without_parameters(macros: Mapping[str, str], snapshot: Snapshot) -> dict[str, str]:
    """`macros`, less those whose names the source uses only as template parameters."""
    elsewhere = re.findall(r"\w+", " ".join([*macros.values(), *snapshot.options]))
    return {
        name: value
        for name, value in macros.items()
        if name in elsewhere or not is_only_a_parameter(snapshot.code, name)
    }


def with_arguments(name: str, values: Mapping[str, str]) -> str:
    """`k<T, BM>` as `k<float, 64>`."""
    stem, bracket, arguments = name.partition("<")
    return stem + bracket + _FREE_WORD.sub(lambda word: values.get(word[0], word[0]), arguments)


def words_in_arguments(name: str) -> Collection[str]:
    return _FREE_WORD.findall(name.partition("<")[2])


@functools.lru_cache(maxsize=256)
def is_only_a_parameter(code: str, name: str) -> bool:
    """Whether each mention of `name` is within a template that has a parameter of that name.

    The preprocessor knows no templates, so a mention in a directive is outside them. A `#pragma`
    is read by the compiler.
    """
    if "template" not in code:
        return False
    code = _LITERAL.sub(lambda literal: " " * len(literal[0]), code)
    spans = list(_templates_with(code, name))
    if not spans:
        return False
    operands = " ".join(each.operand for each in directives_in(code) if each.name != "pragma")
    return not any(mentions(operands, name)) and all(
        any(mention.start() in span for span in spans) for mention in mentions(code, name)
    )


def _templates_with(code: str, name: str) -> Iterator[range]:
    for head in TEMPLATE_HEAD.finditer(code):
        if name in head[1]:
            declared = (each.partition("=")[0] for each in split_parameters(head[1]))
            if any((found := _PARAMETER_NAME.search(d)) and found[1] == name for d in declared):
                yield range(head.start(), _end_of_declaration(code, head.end()))


def _end_of_declaration(code: str, start: int) -> int:
    """At its semicolon, or at the end of its body."""
    depth = 0
    for mark in _PUNCTUATION.finditer(code, start):
        depth += (mark[0] in "({") - (mark[0] in ")}")
        if depth <= 0 and mark[0] in ";}":
            return mark.end()
    return start
