"""The default flow's speed: beside a 5 x 256 `FourierMLP`, and beside flow_matching's solver.

python bench/default_flow.py {networks | peer} [--largest N]

Both networks take the same steps, so their weights do not matter.
"""

import argparse
import timeit

import pandas as pd
import torch
from flow_matching.solver import ODESolver
from report import markdown

import liefm
from liefm import so3, sphere


def seconds(call, repeats=3):
    return min(timeit.repeat(call, number=1, repeat=repeats))


def clusters(space, n):
    centres = space.uniform(30)[torch.randint(30, (n,))]
    return space.retract(centres, 0.05 * torch.randn(n, 3 if space is sphere else space.dim))


def times_of(flow, points):
    """In microseconds a point."""
    flow.adapt(points)
    row, stamps = {}, []
    for name, batch in (("step", flow.traits.batch_size), ("step at 1,024", 1024)):
        options = {"batch_size": batch, "validation": 0, "smoothing": 0}
        liefm.fit(
            flow, points, 20, **options, callback=lambda _: stamps.append(timeit.default_timer())
        )
        row[name] = torch.tensor(stamps[-16:], dtype=torch.float64).diff().median().item() / batch
    row["sample"] = seconds(lambda: flow.sample(4096, 20), 2) / 4096
    row["log_prob"] = seconds(lambda: flow.log_prob(points[:384], steps=16), 2) / 384
    flow.schedule.distilled.fill_(1)
    row["one evaluation"] = seconds(lambda: flow.sample(32_768), 2) / 32_768
    return {name: 1e6 * value for name, value in row.items()}


def networks(_):
    for space in (sphere, so3, liefm.torus(2)):
        points, grid = clusters(space, 5000), liefm.Flow(space)
        config = grid.model.config
        wide = liefm.FourierMLP(config["features"], 256, 5, outputs=config["outputs"])
        flows = {"default": grid, "FourierMLP": liefm.Flow(space, model=wide)}
        frame = pd.DataFrame({name: times_of(flow, points) for name, flow in flows.items()})
        frame["ratio"] = frame["FourierMLP"] / frame["default"]
        print(f"{space}\n\n{markdown(frame.reset_index(names='us a point'))}\n", flush=True)


@torch.no_grad()
def peer(largest):
    """The same network in the plane, where the peer has no geometry to pay for. The peer is given
    its noise, and takes large batches in pieces that stay in cache."""
    flow = liefm.Flow(liefm.Euclidean(2), frame=False)
    liefm.fit(flow, torch.randn(2000, 2).round() + 0.05 * torch.randn(2000, 2), 20, smoothing=0)
    network, rows = torch.compile(flow.model, dynamic=True), []
    solver = ODESolver(lambda x, t: network(x, t))
    for n in (n for n in (1, 100, 10_000, 1_000_000) if n <= largest):
        steps = 20 if n < 1_000_000 else 2
        noise, grid = flow.noise(n, seed=0), torch.tensor(flow.grid(steps))

        def theirs(x=noise):
            parts = [
                solver.sample(some, None, "midpoint", time_grid=grid) for some in x.split(4096)
            ]
            return torch.cat(parts)

        assert (theirs(noise[:100]) - flow.sample(min(n, 100), steps, 0)).abs().max() < 1e-3
        repeats = 20 if n <= 100 else 2
        ours, others = seconds(lambda: flow.sample(n, steps, 0), repeats), seconds(theirs, repeats)
        rows.append({"samples": n, "steps": steps, "liefm, ms": 1e3 * ours, "ratio": others / ours})
    print(markdown(pd.DataFrame(rows)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["networks", "peer"])
    parser.add_argument("--largest", type=int, default=1_000_000)
    options = parser.parse_args()
    torch.manual_seed(0)
    globals()[options.job](options.largest)
