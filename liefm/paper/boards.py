"""4 x 4 checkerboards on the half-plane and, by stereographic projection, on the sphere."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from liefm.geometry import HomogeneousSpace, half_plane, sphere

CELLS = 4
SIDE = 2.0


@dataclass(frozen=True)
class Board:
    """A square of side 2 in the plane, whose lower left corner is `corner`."""

    space: HomogeneousSpace
    corner: tuple[float, float]
    to_plane: Callable[[Tensor], Tensor]
    from_plane: Callable[[Tensor], Tensor]

    def sample(self, n: int, seed: int = 0) -> Tensor:
        """Uniform in the plane, over the filled cells."""
        generator = torch.Generator().manual_seed(seed)
        column, pair = (torch.randint(k, (n,), generator=generator) for k in (CELLS, CELLS // 2))
        cell = torch.stack([column, 2 * pair + column % 2], 1) + torch.rand(
            n, 2, generator=generator
        )
        return self.from_plane(cell * (SIDE / CELLS) + torch.tensor(self.corner))

    def score(self, points: Tensor) -> tuple[float, float]:
        """The share in filled cells, and the total variation over the 16 cells and the outside."""
        place = (self.to_plane(points.cpu()) - torch.tensor(self.corner)) * (CELLS / SIDE)
        column, row = place[((place >= 0) & (place < CELLS)).all(1)].long().T
        shares = torch.bincount(row * CELLS + column, minlength=CELLS**2) / len(points)
        index = torch.arange(CELLS**2)
        filled = (index // CELLS + index) % 2 == 0
        variation = (shares - filled / filled.sum()).abs().sum() + (1 - shares.sum())
        return float(shares[filled].sum()), float(variation / 2)


def _to_sphere(p: Tensor) -> Tensor:
    r2 = p.square().sum(-1, keepdim=True)
    return torch.cat([2 * p, 1 - r2], -1) / (1 + r2)


BOARDS = {
    "half_plane": Board(half_plane, (-1.0, 0.5), lambda x: x, lambda p: p),
    "sphere": Board(sphere, (-1.0, -1.0), lambda x: x[..., :2] / (1 + x[..., 2:]), _to_sphere),
}
