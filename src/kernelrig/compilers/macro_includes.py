"""Which headers an `#include` that is written with macros could name.

Which definition of a macro holds depends on `#if`s that only the compiler can decide. So every
definition is tried, and each result comes with the `#if` condition under which it is the true one.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from kernelrig.errors import ArgumentError

HEADER_NAME = re.compile(r'"[^"\n]+"|<[^>\n]+>')
_MAX_STEPS = 10_000  # macros replaced for one #include, over all choices of definitions
_MAX_TOKENS = 10_000
_MAX_DEPTH = 100

_DEFINITION = re.compile(r"(\w+)(?:\(([^)]*)\))?\s*(.*)", re.DOTALL)
_FINAL = "\0"  # after a macro's name inside its own replacement, which is never replaced again
_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|\w+\0?|##|\s+|.')


class Expansion(NamedTuple):
    condition: str
    header: str  # with its quotes or angle brackets


class Macros:
    """All definitions that a source has, in whichever branch of an `#if`."""

    def __init__(self) -> None:
        self._definitions: defaultdict[str, dict[str, int]] = defaultdict(dict)
        self.consulted: set[str] = set()  # every word that an expansion looked up

    def add(self, definition: str, *, on_command_line: bool = False) -> None:
        """`definition` is what follows `#define`."""
        if match := _DEFINITION.match(definition):
            known = self._definitions[match[1]]
            known.setdefault(definition, 0 if on_command_line else len(known) + 1)

    def marker(self, definition: str) -> str:
        """Lines to put beside a `#define`, from which a condition can tell that it holds."""
        match = _DEFINITION.match(definition)
        if match is None or match[1] not in self.consulted:
            return ""
        number = self._definitions[match[1]][definition]
        return f"#undef kernelrig_{match[1]}\n#define kernelrig_{match[1]} {number}\n"

    def expansions(self, operand: str) -> Iterator[Expansion]:
        expander = _Expander(operand, self._definitions, self.consulted)
        choices: list[dict[str, str | None]] = [{}]
        while choices:
            expander.chosen = chosen = choices.pop()
            try:
                text = "".join(expander.expand(_TOKEN.findall(operand), frozenset(), 0)).strip()
            except _Undecided as macro:
                definitions = (None, *self._definitions[macro.args[0]])
                choices += [{**chosen, macro.args[0]: each} for each in definitions]
                continue
            if match := HEADER_NAME.match(text.replace(_FINAL, "")):
                terms = (self._holds(name, definition) for name, definition in chosen.items())
                yield Expansion(" && ".join(terms) or "1", match[0])

    def _holds(self, name: str, definition: str | None) -> str:
        if definition is None:
            return f"!defined({name})"
        return f"defined({name}) && kernelrig_{name} == {self._definitions[name][definition]}"


class _Undecided(Exception):
    """The expansion met a macro for which no definition is chosen yet."""


class _Expander:
    """The preprocessor's replacement of macros, with one definition `chosen` for each."""

    def __init__(self, operand: str, defined: Mapping[str, object], consulted: set[str]) -> None:
        self._operand, self._defined, self._consulted = operand, defined, consulted
        self._steps = 0
        self.chosen: Mapping[str, str | None] = {}

    def expand(self, tokens: Sequence[str], active: frozenset[str], depth: int) -> list[str]:
        """`active` are the macros being replaced, which are not replaced again."""
        done, rest = list[str](), list(reversed(tokens))
        while rest:
            name = rest.pop()
            while (macro := self._macro(name, active)) is not None:
                arguments = [] if macro[2] is None else _take_arguments(rest)
                if arguments is None:
                    break
                self._count(depth, len(done))
                body = self._substituted(macro, arguments, active, depth)
                replaced = self.expand(body, active | {name}, depth + 1)
                if not replaced or rest[-1:] != ["("]:
                    done, name = done + replaced, ""
                else:  # it may end in the name of a macro whose arguments come next
                    done, name = done + replaced[:-1], replaced[-1]
            if name:
                done.append(name + _FINAL if name in active else name)
        return done

    def _macro(self, name: str, active: frozenset[str]) -> re.Match[str] | None:
        if not name.isidentifier() or name in active:
            return None
        self._consulted.add(name)
        if name in self._defined and name not in self.chosen:
            raise _Undecided(name)
        return _DEFINITION.match(self.chosen.get(name) or "")

    def _count(self, depth: int, tokens: int) -> None:
        self._steps += 1
        if self._steps > _MAX_STEPS or depth > _MAX_DEPTH or tokens > _MAX_TOKENS:
            raise ArgumentError(
                f"cannot follow #include {self._operand:.80}: its macros may take {_MAX_STEPS} "
                f"replacements, nest {_MAX_DEPTH} deep and give {_MAX_TOKENS} tokens"
            )

    def _substituted(
        self, macro: re.Match[str], arguments: list[str], active: frozenset[str], depth: int
    ) -> list[str]:
        names = [name.strip() for name in (macro[2] or "").split(",")]
        given = dict(zip(names, arguments, strict=False))
        if names[-1] == "...":
            given["__VA_ARGS__"] = ",".join(arguments[len(names) - 1 :])
        body = _TOKEN.findall(re.sub(r"\s*##\s*", "##", re.sub(r"#\s+", "#", macro[3])))
        pieces = []
        for before, token, after in zip(["", *body], body, [*body[1:], ""], strict=False):
            if token == "##" or (token == "#" and after in given):
                continue
            if token not in given:
                pieces.append(token)
            elif before == "#":
                pieces.append(f'"{given[token].strip()}"')
            elif "##" in (before, after):  # pasting makes a new word, which is not final
                text = given[token].strip()
                text = re.sub(rf"^(\w+){_FINAL}", r"\1", text) if before == "##" else text
                pieces.append(text.removesuffix(_FINAL) if after == "##" else text)
            else:
                pieces += self.expand(_TOKEN.findall(given[token].strip()), active, depth + 1)
            self._count(depth, len(pieces))
        return _TOKEN.findall("".join(pieces))


def _take_arguments(rest: list[str]) -> list[str] | None:
    """Remove a list in parentheses from the end of `rest`, which holds tokens in reverse."""
    arguments, depth = [""], 0
    for taken, token in enumerate(reversed(rest), start=1):
        if depth == 0 and token != "(" and not token.isspace():
            return None
        if depth == 1 and token == ")":
            del rest[-taken:]
            return arguments
        if depth == 1 and token == ",":
            arguments.append("")
        elif depth:
            arguments[-1] += token
        depth += (token == "(") - (token == ")")
    return None
