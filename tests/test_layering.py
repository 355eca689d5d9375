"""What import-linter cannot see."""

import ast
from pathlib import Path

import kernelrig as kr
from kernelrig.backends import NAMES

SOURCE = Path(kr.__file__).parent
# Built-in ops choose plans by back end, as any user's op may.
EXEMPT = ("backends", "compilers", "suites")


def literals(node):
    """The constants in an expression, apart from those that it passes to functions."""
    if isinstance(node, ast.Constant):
        yield node.value
    elif not isinstance(node, ast.Call):
        for child in ast.iter_child_nodes(node):
            yield from literals(child)


def test_only_back_ends_and_compilers_ask_which_back_end_it_is():
    checks = [
        f"{file}:{node.lineno}"
        for file in SOURCE.rglob("*.py")
        if file.relative_to(SOURCE).parts[0] not in EXEMPT
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Compare | ast.MatchValue)
        and any(name in NAMES for name in literals(node))
    ]
    assert checks == []
