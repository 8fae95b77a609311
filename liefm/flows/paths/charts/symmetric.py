"""The chart of rotations up to a symmetry."""

import math

import torch
from torch import Tensor

from liefm.flows.paths.charts.base import Chart
from liefm.geometry import so3
from liefm.geometry.symmetry import Modulo

LANDMARKS = 24  # saved models depend on their number and their places
_SPIRAL = (math.sqrt(2), 1.533751168755204)  # the second is the root of x^4 = x + 4


def _landmarks() -> Tensor:
    """Evenly spread rotations that share no symmetry: a super-Fibonacci spiral of quaternions."""
    steps = torch.arange(LANDMARKS, dtype=torch.float64, device="cpu") + 0.5
    radii = (steps / LANDMARKS).sqrt(), (1 - steps / LANDMARKS).sqrt()
    turns = (2 * math.pi * steps / period for period in _SPIRAL)
    parts = [r * f(a) for r, a in zip(radii, turns, strict=True) for f in (torch.sin, torch.cos)]
    return so3.from_quaternion(torch.stack(parts, -1), order="xyzw")


class SymmetricChart(Chart):
    """Rotation vectors in the fundamental zone."""

    space: Modulo

    def __init__(self, space: Modulo) -> None:
        super().__init__(space)
        angles = so3.log(space.symmetries).norm(dim=-1).sort().values
        self.reach = float(angles[1]) / (2 * math.pi) if len(angles) > 1 else 1.0
        self.magnified, self.broadest = self.magnified * self.reach, min(1.0, 2 * self.reach)
        self._landmarks = (_landmarks().unsqueeze(1) @ space.symmetries).flatten(0, 1).flatten(1).T

    def features(self, x: Tensor) -> Tensor:
        """(..., LANDMARKS): how near x is to each landmark's nearest representative, softened.

        They are the same for every representative of x, and yet smooth. The entries of any one
        representative would jump at the zone's border, and the flow would lose mass there.
        """
        radius = math.pi * self.reach
        sharpness = 1.5 / radius**2
        # Autocast and tf32 would round the product, and both leave float64 alone.
        dtype = torch.float64 if x.is_cuda or torch.is_autocast_enabled("cpu") else x.dtype
        traces = x.flatten(-2).to(dtype) @ (sharpness * self._landmarks).to(x.device, dtype)
        nearness = (traces.to(x.dtype) - 3 * sharpness).unflatten(-1, (LANDMARKS, -1)).logsumexp(-1)
        return nearness / sharpness
