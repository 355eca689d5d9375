import pytest

import kernelrig as kr


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda op: op.candidate(lambda x: x), r"write @op\.candidate\(\) with its parentheses"),
        (lambda op: op.candidate(on="jax"), "kind of candidate"),
        (lambda op: op.candidate([1, 2]), "tunables are keywords"),
        (lambda op: op.candidate(n=[1]), "both a tunable and an argument"),
        (lambda op: op.candidate(archs="sm_90"), "archs= takes a list"),
        (lambda op: op.candidate(SPLIT=[1])(lambda x: x), "no parameter of that name"),
        (lambda op: op.candidate()(lambda z: z), "parameter of <lambda>"),
        (lambda op: op.candidate()(max), "max names none"),
    ],
)
def test_a_mistaken_candidate_is_refused(declare, words):
    op = kr.Op("copy", args={"x": kr.In("float32", "n"), "y": kr.Out("float32", "n")})
    with pytest.raises(kr.ArgumentError, match=words):
        declare(op)


def test_a_complex_scalar_is_refused_with_the_cure():
    with pytest.raises(kr.ArgumentError, match=r"two real ones\. For a float2 .* p\.struct"):
        kr.Scalar("complex64")
