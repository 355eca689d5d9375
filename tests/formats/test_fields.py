"""The names under which results files and bundles store things, held to the list in fields.txt."""

from pathlib import Path

import msgspec

from kernelrig.abi.signature import Binary
from kernelrig.library.bundle import Bundle
from kernelrig.plan.model import Plan
from kernelrig.tune import ProblemResult


def stored_fields():
    _, structs = msgspec.json.schema_components([Binary, Bundle, Plan, ProblemResult])
    for name, schema in structs.items():
        if "properties" in schema:  # or else it is stored as an array, without names
            yield " ".join([f"{name}:", *schema["properties"]])


def test_the_stored_fields_are_the_listed_ones():
    """A line may gain a field with a default. One that is renamed would silently lose its value."""
    listed = Path(__file__).with_name("fields.txt").read_text().splitlines()
    assert sorted(stored_fields()) == listed
