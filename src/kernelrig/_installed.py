"""Telling installed code, which changes only with its version, from code that a user edits."""

import functools
import re
import sysconfig

_STANDARD = re.escape(sysconfig.get_path("stdlib"))
_INSTALLED = re.compile(rf"{_STANDARD}/|<frozen |.*/(site|dist)-packages/")


def is_installed(path: str) -> bool:
    return _INSTALLED.match(path) is not None


@functools.cache
def version_of(package: str) -> str:
    """The versions of the distributions that provide a top-level package. Empty if none does."""
    from importlib import metadata  # slow to import

    names = metadata.packages_distributions().get(package, ())
    return ", ".join(sorted({f"{name} {metadata.version(name)}" for name in names}))
