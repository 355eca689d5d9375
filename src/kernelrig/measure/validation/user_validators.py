"""Running an op's `@op.validator()` functions on what a candidate wrote."""

import traceback
from collections.abc import Mapping
from typing import Any

import numpy as np

from kernelrig.errors import OpError
from kernelrig.measure.validation.fixture import Fixture
from kernelrig.measure.validation.torch_interop import copy_for
from kernelrig.memory.array import DeviceArray
from kernelrig.ops.reference import Validator, before_update
from kernelrig.ops.user_code import name_of

# No output could cause these, unlike an IndexError from an index that was never written.
_MISTAKES_IN_THE_VALIDATOR = (AttributeError, ImportError, NameError, SystemExit, TypeError)


def objection(fixture: Fixture, outputs: Mapping[str, DeviceArray]) -> str | None:
    """Why the first validator that fails does so, or None. `outputs` are bytes."""
    arrays = {name: fixture.input(name) for name in fixture.originals}
    arrays |= {before_update(name): arrays[name] for name in outputs if name in arrays}
    arrays |= {name: fixture.view(name, memory) for name, memory in outputs.items()}
    for validator in fixture.criteria.validators.values():
        asked = (name for name in validator.function.names if name in arrays)
        copies = {name: copy_for(validator.on, arrays[name]) for name in asked}
        if (reason := _reason(validator, {**fixture.values, **copies})) is not None:
            return f"the validator {name_of(validator.function.function)} {reason}"
    return None


def _reason(validator: Validator, available: Mapping[str, Any]) -> str | None:
    try:
        with np.errstate(all="ignore"):  # wrong outputs are expected here
            result = validator.function(available)
    except OpError as error:
        cause = error.__cause__
        if cause is None or isinstance(cause, _MISTAKES_IN_THE_VALIDATOR):
            raise
        if isinstance(cause, AssertionError) and not str(cause):
            return f"failed: {error}{traceback.extract_tb(cause.__traceback__)[-1].line}"
        return f"failed: {error}"
    if result is None or isinstance(result, bool):
        return "returned False" if result is False else None
    # A message, or a pair that holds False, would count as true.
    if not str(kind := getattr(result, "dtype", type(result).__name__)).endswith("bool"):
        raise OpError(
            f"the validator {name_of(validator.function.function)} must return a bool, an array "
            f"of them or None, got {kind}. To give a reason, use assert"
        )
    return None if result.all() else "returned False"
