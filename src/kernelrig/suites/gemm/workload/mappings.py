"""Splitting the YAML or JSON mappings in a line into their entries.

A YAML parser cannot do it: logs mix them with other output, and cut them short.
"""

import re
from collections.abc import Iterator

QUOTED = r"""(?<=[\s:=,{\[])(?:"(?:[^"\\]|\\.)*+"|'[^']*+')"""

_TOKEN = re.compile(rf"{QUOTED}|[{{}}\[\],]")


def mappings_in(line: str) -> Iterator[tuple[list[str], bool]]:
    """The entries of each `{...}`, and whether it is closed.

    A list or a mapping within an entry is left out of its text, but for the opening bracket.
    """
    nested: list[tuple[str, list[str]]] = []  # each open bracket, with its entries so far
    start = 0
    for token in _TOKEN.finditer(line, max(line.find("{"), 0)):
        mark = token[0]
        if len(mark) > 1 and "{" in mark:  # as where a logger wraps each line in JSON
            yield from mappings_in(mark[1:-1])
        if len(mark) > 1 or not (nested or mark == "{"):
            continue
        if mark in "]}" and nested[-1][0] + mark not in ("[]", "{}"):
            continue
        if nested:
            nested[-1][1].append(line[start : token.end() if mark in "[{" else token.start()])
        start = token.end()
        if mark in "[{":
            nested.append((mark, []))
        elif mark == "]":
            nested.pop()
        elif mark == "}":
            yield nested.pop()[1], True
    if nested:
        nested[-1][1].append(line[start:])
    yield from ((entries, False) for bracket, entries in nested if bracket == "{")
