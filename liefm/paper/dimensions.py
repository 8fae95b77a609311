"""The experiment that the paper left open: its methods as the dimension grows, and fibres fill."""

import itertools
import statistics
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor
from tqdm.auto import tqdm

from liefm.files import replacing, require_writable
from liefm.flows.flow import Flow
from liefm.flows.paths.choice import path_for
from liefm.flows.paths.quotients import OnSphere
from liefm.flows.randomness import seeded
from liefm.flows.train.fit import fit
from liefm.nn.networks import MLP
from liefm.plot.canvas import save
from liefm.spaces import SO, Sphere
from liefm.spaces.linalg import expm, rotation_log

DIMENSIONS = (2, 5, 9)
METHODS = ("ambient", "algebra", "coordinates", "invariant")
FIBRES = ("one lift", "random fibres")
SEEDS = 3
FULL_STEPS, QUICK_STEPS = 1_200, 100
TABLE, FIGURE = "high_dimensions.md", "high_dimensions.png"

_WIDTH, _DEPTH, _BATCH = 256, 4, 256
_POINTS, _LIFTS_A_POINT = 4096, 8
_CLUSTERS, _RADIUS = 8, 0.25  # radians, in every dimension
_SHELLS = (0.25, 0.5, 0.75, 0.99)  # the shares of a cluster that lie within each border


@dataclass(frozen=True)
class Result:
    dimension: int
    method: str
    fibres: str
    seed: int
    total_variation: float
    radius: float
    seconds: float


class Clusters:
    """Equal clusters about random directions. Each is cut into shells, to compare samples in."""

    def __init__(self, n: int, seed: int) -> None:
        self.space, self.random = Sphere(n), torch.Generator().manual_seed(seed)
        self.centres = self.space.uniform(_CLUSTERS, generator=self.random)
        nearest, angles = self._places(self.sample(100_000))
        self.borders = angles.quantile(torch.tensor(_SHELLS))
        self.shares, self.radius = self._shares(nearest, angles), angles.median()

    def sample(self, count: int) -> Tensor:
        centres = self.centres[torch.randint(_CLUSTERS, (count,), generator=self.random)]
        z = torch.randn(centres.shape, generator=self.random)
        return self.space.exp(centres, _RADIUS / self.space.dim**0.5 * z)

    def _places(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each point's nearest centre, and its angle from that."""
        angles, nearest = self.space.pairwise_distance(x, self.centres).min(1)
        return nearest, angles

    def _shares(self, nearest: Tensor, angles: Tensor) -> Tensor:
        cells = torch.bucketize(angles, self.borders) * _CLUSTERS + nearest
        return torch.bincount(cells, minlength=(len(_SHELLS) + 1) * _CLUSTERS) / len(cells)

    def score(self, x: Tensor) -> tuple[float, float]:
        """The total variation over the shells, and the median angle as a multiple of the data's."""
        nearest, angles = self._places(x.cpu())
        variation = (self._shares(nearest, angles) - self.shares).abs().sum() / 2
        return float(variation), float(angles.median() / self.radius)


class _RandomLifts(Sphere):
    """A sphere whose `lift` is drawn uniformly from the point's fibre."""

    def _fuses(self, kinds: set[str]) -> bool:
        return False  # a kernel cannot draw random numbers

    def _lift(self, x: Tensor) -> Tensor:
        g, turn = (
            super()._lift(x),
            SO(self.dim).uniform(x.shape[:-1], dtype=x.dtype, device=x.device),
        )
        return torch.cat([g[..., :-1] @ turn, g[..., -1:]], -1)


class _ToRandomLifts(OnSphere):
    """The group's exponential curve to a random lift of the data, projected. The nearest lift
    would give the great circle."""

    def interpolate(self, x0: Tensor, x1: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        motion = rotation_log(_RandomLifts(self.space.dim).lift(x1) @ self.space.lift(x0).mT)
        x = expm(t[..., None, None] * motion) @ x0.unsqueeze(-1)
        return x[..., 0], (motion @ x)[..., 0] / self.unit


def _experiment(
    law: Clusters,
    points: Tensor,
    method: str,
    fibres: str,
    steps: int,
    seed: int,
    device: torch.device,
) -> Result:
    start, n, random = time.process_time(), law.space.dim, fibres == FIBRES[1]
    space = law.space
    if random and method != "invariant":  # `fit` lifts each row once
        space, points = _RandomLifts(n), points.repeat(_LIFTS_A_POINT, 1)
    with seeded(device, seed):
        flow = Flow(space, method, MLP(path_for(space, method, None).size, _WIDTH, _DEPTH))
        if random and method == "invariant":
            flow.path = _ToRandomLifts(space, flow.freedom, None)
        points = points[: steps * _BATCH]
        fit(flow.to(device), points, steps, seed, batch_size=_BATCH, validation=0.0, progress=False)
    scores = law.score(flow.sample(min(_POINTS, 20 * steps), seed=seed))
    return Result(n, method, fibres, seed, *scores, time.process_time() - start)


def _over_seeds(results: list[Result], measure: str, method: str, fibres: str) -> list[list[float]]:
    """For each dimension, the measure's value under each seed."""
    chosen = [r for r in results if (r.method, r.fibres) == (method, fibres)]
    return [[getattr(r, measure) for r in chosen if r.dimension == n] for n in DIMENSIONS]


def table(results: list[Result]) -> str:
    """The total variation: its mean over the seeds, and half of its range."""
    lines = [f"| method | lifts | {' | '.join(f'n = {n}' for n in DIMENSIONS)} |"]
    lines.append("|---" * (2 + len(DIMENSIONS)) + "|")
    for fibres, method in itertools.product(FIBRES, METHODS):
        runs = _over_seeds(results, "total_variation", method, fibres)
        cells = (f"{statistics.mean(x):.2f} ± {(max(x) - min(x)) / 2:.2f}" for x in runs)
        lines.append(f"| {method} | {fibres} | {' | '.join(cells)} |")
    return "\n".join(lines)


def _figure(results: list[Result], steps: int) -> Figure:
    figure = Figure(figsize=(9, 6), layout="constrained")
    grid = figure.subplots(2, len(FIBRES), sharex=True, sharey="row")
    measures = {"total_variation": "total variation", "radius": "cluster radius / the data's"}
    for row, (measure, label) in zip(grid, measures.items(), strict=True):
        row[0].set_ylabel(label)
        for axes, fibres in zip(row, FIBRES, strict=True):
            for method, marker in zip(METHODS, "os^D", strict=True):
                values = np.array(_over_seeds(results, measure, method, fibres))
                axes.plot(DIMENSIONS, values.mean(1), marker=marker, label=method)
                axes.fill_between(DIMENSIONS, values.min(1), values.max(1), alpha=0.2, linewidth=0)
            axes.grid(alpha=0.3)
    for top, bottom, fibres in zip(*grid, FIBRES, strict=True):
        top.set(title=fibres, ylim=(0, None))
        bottom.set(xlabel="n, the dimension of the sphere", xticks=DIMENSIONS)
        bottom.axhline(1, color="black", linewidth=0.8)
    grid[0, 0].legend(loc="upper left")
    figure.suptitle(
        f"Flows on SO(n + 1) / SO(n) after {steps:,} steps: mean and range of {SEEDS} seeds"
    )
    return figure


def reproduce(
    out: Path, quick: bool, steps: int | None, seed: int, device: torch.device
) -> list[Result]:
    """Writes the figure and the table into `out`."""
    out.mkdir(parents=True, exist_ok=True)
    require_writable(out / TABLE)
    steps, results = steps or (QUICK_STEPS if quick else FULL_STEPS), []
    rounds = list(itertools.product(DIMENSIONS, range(seed, seed + SEEDS)))
    for n, own_seed in tqdm(rounds, desc="reproduce", disable=None, leave=False):
        points = (law := Clusters(n, own_seed)).sample(_POINTS)
        for method, fibres in itertools.product(METHODS, FIBRES):
            results.append(_experiment(law, points, method, fibres, steps, own_seed, device))
    save(_figure(results, steps), out / FIGURE)
    with replacing(out / TABLE) as file:
        file.write(f"{table(results)}\n".encode())
    return results
