import numpy as np
import pytest
import shipped

import kernelrig as kr


def test_a_size_given_by_name_is_a_whole_number(best):
    scale, x = shipped.scale().build("general"), best.array(np.ones((2, 3), "float32"))
    assert scale(x, n=np.int64(3)).numpy().tolist() == [[2] * 3] * 2
    for n in (3.0, [3], "3", -3):
        with pytest.raises(kr.ArgumentError, match="scale: n is a whole number"):
            scale(x, n=n)


def test_an_array_may_not_be_smaller_than_its_halo(best):
    (n,) = kr.symbols("n")
    op = kr.Op("cleared", shipped.SOURCE, args={"y": kr.InOut("float32", n + 16)})
    op.plan()(lambda p, y: p.fill(y, 0))
    with pytest.raises(kr.ArgumentError, match="n would be -13"):
        op.build()(best.zeros(3))
