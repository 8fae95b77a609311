"""Model quality at default settings, on random 80/10/10 splits.

earth FILE...   test NLL of points on the sphere, beside a kernel estimate on the same splits
torsions FILE   test NLL of angles in degrees, in the last seven columns of a table with no header
poses FILE      the share of samples over 5 cm from a path of TUM poses

`mass` estimates the density's integral. `drift` is how much lower the log-density of samples is at
the default steps than at 128 RK4 steps, in nats.
"""

import argparse
import math
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from report import markdown
from scipy.spatial import KDTree

import liefm
from liefm import se3, sphere
from liefm.flows.train.fit import DEFAULT_STEPS


def split(points, seed):
    """Training, validation and test points."""
    points = points[torch.randperm(len(points), generator=torch.Generator().manual_seed(seed))]
    tenth = len(points) // 10
    return points[2 * tenth :], points[:tenth], points[tenth : 2 * tenth]


class Kernels:
    """von Mises-Fisher kernels on the training points, with 13 widths weighted on validation."""

    def __init__(self, train, validation):
        self.train, self.kappa = train.double(), torch.logspace(-3.5, 0, 13).double() ** -2
        held, self.weights = self._scores(validation), torch.ones(13)
        for _ in range(200):
            self.weights = (held + self.weights.log()).softmax(1).mean(0)

    def _scores(self, points):
        sums = []
        for some in points.double().split(16):
            gap = (1 - some @ self.train.T).float()
            sums.append([(-k * gap).clamp_(min=-80).exp_().sum(1) for k in self.kappa.tolist()])
        heights = self.kappa / (-2 * math.pi * len(self.train) * torch.expm1(-2 * self.kappa))
        return torch.cat([torch.stack(row, 1) for row in sums]).log() + heights.log()

    def log_prob(self, points):
        return (self._scores(points) + self.weights.log()).logsumexp(1)

    def sample(self, n):
        x = self.train[torch.randint(len(self.train), (n,))]
        kappa = self.kappa[torch.multinomial(self.weights, n, replacement=True)]
        cosine = 1 + torch.log1p(torch.rand(n) * torch.expm1(-2 * kappa)) / kappa
        across = torch.linalg.cross(x, torch.randn_like(x))
        return sphere.exp(x, sphere.normalize(across) * cosine.acos().unsqueeze(1))


def trained(space, train, seed, **options):
    flow, start = liefm.Flow(space), (time.perf_counter(), time.process_time())
    liefm.fit(flow, train, seed=seed, **options)
    return flow, {
        "seconds": time.perf_counter() - start[0],
        "CPU s": time.process_time() - start[1],
    }


def soundness(flow, n, steps=None, proposal=None):
    """Without an independent `proposal`, the mass is by the flow's own forward pass."""
    fine, forward = flow.sample_with_log_prob(n, 128, seed=0)
    backward = flow.log_prob(fine, steps=steps)
    drift = backward - flow.log_prob(flow.sample(n, seed=0), steps=steps)
    ratios = (backward - forward).exp()
    if proposal:
        points = proposal.sample(2 * n)
        ratios = (flow.log_prob(points) - proposal.log_prob(points)).exp()
    error = ratios.std().item() / len(ratios) ** 0.5
    return {"mass": ratios.mean().item(), "its error": error, "drift": drift.mean().item()}


def earth(path, seed, **options):
    train, validation, test = split(liefm.data.read(path, sphere), seed)
    flow, row = trained(sphere, train, seed, validation=validation, **options)
    kernels, is_new = Kernels(train, validation), KDTree(train).query(test)[0] > 0
    for name, law in (("liefm", flow), ("kernels", kernels)):
        nll = -law.log_prob(test)
        row |= {name: nll.mean().item(), f"{name}, no repeats": nll[is_new].mean().item()}
    return row | soundness(flow, 2000, proposal=kernels)


def torsions(path, seed, **options):
    angles = torch.tensor(np.loadtxt(path, usecols=range(-7, 0), delimiter="\t")).deg2rad().float()
    train, validation, test = split(angles, seed)
    flow, row = trained(liefm.torus(7), train, seed, validation=validation, **options)
    nll = -flow.log_prob(test, steps=32)
    row |= {"liefm": nll.mean().item(), "standard error": nll.std().item() / len(nll) ** 0.5}
    return row | soundness(flow, 100, 32)


def poses(path, seed, **options):
    points = liefm.data.read(path, se3)
    train, validation, _ = split(points, seed)
    flow, row = trained(se3, train, seed, validation=validation, **options)
    distances = KDTree(points[:, :3, 3]).query(flow.sample(10_000, seed=0)[:, :3, 3])[0]
    row |= {
        "over 5 cm, %": 100 * (distances > 0.05).mean(),
        "median, mm": 1e3 * np.median(distances),
    }
    return row | soundness(flow, 100, 64)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("job", choices=["earth", "torsions", "poses"])
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--splits", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--keep", type=Path, help="a folder of checkpoints, from which runs resume")
    parser.add_argument("--steps", type=int, default=DEFAULT_STEPS)
    options = parser.parse_args()
    for path in options.files:
        rows = {}
        for seed in options.splits:
            torch.manual_seed(seed)
            kept = options.keep and options.keep / f"{path.stem}_{seed}.checkpoint"
            settings = {"steps": options.steps, "checkpoint": kept, "resume": bool(kept)}
            rows[seed] = globals()[options.job](path, seed, **settings)
        frame = pd.DataFrame(rows).T
        frame.loc["mean"] = frame.mean()
        print(f"{path.name}\n\n{markdown(frame.reset_index(names='split'))}", flush=True)
