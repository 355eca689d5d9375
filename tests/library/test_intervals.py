"""Selection among rows that are the choice for an interval of a size."""

import pytest
import shipped
from msgspec.structs import replace

import kernelrig as kr
from kernelrig.library import bundle
from kernelrig.library.bundle import Interval


@pytest.fixture(scope="module")
def scale(best, tmp_path_factory):
    """At n=64, `tall` has m=64..100, and `square` all from 80 to 1000."""
    path = tmp_path_factory.mktemp("intervals") / "ops.krig"
    contents = bundle.decode(kr.ship.ship(shipped.results(best), path).files[0].read_bytes(), "")
    entry = contents.ops[1]
    own = {entry.variants[row.variant].plan_name: row for row in entry.rows}
    rows = tuple(
        replace(own[plan], values=own[plan].values | {"m": m, "n": 64}, interval=interval)
        for plan, m, interval in [
            ("tall", 64, Interval("m", 64, 100)),
            ("square", 101, Interval("m", 80, 1000)),
        ]
    )
    return kr.load(bundle.encode(replace(contents, ops=(replace(entry, rows=rows),)))).scale


@pytest.mark.parametrize(
    ("shape", "said"),
    [
        ((64, 64), "tall: exact"),
        ((100, 64), "tall: in range m=64..100, tuned at m=64,n=64"),  # the earlier row
        ((102, 64), "square: in range m=80..1000"),
        ((100, 65), "tall: nearest"),
        ((1001, 64), "square: nearest"),
        ((65, 66), "square: nearest"),  # a guard of `tall` fails
    ],
)
def test_distance_is_to_the_nearest_size_of_an_interval(best, scale, shape, said):
    assert scale.explain(best.zeros(shape)).startswith(said)
