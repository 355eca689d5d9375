"""What the text of a C++ source shows without a compiler.

Macros and `#if` are not expanded, so the answers are guesses. They word messages and withhold
optional names; the types and symbols of a binary never depend on them.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from kernelrig.abi.declarations import split_parameters

_CONTEXT_NCHARS = 400  # how far before a name its declaration is looked for
# After one of these words, a name is used and not declared.
_NOT_A_TYPE = {"case", "const", "constexpr", "else", "new", "operator", "return", "volatile"}
# A function's definition, whatever macro stands for its `__global__ void`.
_DEFINITION = re.compile(
    r"\b(?!(?:if|for|while|switch|constexpr|__\w+__)\b)(\w+)\s*"
    r"\(((?:[^(){};]|\([^(){};]*\)){0,20000}+)\)\s*(?:noexcept\s*)?\{"
)
_DIRECTIVE_LINE = re.compile(r"(?m)^[ \t]*#.*")  # its last word is no type
_SCOPE_EVENT = re.compile(r"\bnamespace\s+([\w:]+)\s*\{|[{}]")
TEMPLATE_HEAD = re.compile(r"\btemplate\s*<((?:[^<>]|<(?:[^<>]|<[^<>]*>)*>)*)>")


class Function(NamedTuple):
    name: str  # with its namespaces
    template_parameters: str | None
    parameters: str

    def __str__(self) -> str:
        template = "" if self.template_parameters is None else f"<{self.template_parameters}>"
        return " ".join(f"{self.name}{template}({self.parameters.strip()})".split())


def mentions(code: str, name: str) -> Iterator[re.Match[str]]:
    # A pattern that starts with plain text is searched for much faster than one with `\b`.
    return re.finditer(rf"{re.escape(name)}\b(?<!\w.{{{len(name)}}})", code)


def declaration(code: str, name: str) -> str | None:
    """The first line that declares `name` as a type, variable, parameter or function."""
    for mention in mentions(code, name):
        start, end = mention.span()
        context = _DIRECTIVE_LINE.sub("", code[max(start - _CONTEXT_NCHARS, 0) : start])
        before = context.rsplit(None, 1)[-1:] or [""]
        after = code[end : end + _CONTEXT_NCHARS].lstrip()
        word = re.split(r"\W", before[0])[-1]
        line = code[code.rfind("\n", 0, start) + 1 :][:_CONTEXT_NCHARS].partition("\n")[0].strip()
        follows_a_type = word and word not in _NOT_A_TYPE and re.match(r"[=;,>(){\[]", after)
        follows_a_struct = before[0].endswith("}") and after.startswith(";")
        is_assigned = re.match(r"=(?!=)", after)
        if not line.startswith("#") and (follows_a_type or follows_a_struct or is_assigned):
            return line
    return None


def provides(code: str, name: str) -> bool:
    """Whether the source has its own `name`, as a declaration or a macro."""
    if name not in code:
        return False
    return bool(re.search(rf"#\s*define\s+{re.escape(name)}\b", code) or declaration(code, name))


def is_member(code: str, qualified_name: str) -> bool:
    """Whether the innermost scope in `qualified_name` is a class, and not a namespace."""
    scopes = qualified_name.split("::")[:-1]
    return bool(scopes and re.search(rf"\b(?:class|struct)\b[^;{{}}<,]*\b{scopes[-1]}\b", code))


def function_names(code: str) -> list[str]:
    return list(dict.fromkeys(match[1] for match in _DEFINITION.finditer(code)))


def functions(code: str, name: str) -> list[Function]:
    """The definitions of functions called `name`, in any namespace."""
    found = []
    for match in _definitions(code, name):
        head = re.split(
            r"[;{}]", code[max(match.start() - 10 * _CONTEXT_NCHARS, 0) : match.start()]
        )
        template = TEMPLATE_HEAD.search(head[-1])
        qualified = "::".join([*_namespaces(code, match.start()), name])
        found.append(Function(qualified, template[1] if template else None, match[2]))
    return found


def parameter_names(code: str, name: str, count: int) -> tuple[str | None, ...]:
    """Those of the function `name` with `count` parameters. An unclear one is None."""
    candidates = set()
    for match in _definitions(code, name):
        words = (re.search(r"[\s*&](\w+)\s*(\[.*)?$", p) for p in split_parameters(match[2]))
        candidates.add(tuple(word[1] if word else None for word in words))
    fitting = [names for names in candidates if len(names) == count]
    return fitting[0] if len(fitting) == 1 else (None,) * count


def _definitions(code: str, name: str) -> Iterator[re.Match[str]]:
    return filter(None, (_DEFINITION.match(code, each.start()) for each in mentions(code, name)))


def _namespaces(code: str, position: int) -> list[str]:
    scopes: list[str | None] = []
    for event in _SCOPE_EVENT.finditer(code, 0, position):
        if event[0] != "}":
            scopes.append(event[1])
        elif scopes:
            scopes.pop()
    return [name for name in scopes if name]
