"""`otherwise`, and copies of a library."""

import copy
import pickle

import numpy as np
import pytest
import shipped
from msgspec.structs import replace

import kernelrig as kr
from kernelrig.library import bundle


def mine(*args, **named):
    return args, named


@pytest.fixture
def lib(best, tmp_path):
    """`forgetful` serves only n=4096. The baseline of `scale` won the problem with m=1024."""
    path = kr.ship.ship(shipped.results(best), tmp_path / "one.krig", max_variants=1).files[0]
    narrow = bundle.decode(path.read_bytes(), "")
    entry = shipped.library(best).scale._entry
    rows = [replace(r, baseline_speedup=1.35) if r.values["m"] == 1024 else r for r in entry.rows]
    wide = replace(shipped.library(best).scale._contents, ops=(replace(entry, rows=tuple(rows)),))
    return {"forgetful": kr.load(bundle.encode(narrow)), "scale": kr.load(bundle.encode(wide))}


def test_a_call_that_no_variant_serves_is_passed_on(best, lib):
    op, x, y = lib["forgetful"].forgetful, best.zeros(4097), best.zeros(4097)
    op.otherwise = mine
    assert op(x, factor=3) == ((x,), {"factor": 3})
    assert op(x, 3, out=y, workspace=y) == ((x, 3), {"out": y})
    assert op.explain(x).startswith("otherwise (mine): forgetful has no variant for n=4097")
    assert (op.supports(x), op.workspace_nbytes(x)) == (False, 0)
    assert op(best.array(np.ones(4096, np.float32))).numpy().tolist() == [2] * 4096
    op.otherwise = None
    with pytest.raises(kr.NoVariantError):
        op(x)


def test_a_call_that_the_baseline_won_is_passed_on(best, lib):
    op = lib["scale"].scale
    lost, won = best.array(np.ones((1000, 16), np.float32)), best.zeros((128, 128))
    assert op(lost).numpy().mean() == 2
    assert op.explain(lost).endswith("; the baseline was 1.35x as fast")
    op.otherwise = mine
    assert op(lost) == ((lost,), {})
    assert op.explain(lost).startswith("otherwise (mine): the baseline was 1.35x as fast as tall:")
    assert op.supports(lost)
    assert op.explain(won).startswith("square: exact")
    assert op(won).shape == (128, 128)


def test_a_wrong_call_is_not_passed_on(best, lib):
    op = lib["scale"].scale
    op.otherwise = mine
    with pytest.raises(kr.ArgumentError, match="float16"):
        op(best.zeros((2, 2), "float16"))
    for wrong in (3, op):
        with pytest.raises(kr.ArgumentError, match="another function or None"):
            op.otherwise = wrong


class Model:
    def __init__(self, lib):
        self.lib, self.op = lib, lib.forgetful
        self.op.otherwise = self.slowly

    def slowly(self, x):
        return self


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_model_is_copied_with_its_library(best, lib, clone):
    model, x = Model(lib["forgetful"]), best.array(np.ones(4096, np.float32))
    model.op(x)
    other = clone(model)
    assert other.op is other.lib.forgetful is other.lib["forgetful"] is not model.op
    assert other.op(x).numpy().tolist() == [2] * 4096
    assert (other.op(x[:5]), model.op(x[:5])) == (other, model)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_built_op_is_copied(best, clone):
    built, x = shipped.scale().build("general"), best.array(np.ones((2, 3), np.float32))
    built(x)
    built.otherwise = print
    assert clone(built)(x).numpy().tolist() == [[2] * 3] * 2
    assert clone(built).otherwise is print
    linear = clone(kr.suites.builtin("linear").build())
    assert linear(x, x).numpy().tolist() == [[3, 3], [3, 3]]
