"""Sets of positions whose centroid is at the origin, so that a model need not learn translation."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from liefm.flows.paths.around import Around
from liefm.flows.paths.base import Path
from liefm.flows.paths.frame import Frame
from liefm.flows.paths.power import PowerPath
from liefm.flows.paths.product import ProductPath
from liefm.geometry.products import Power


class CentredFrame(Frame):
    """The frame of positions that get centred. It only scales, as anything else moves a centroid."""

    def _measure(self, points: Tensor) -> Tensor:
        resolved = super()._measure(points)
        for name in ("shift", "knee", "limit"):
            self.get_buffer(name).copy_(self._start[name])
        return resolved


def _centred_columns(path: Path, count: str) -> list[bool]:
    """Which of a copy's `size` or `outputs` numbers are positions to centre."""
    if isinstance(path, ProductPath):
        return [column for part in path.parts for column in _centred_columns(part, count)]
    if isinstance(path, Around) and not isinstance(path, PowerPath):
        return _centred_columns(path.inner, count)
    return [isinstance(getattr(path, "frame", None), CentredFrame)] * getattr(path, count)


class CentredPowerPath(PowerPath):
    """Noise, data and velocities all lose their centroid, and densities are on that subspace."""

    state_columns: Tensor
    output_columns: Tensor

    def __init__(self, space: Power, inner: Path) -> None:
        super().__init__(space, inner, shared=True)
        for name, count in (("state_columns", "size"), ("output_columns", "outputs")):
            columns = torch.tensor(_centred_columns(inner, count)).float()
            self.register_buffer(name, columns, persistent=False)
        self._frames = [frame for frame in self.frames() if isinstance(frame, CentredFrame)]
        if not self._frames:
            raise ValueError(f'Flow: {space.name} has no positions for "centred" noise to centre')

    def _mean(self, x: Tensor, mask: Tensor | None, columns: Tensor) -> Tensor:
        x = self.by_copy(x)
        x = x if mask is None else x.where(mask.to(x.device).unsqueeze(-1), torch.nan)
        counts = (~x.isnan()).sum(-2).clamp(min=1)
        return (x.nansum(-2) / counts * columns.to(x.device)).tile(self.copies)

    def centroid(self, x: Tensor, mask: Tensor | None) -> Tensor:
        return self._mean(x, mask, self.state_columns)

    def centred(self, x: Tensor, mask: Tensor | None) -> Tensor:
        return x - self.centroid(x, mask)

    def centred_output(self, output: Tensor, mask: Tensor | None) -> Tensor:
        return output - self._mean(output, mask, self.output_columns)

    def framed(self, points: Tensor, mask: Tensor | None = None) -> Iterator[tuple[Frame, Tensor]]:
        return super().framed(self.decode(self.centred(self.encode(points), mask)), mask)

    # The subspace has one copy's positions fewer, which both of these take back.

    def start_log_prob(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        lost = sum(frame.size for frame in self._frames) * math.log(2 * math.pi) / 2
        return super().start_log_prob(self.centred(x, mask), mask) + lost

    def log_jacobian(self, points: Tensor, mask: Tensor | None = None) -> Tensor:
        lost = sum(frame.scale.log().sum() for frame in self._frames)
        return super().log_jacobian(points, mask) + lost
