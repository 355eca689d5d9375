"""Each way in which a callable can hold an array, and some that only seem to."""

import functools
import logging
import types

import numpy as np
import pytest

from kernelrig.measure.timing import reachable

WEIGHTS = np.ones(4)
settings = types.ModuleType("settings")
settings.weights = WEIGHTS


def finds(root, skip=()):
    return reachable.reaches(root, lambda array: True, skip)


def reads_a_global(x):
    return x @ WEIGHTS


def closure_over(weights):
    return lambda x: x @ weights


class Layer:
    __slots__ = ("parameters",)

    def __init__(self, *weights):
        self.parameters = {"all": list(weights)}

    def __call__(self, x):
        return x


class ReadsAGlobal(Layer):
    def __call__(self, x):
        return [reads_a_global(row) for row in x]


class Hostile:
    def __getattr__(self, name):
        raise RuntimeError(name)


@pytest.mark.parametrize(
    "fn",
    [
        closure_over(WEIGHTS),
        reads_a_global,
        lambda x: reads_a_global(x),
        lambda x: x @ settings.weights,
        lambda x, weights=WEIGHTS: x,
        lambda x, *, weights=WEIGHTS: x,
        functools.partial(np.dot, WEIGHTS),
        functools.partial(np.dot, b=WEIGHTS),
        functools.lru_cache(reads_a_global),
        WEIGHTS.dot,
        Layer(WEIGHTS),
        Layer(WEIGHTS).__call__,
        ReadsAGlobal(),
    ],
)
def test_a_held_array_is_found(fn):
    assert finds(fn)
    assert not finds(fn, skip=[WEIGHTS])


@pytest.mark.parametrize(
    "fn",
    [
        np.add,
        np.linalg.norm,
        lambda x: np.sum(x) + x.WEIGHTS,
        lambda x: logging.getLogger(__name__).info(x),
        closure_over(logging.getLogger(__name__)),
        closure_over(Hostile()),
        closure_over(globals()),
        Layer(),
    ],
)
def test_an_array_that_is_merely_nearby_is_not(fn):
    assert not finds(fn)


def test_a_search_that_is_cut_short_assumes_the_worst(monkeypatch):
    root = [[] for _ in range(20)]
    assert not finds(root)
    monkeypatch.setattr(reachable, "MAX_OBJECTS", 10)
    assert finds(root)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torch_modules_hold_their_parameters():
    torch = pytest.importorskip("torch")
    linear = torch.nn.Linear(2, 2)
    assert finds(torch.nn.Sequential(linear))
    assert finds(linear.forward)
    assert finds(torch.jit.trace(linear, torch.ones(2)))
    assert not finds(torch.nn.GELU())
    assert not finds(lambda x: torch.nn.functional.softmax(x, 0))
