import pytest

import kernelrig as kr


def copying(short):
    op = kr.Op("copy", args={"x": kr.In("float32", "n"), "y": kr.Out("float32", "n")})

    @op.plan(SHORT=short)
    def plan(p, x, y, n, SHORT):
        p.require(n < 100)
        p.copy(y[SHORT:], x[SHORT:])

    op.reference()(lambda x: x)
    return op


def test_assert_valid_names_each_failure(best):
    kr.testing.assert_valid(copying([0]), shapes=[{"n": 1}, {"n": 99}], device=best)
    with pytest.raises(AssertionError) as caught:
        kr.testing.assert_valid(copying([0, 1]), shapes=[{"n": 9}, {"n": 100}], device=best)
    wrong, unserved = str(caught.value).splitlines()
    assert "at n=9" in wrong
    assert "SHORT=1: wrong: y[0]: got nothing" in wrong
    assert "no configuration ran (needs n < 100)" in unserved


def test_the_device_fixture_covers_every_device_and_yields_to_others(pytester):
    pytester.makepyfile("""
        import pytest

        def test_ours(device):
            assert device.zeros(1).numpy()[0] == 0

        @pytest.mark.parametrize("device", ["cpu"])
        def test_theirs(device):
            assert device == "cpu"
    """)
    pytester.runpytest_subprocess().assert_outcomes(passed=len(kr.devices()) + 1)
