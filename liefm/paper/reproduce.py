"""The six experiments, their two figures and their table."""

import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from liefm.files import replacing, require_writable
from liefm.flows.conditions import Conditions
from liefm.flows.flow import Flow
from liefm.flows.paths.choice import path_for
from liefm.flows.paths.straight import Lifted
from liefm.flows.randomness import seeded
from liefm.flows.sample.sampler import Sampler
from liefm.flows.train.fit import fit
from liefm.nn.networks import MLP
from liefm.paper.boards import BOARDS, SIDE, Board
from liefm.plot.canvas import save

METHODS = ("ambient", "algebra", "coordinates")
FULL_STEPS, QUICK_STEPS = 6_000, 1_200
TABLE = "results.md"
_SOLVER_STEPS, _FRAMES = 20, 4


@dataclass(frozen=True)
class Result:
    space: str
    method: str
    in_cells: float
    total_variation: float
    off_group: float
    seconds: float


@torch.no_grad()
def _trajectory(flow: Flow, n: int, seed: int) -> list[Tensor]:
    """The states at t = 0 and after each quarter of the midpoint steps."""
    sampler = Sampler(flow, n, Conditions(), _SOLVER_STEPS, "midpoint", seed, "full")
    stride, tiles = _SOLVER_STEPS // _FRAMES, []
    for x, conditions in sampler.tiles(0, n):
        frames = [x]
        for start in range(0, _SOLVER_STEPS, stride):
            frames.append(
                sampler.advance(frames[-1], conditions, sampler.times[start : start + stride + 1])
            )
        tiles.append(torch.stack(frames))
    return list(torch.cat(tiles, 1))


def _experiment(
    board: Board, method: str, steps: int, n: int, seed: int, device: torch.device
) -> tuple[Result, list[Tensor]]:
    start, space = time.perf_counter(), board.space
    with seeded(device, seed):
        flow = Flow(space, method, MLP(path_for(space, method, None).size)).to(device)
    fit(flow, board.sample(1_000_000, seed), steps, seed, batch_size=512)
    states, path = _trajectory(flow, n, seed), flow.path
    assert isinstance(path, Lifted)
    matrices = path.matrix(path.frame.restore(flow.exact(states[-1])))
    off_group = torch.linalg.matrix_norm(matrices - space.group.normalize(matrices)).median()
    frames = [path.decode(x).float().cpu() for x in states]
    seconds = time.perf_counter() - start
    return Result(space.name, method, *board.score(frames[-1]), float(off_group), seconds), frames


def _figure(board: Board, rows: list[list[Tensor]], target: Tensor) -> Figure:
    figure = Figure(figsize=(13, 7), layout="constrained")
    grid = figure.subplots(len(rows), _FRAMES + 2, sharex=True, sharey=True)
    window = [(c - 0.5, c + SIDE + 0.5) for c in board.corner]
    bins = round(len(target) ** 0.5 / 12) * 6  # cell borders fall between bins
    top = None
    for method, frames, row in zip(METHODS, rows, grid, strict=True):
        row[0].set_ylabel(method)
        for points, axes in reversed(list(zip([*frames, target], row, strict=True))):
            counts, (x, y) = np.histogramdd(board.to_plane(points).numpy(), bins, window)
            top = top or 1.5 * counts[counts > 0].mean()
            axes.pcolormesh(x, y, counts.T, cmap="Blues", vmin=0, vmax=top, rasterized=True)
            axes.set_aspect(1)
    for axes, title in zip(
        grid[0], [*(f"t = {i / _FRAMES:g}" for i in range(_FRAMES + 1)), "target"], strict=True
    ):
        axes.set_title(title)
    figure.suptitle(
        "SO(3)/SO(2), projected stereographically" if board.space.compact else "SL(2)/SO(2)"
    )
    return figure


def table(results: list[Result]) -> str:
    lines = [
        "| space | method | in the right cells | total variation | distance from the group | seconds |",
        "|---|---|---|---|---|---|",
    ]
    lines += [
        f"| {r.space} | {r.method} | {r.in_cells:.1%} "
        f"| {r.total_variation:.3f} | {r.off_group:.0e} | {r.seconds:.0f} |"
        for r in results
    ]
    return "\n".join(lines)


def reproduce(
    out: Path, quick: bool, steps: int | None, seed: int, device: torch.device
) -> list[Result]:
    """Writes half_plane.png, sphere.png and results.md into `out`."""
    out.mkdir(parents=True, exist_ok=True)
    require_writable(out / TABLE)
    steps = steps or (QUICK_STEPS if quick else FULL_STEPS)
    n = min(8 * steps, 50_000) + 500
    results = []
    for name, board in BOARDS.items():
        runs = [_experiment(board, method, steps, n, seed, device) for method in METHODS]
        results += [result for result, _ in runs]
        save(
            _figure(board, [frames for _, frames in runs], board.sample(n, seed + 1)),
            out / f"{name}.png",
            dpi=130,
        )
    with replacing(out / TABLE) as file:
        file.write(f"{table(results)}\n".encode())
    return results
