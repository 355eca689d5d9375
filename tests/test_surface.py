"""The public surface, held to the list in surface.txt: see "What stays" in docs/formats.md."""

import dataclasses
import importlib
import inspect
from pathlib import Path

import typer.main

from kernelrig.cli.app import app

PACKAGES = ["", ".embedded", ".report", ".ship", ".suites", ".testing", ".tune", ".workspace"]
# Users make these themselves. kernelrig makes all other objects for them.
CONSTRUCTED = {"In", "InOut", "KernelArguments", "Op", "Out", "Scalar", "Source"}


def parameters(function):
    signature = inspect.signature(function)
    bare = [
        each.replace(annotation=each.empty)
        for each in signature.parameters.values()
        if each.name != "self"
    ]
    return str(inspect.Signature(bare))


def described(name, thing):
    if inspect.isfunction(thing):
        yield name + parameters(thing)
    elif not inspect.isclass(thing):
        yield name
    elif issubclass(thing, Exception):
        yield f"{name}: {thing.__base__.__name__}"
    else:
        yield name + (parameters(thing) if thing.__name__ in CONSTRUCTED else "")
        fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
        for member in sorted({*dir(thing), *(field.name for field in fields)}):
            if not member.startswith("_"):
                value = getattr(thing, member, None)
                yield f"{name}.{member}{parameters(value) if inspect.isfunction(value) else ''}"


def surface():
    for package in PACKAGES:
        module = importlib.import_module(f"kernelrig{package}")
        for name in module.__all__:
            yield from described(f"kr{package}.{name}", getattr(module, name))
    starter = importlib.import_module("kernelrig.suites.starter")
    yield from described("kr.suites.starter.init", starter.init)
    for name, command in typer.main.get_command(app).commands.items():
        for parameter in command.params:
            yield from (f"kernelrig {name} {spelling}" for spelling in parameter.opts)


def test_the_surface_is_the_listed_one():
    """A released line may gain optional parameters, and must otherwise stay."""
    listed = Path(__file__).with_name("surface.txt").read_text().splitlines()
    assert sorted(surface()) == listed
