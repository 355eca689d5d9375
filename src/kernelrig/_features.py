"""The features of format 2: all that a stored file may hold beyond format 1.

A file lists the features that it uses, and a reader refuses any that it does not know. To store
something new:

1. name the feature in `KNOWN`;
2. encode nothing for it where it is not used, so that older plans and binaries keep their hashes
   (`omit_defaults=True`; or `msgspec.UNSET`, in a struct that format 1 wrote with its defaults);
3. have the struct that holds it yield the name from a `_features` method.
"""

from collections.abc import Iterable

import msgspec

from kernelrig.errors import FormatError

KNOWN = frozenset(
    {
        "broadcast probes",
        "compiled launches",
        "computed boxes",
        "float arithmetic",
        "host calls",
        "in-place probes",
        "launch attributes",
        "leading axes",
        "optional arguments",
        "outdated rows",
        "python functions",
        "ranges",
        "sign probes",
        "views as another type",
    }
)


def used_by(value: object) -> set[str]:
    """The features of every struct in `value`."""
    found: set[str] = set()
    pending = [value]
    while pending:
        member = pending.pop()
        if isinstance(member, msgspec.Struct):
            found.update(getattr(member, "_features", tuple)())
            pending += msgspec.structs.astuple(member)
        elif isinstance(member, tuple):
            pending += member
        elif isinstance(member, dict):
            pending += member.values()
    assert found <= KNOWN, found - KNOWN
    return found


def check_known(features: Iterable[str], file: str) -> None:
    if unknown := sorted(set(features) - KNOWN):
        listed = ", ".join(f"{name!r:.60}" for name in unknown[:10])
        raise FormatError(f"{file} uses {listed}, which this kernelrig lacks: upgrade kernelrig")
