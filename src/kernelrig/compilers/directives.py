"""Finding the preprocessor directives in C text that bear on its headers and its macros."""

import re
from collections.abc import Iterator
from typing import NamedTuple

# An unclosed comment matches too. Otherwise each later `/*` would be scanned to the end again.
_COMMENT = r"//[^\n]*|/\*.*?(?:\*/|\Z)"
_STRING = r'"(?:\\.|[^"\\\n])*+"?' + r"|'\\?\"'"
_COMMENT_OR_STRING = re.compile(f"{_COMMENT}|{_STRING}", re.DOTALL)
# Comments and literals are matched so that nothing inside one is taken for a directive.
_DIRECTIVE = re.compile(
    r"\n[ \t]*(?:/\*[^\n]*?\*/[ \t]*)?#[ \t]*(?P<name>\w+)"
    rf"(?P<operand>(?:[^\n\\/\"']+|\\.|{_COMMENT}|{_STRING}|[/'])*+)"
    rf"|{_COMMENT}|R\"(?P<tag>[^\s()\\]{{0,16}})\(.*?(?:\)(?P=tag)\"|\Z)|{_STRING}",
    re.DOTALL,
)


class Directive(NamedTuple):
    name: str  # "include", "define", "endif"...
    operand: str  # on one line, without comments
    start: int
    end: int  # of its last line, before the line break


def directives_in(text: str) -> Iterator[Directive]:
    for match in _DIRECTIVE.finditer(f"\n{text}"):
        if name := match["name"]:
            operand = match["operand"].replace("\\\n", "")
            if "/*" in operand or "//" in operand:
                operand = without_comments(operand).replace("\n", " ")
            yield Directive(name, operand.strip(), match.start(), match.end() - 1)


def always_defined(text: str) -> dict[str, str]:
    """The macros under no condition but an include guard. One that is undefined is left out."""
    directives = [each for each in directives_in(text) if each.name not in ("line", "pragma")]
    first = [(each.name, each.operand) for each in directives[:2]]
    has_guard = bool(first) and first == [("ifndef", first[0][1]), ("define", first[0][1])]
    depth, found = 0, {}
    for each in directives[2 * has_guard :]:
        depth += each.name.startswith("if") - (each.name == "endif" and depth > 0)
        if each.name == "define" and not depth:
            name, _, value = " ".join(each.operand.split()).partition(" ")
            found[name] = value
    undefined = {each.operand for each in directives if each.name == "undef"}
    return {name: value for name, value in found.items() if name not in undefined}


def without_comments(text: str) -> str:
    """`text` with its comments blanked. Everything else keeps its place."""
    return _COMMENT_OR_STRING.sub(_blanked, text)


def _blanked(match: re.Match[str]) -> str:
    if match[0][0] != "/":
        return match[0]
    return "\n".join(" " * len(line) for line in match[0].split("\n"))
