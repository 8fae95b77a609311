"""Checks and repairs points on their way into or out of a file."""

import torch
from torch import Tensor

from liefm.geometry import Space, se2, se3
from liefm.geometry.base import ROUNDED

# float32 holds a number if rounding moves it by less than both of these.
_SHARE_OF_SPREAD, _UNITS = 1e-4, 1e-3
_SPREAD_ROWS = 10_000


def on_space(space: Space, x: Tensor, atol: float | None = None) -> Tensor:
    """Which rows of x, of shape (N, *space.shape), are finite points of the space."""
    # The sum is finite if all the entries are, and is several times as quick to test.
    return space.contains(x, atol) & (x.flatten(1) * 0).sum(1).isfinite()


def repaired(space: Space, rough: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Puts rounded points back on the space, and says which rows were near enough for that.

    Points that are exact for `dtype` keep their bits, so a written file reads back as it was.
    """
    exact = on_space(space, rough, 8 * torch.finfo(dtype).eps)
    if exact.all():
        return rough, exact
    points = rough.where(exact[(..., *[None] * len(space.shape))], space.normalize(rough))
    return points, on_space(space, rough, ROUNDED) & on_space(space, points)


def float32_holds(space: Space, chunks: list[Tensor]) -> bool:
    """Whether these float64 points lose nothing that matters when they are rounded to float32."""

    def entries(x: Tensor) -> Tensor:
        # A pose's rotation is bounded, so only its position can lie far from the origin.
        return x[:, :-1, -1] if space in (se2, se3) else x.flatten(1)

    stride = 1 + sum(map(len, chunks)) // _SPREAD_ROWS
    some = torch.cat([entries(chunk[::stride]) for chunk in chunks]).sort(0).values
    spread = some[3 * len(some) // 4] - some[len(some) // 4]
    if getattr(space, "compact", False):
        spread = spread.max()
    allowed = (_SHARE_OF_SPREAD * spread).clamp(max=_UNITS).where(spread > 0, _UNITS)
    for chunk in chunks:
        rounded = chunk.float()
        moved = (entries(chunk) - entries(rounded)).abs()
        if not ((moved <= allowed).all() and space.contains(rounded).all()):
            return False
    return True
