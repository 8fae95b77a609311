"""The default flow against the true density, on every kind of space and shape of data.

python bench/defaults.py [--steps N] [--spaces NAME ...] [--shapes NAME ...]

It prints a CSV row for each. `excess` is the test NLL above the true one, and its goal is 0.1 nats
plus 0.02 a dimension. The last three columns are those of `laws.mismatch`.
"""

import argparse
import csv
import itertools
import sys
import time
from pathlib import Path

import torch

import liefm

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import laws

TRAIN, TEST, SAMPLES = 5000, 400, 2000


def measure(space, shape, options):
    torch.manual_seed(0)
    law, flow, start = laws.Law(space, shape), liefm.Flow(space), time.perf_counter()
    data, test = law.data(TRAIN), law.sample(TEST)
    steps = len(liefm.fit(flow, data, **options).losses)
    excess, samples = law.log_prob(test) - flow.log_prob(test), flow.sample(SAMPLES, seed=0)
    gaps = zip(("median", "range", "share"), laws.mismatch(law, samples, data), strict=True)
    return {
        "space": space.name,
        "shape": shape,
        "steps": steps,
        "excess": round(excess.mean().item(), 3),
        "standard_error": round(excess.std().item() / TEST**0.5, 3),
        "goal": round(0.1 + 0.02 * space.dim, 2),
        "off_space": int((~space.contains(samples)).sum()),
        "seconds": round(time.perf_counter() - start),
    } | {name: round(gap, 2) for name, gap in gaps}


if __name__ == "__main__":
    spaces = {space.name: space for space in laws.SPACES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int)
    parser.add_argument("--spaces", nargs="+", choices=spaces, default=spaces)
    parser.add_argument("--shapes", nargs="+", choices=laws.SHAPES, default=laws.SHAPES)
    arguments, writer = parser.parse_args(), csv.writer(sys.stdout, lineterminator="\n")
    options = {"steps": arguments.steps} if arguments.steps else {}
    for i, (name, shape) in enumerate(itertools.product(arguments.spaces, arguments.shapes)):
        row = measure(spaces[name], shape, options)
        writer.writerows([row.values()] if i else [row, row.values()])
        sys.stdout.flush()
