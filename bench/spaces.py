"""Fits the default flow to laws with a known density, on the spaces of any dimension.

    python bench/spaces.py [--steps N] [--rows N] [--points N] [LAW ...]

The excess is the test points' mean of the true log-density less the flow's. It should stay under
0.05 nats plus 0.02 for each dimension.
"""

import argparse
import sys
import time
from pathlib import Path

import liefm
from liefm.flows.train.fit import DEFAULT_STEPS

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from known_laws import LAWS


def trial(name, steps, rows, points):
    law = LAWS[name]()
    space, flow, test = law.space, liefm.Flow(law.space), law.sample(points)
    data, start = law.sample(rows).float(), time.process_time()
    history = liefm.fit(flow, data, steps, progress=False)
    fitted = time.process_time()
    gaps = law.log_prob(test) - flow.log_prob(test.float())
    excess, error, allowed = gaps.mean(), gaps.std() / points**0.5, 0.05 + 0.02 * space.dim
    print(
        f"| {name} | {space} | {space.dim} | {len(history.losses):,} | {excess:.3f} ± {error:.3f} "
        f"| {allowed:.2f} | {fitted - start:.0f} | {1e3 * (time.process_time() - fitted) / points:.0f} |",
        flush=True,
    )
    return bool(excess <= allowed and space.contains(flow.sample(1000)).all())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("laws", nargs="*", metavar="LAW", help=", ".join(LAWS))
    parser.add_argument("--steps", type=int, default=DEFAULT_STEPS)
    parser.add_argument("--rows", type=int, default=20_000, help="to train on")
    parser.add_argument("--points", type=int, default=500, help="to test on")
    options = parser.parse_args()
    print(
        "| law | space | dim | steps | excess, nats | allowed | fit, CPU s | log_prob, ms a point |"
    )
    print("|---|---|---|---|---|---|---|---|")
    results = [
        trial(name, options.steps, options.rows, options.points) for name in options.laws or LAWS
    ]
    sys.exit(not all(results))
