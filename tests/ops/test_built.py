import pytest

import kernelrig as kr


def test_a_constraint_on_the_device_is_kept(best):
    op, here = kr.Op("filled", args={"y": kr.Out("float32", 1)}), best.info.arch
    op.plan(lambda device, V: V == 1 or device.arch != here, V=[1, 2])(lambda p, y, V: p.fill(y, V))
    assert op.build(config={"V": 1})(out=best.zeros(1)).numpy() == 1
    with pytest.raises(kr.ArgumentError, match="breaks a constraint"):
        op.build(config={"V": 2})(out=best.zeros(1))
