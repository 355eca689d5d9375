"""Kernel Tuner's strategies on the spaces of search.py, scored in the same way.

They run in its simulation mode with their default options, and hear of each result at once.
Repeats and configurations that break a restriction are not counted as tries.
"""

import json
import math
import multiprocessing
import random
import tempfile
import warnings
from pathlib import Path

import numpy as np
from kernel_tuner import interface, tune_kernel

SOURCE = "__global__ void replayed() {}"


class Replays:
    """A strategy that runs another once for each seed, so that the space is built only once."""

    def __init__(self, name, seeds):
        self.search, self.seeds, self.tried_ms = interface.strategy_map[name].tune, seeds, []

    def tune(self, space, runner, options):
        """Each seed gets a process: the space's cache of neighbours would lead it to past finds."""
        forking = multiprocessing.get_context("fork")
        for seed in range(self.seeds):
            ours, theirs = forking.Pipe()
            forking.Process(target=self.replay, args=(seed, space, runner, options, theirs)).start()
            theirs.close()
            self.tried_ms.append(ours.recv())
        return []

    def replay(self, seed, space, runner, options, pipe):
        random.seed(seed)
        np.random.seed(seed)
        runner.visited_results = tried = _OrderedSet()
        self.search(space, runner, options)
        results = (options.cache[key] for key in tried)
        pipe.send([math.inf if "__error__" in each else each["time"] for each in results])


class _OrderedSet(dict):
    add = dict.setdefault


def run(name, measured, seeds, tries):
    """For each seed, the times of what the strategy tries, in order."""
    names, times_ms = list(measured.tunables), measured.times_ms
    results = {
        ",".join(map(str, config)): dict(zip(names, config, strict=True))
        | {"time": time_ms if math.isfinite(time_ms) else "RuntimeFailedConfig"}
        for config, time_ms in times_ms.items()
    }
    header = {"device_name": measured.name, "kernel_name": "replayed", "tune_params_keys": names}
    replays = Replays(name, seeds)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        cache = Path(folder, "cache.json")
        cache.write_text(json.dumps(header | {"cache": results}, indent=""))
        tune_kernel(
            "replayed",
            SOURCE,
            1,
            [],
            measured.tunables,
            restrictions=_restriction(names, times_ms),
            strategy=replays,
            strategy_options={"max_fevals": tries},
            cache=cache,
            simulation_mode=True,
            quiet=True,
        )
    return replays.tried_ms


def _restriction(names, times_ms):
    def is_listed(*values):
        config = values[0] if isinstance(values[0], dict) else dict(zip(names, values, strict=True))
        return tuple(config[name] for name in names) in times_ms

    return is_listed
