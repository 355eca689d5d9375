"""How near each search comes to the best, replayed on spaces that were measured whole.

A space is a .npz file with `configs`, a row for each valid configuration, and `time_ms`, which is
infinite where one failed. A score is the share of the best speed after so many tries, failures
included, as a mean over seeds and spaces. A search hears of its results only after each batch.
"""

import argparse
import json
import math
import sys
from pathlib import Path

import numpy as np

from kernelrig.measure.validation.inputs import Data
from kernelrig.ops.configs import Configs
from kernelrig.tune.options import Options
from kernelrig.tune.space import Space

TRIES = (25, 50, 100)
PEER = "kernel_tuner."


class MeasuredSpace:
    def __init__(self, path):
        with np.load(path) as file:
            configs, times_ms = file["configs"].tolist(), file["time_ms"].tolist()
        self.name = path.stem
        self.times_ms = dict(zip(map(tuple, configs), times_ms, strict=True))
        names = [f"T{column}" for column in range(len(configs[0]))]
        listed = Configs(tuple(dict(zip(names, row, strict=True)) for row in configs))
        self.tunables = {name: sorted(values) for name, values in listed.tunables().items()}
        self.space = Space(self.tunables, list(listed.constraints()), {})

    def shares(self, tried_ms):
        best_ms = min(self.times_ms.values())
        return [best_ms / min(tried_ms[:tries]) for tries in TRIES]


def replay(search, measured, batch):
    """The times of what `search` tries, in order."""
    tried_ms = []
    while left := max(TRIES) - len(tried_ms):
        points = [point for _ in range(min(batch, left)) if (point := search.ask())]
        if not points:
            break
        for point in points:
            tried_ms.append(time_ms := measured.times_ms[tuple(point.config.values())])
            search.tell(point, 1e3 * time_ms if math.isfinite(time_ms) else None)
    return tried_ms


def ours(name, measured, args):
    for seed in range(args.seeds):
        options = Options(timed=True, search=name, data=Data(seed=seed))
        yield replay(options.search_of({"plan": measured.space}, ()), measured, args.batch)


def peer(name, measured, args):
    import search_peer

    return search_peer.run(name.removeprefix(PEER), measured, args.seeds, max(TRIES))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of .npz files")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument(
        "--search",
        action="append",
        help=f"may repeat; Kernel Tuner's strategies are named like {PEER}genetic_algorithm",
    )
    args = parser.parse_args()
    spaces = [MeasuredSpace(path) for path in sorted(args.folder.glob("*.npz"))]
    if not spaces:
        parser.error(f"{args.folder} has no .npz files")
    scores = {}
    for name in args.search or ("bayes", "tpe", "random"):
        run, means = peer if name.startswith(PEER) else ours, []
        for measured in spaces:
            means.append(np.mean([measured.shares(ms) for ms in run(name, measured, args)], axis=0))
            print(name, measured.name, means[-1].round(3), file=sys.stderr)
        scores[name] = dict(zip(map(str, TRIES), np.mean(means, axis=0).tolist(), strict=True))
    if args.json:
        print(json.dumps(scores))
        return
    print("| Search |", *(f"{tries} tries |" for tries in TRIES))
    print("|---|" + "---:|" * len(TRIES))
    for name, shares in scores.items():
        print(f"| {name} |", *(f"{share:.3f} |" for share in shares.values()))


if __name__ == "__main__":
    main()
