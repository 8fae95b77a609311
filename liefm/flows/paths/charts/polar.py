"""The chart of SL(2)."""

import math

import torch
from torch import Tensor

from liefm.flows.paths.charts.base import Chart, bounded, length
from liefm.flows.paths.wrapping import normal_log_prob
from liefm.geometry import HomogeneousSpace, sl2, so2
from liefm.geometry.base import Time


def _from_polar_parts(cos: Tensor, sin: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return torch.stack([cos + a, b - sin, b + sin, cos - a], -1).unflatten(-1, (2, 2))


class PolarChart(Chart):
    """SL(2) as `cosh(r) R(angle) + sinh(r) / r [[a, b], [b, -a]]`, with r = |(a, b)|.

    Unlike the logarithm it covers the group, and it needs no determinant, which rounding destroys
    in large entries. The velocity of a curve between two elements grows exponentially with their r,
    so a frame always shrinks the data to a small one.
    """

    width = widest_turn = 0.25

    def __init__(self, space: HomogeneousSpace) -> None:
        super().__init__(space)
        self.turning = (False, False, True)

    def coordinates(self, x: Tensor) -> Tensor:
        p, q, r, s = x.flatten(-2).unbind(-1)
        stretch = torch.stack([p - s, q + r], -1) / 2
        size = length(stretch)
        return torch.cat([stretch * (size.asinh() / size), (r - q).atan2(p + s)[..., None]], -1)

    def point(self, v: Tensor) -> Tensor:
        stretch = bounded(v[..., :2])
        size = length(stretch)
        a, b = (stretch * (size.sinh() / size)).unbind(-1)
        cos, sin = (size[..., 0].cosh() * f(v[..., 2]) for f in (torch.cos, torch.sin))
        return _from_polar_parts(cos, sin, a, b)

    def line(self, g0: Tensor, g1: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        """The point at time t on the straight line in these coordinates, and its body velocity."""
        start = self.coordinates(g0)
        change = self.coordinates(g1) - start
        turn = torch.remainder(change[..., 2:] + math.pi, 2 * math.pi) - math.pi
        stretch = change[..., :2]
        v = start + t.unsqueeze(-1) * torch.cat([stretch, turn], -1)
        size, cos, sin = length(v[..., :2]), v[..., 2:].cos(), v[..., 2:].sin()
        outward, sinh, cosh = v[..., :2] / size, size.sinh(), size.cosh()
        speed = (outward * stretch).sum(-1, keepdim=True)
        rates = [
            sinh * speed * cos - cosh * turn * sin,
            sinh * speed * sin + cosh * turn * cos,
            sinh / size * stretch + (cosh - sinh / size) * speed * outward,
        ]
        g, rate = self.point(v), _from_polar_parts(*torch.cat(rates, -1).unbind(-1))
        # A sum of products, as autocast would round a matrix product.
        return g, sl2.vee((sl2.inverse(g).unsqueeze(-1) * rate.unsqueeze(-3)).sum(-2))

    def log_volume(self, v: Tensor) -> Tensor:
        twice = 2 * length(v[..., :2])[..., 0]
        return (twice.sinh() / twice).log()

    def tidy(self, x: Tensor) -> Tensor:
        return self.point(self.coordinates(x))

    def moved(self, g: Tensor, x: Tensor) -> Tensor:
        return g @ x  # `compose` would refuse an element whose determinant was lost to rounding

    def noise_width(self, turn: Tensor) -> Tensor:
        """The algebra's second and third coordinates are b - angle and b + angle."""
        mixed = (turn.square() + self.width**2).sqrt()
        return torch.cat([torch.full_like(turn, self.width), mixed, mixed], -1)

    def scatter(self, z: Tensor, scale: Tensor) -> Tensor:
        """The polar form: a normal symmetric part, times a uniform rotation."""
        a, b = (scale * z[..., :2]).unbind(-1)
        return sl2.compose(sl2.exp(torch.stack([a, b, b], -1)), so2._uniform(z[..., 2:]))

    def scatter_log_prob(self, x: Tensor, scale: Tensor) -> Tensor:
        symmetric = 0.5 * sl2.log(sl2.compose(x, x.mT))
        # In polar form Haar measure is 2 sinh(2r) / (2r) da db dangle.
        measure = math.log(4 * math.pi) + 0.5 * sl2.exp_volume(2 * symmetric).log()
        return normal_log_prob(symmetric[..., :2], scale) - measure

    def features(self, x: Tensor) -> Tensor:
        """Entries grow exponentially with distance, and a field that did too would blow up."""
        return x.asinh()

    def from_features(self, x: Tensor) -> Tensor:
        return sl2.normalize(x.sinh())

    def connect(self, g0: Tensor, g1: Tensor, t: Time) -> tuple[Tensor, Tensor]:
        """Where `g0^-1 g1` has no logarithm, the curve makes a detour by a half turn."""
        return sl2._ops.connect(g0, g1, t)
