import pytest
from tune.runs import OPS

import kernelrig as kr


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda op: kr.tune.tune("triple.py", {"n": 5}), "kr.load_op"),
        (lambda op: kr.tune.tune(op, 5), "a shape is a dict"),
        (lambda op: kr.tune.tune(op, []), "at least one shape"),
        (lambda op: kr.tune.check(op, {"n": 5}, config={"BLOCK": [32, 64]}), "one number"),
    ],
)
def test_a_mistaken_call_is_explained(call, message):
    with pytest.raises(kr.ArgumentError, match=message):
        call(kr.load_op(OPS / "triple.py"))
