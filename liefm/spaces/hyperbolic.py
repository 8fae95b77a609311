"""Hyperbolic space of any dimension, as SO(1, n) / SO(n) on the hyperboloid."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from liefm.checks import check_count
from liefm.geometry.guard import known_all
from liefm.spaces.classical import Classical
from liefm.spaces.linalg import (
    LONGEST_FUSED_VECTOR,
    combined,
    dot,
    eye,
    from_skew,
    polar,
    squared_length,
    to_skew,
)
from liefm.spaces.orbit import Orbit
from liefm.spaces.scalars import cos_and_sinc, distance_over_sinh


def _inner(a: Tensor, b: Tensor) -> Tensor:
    """Minkowski's product, as (..., 1)."""
    space = squared_length(a[..., 1:]) if a is b else (a * b)[..., 1:].sum(-1, keepdim=True)
    return torch.addcmul(space, a[..., :1], b[..., :1], value=-1)


def _reversed_in_time(x: Tensor) -> Tensor:
    return torch.cat([-x[..., :1], x[..., 1:]], -1)


def _time_for(position: Tensor) -> Tensor:
    return (1 + squared_length(position)).sqrt()


def _bordered(corner: Tensor, edge: Tensor, block: Tensor) -> Tensor:
    """`[[corner, edge^T], [edge, block]]`."""
    top = torch.cat([corner, edge], -1).unsqueeze(-2)
    return torch.cat([top, torch.cat([edge.unsqueeze(-1), block], -1)], -2)


def _boost(position: Tensor) -> Tensor:
    time = _time_for(position)
    stretch = position.unsqueeze(-1) * (position / (1 + time)).unsqueeze(-2)
    return _bordered(time, position, eye(position) + stretch)


def boosted(x: Tensor, to: Tensor, back: bool = False) -> Tensor:
    """x under the boost that takes the base point to `to`, or under its inverse, in O(n)."""
    heading = -to[..., 1:] if back else to[..., 1:]
    along = dot(heading, x[..., 1:]) / (1 + to[..., :1])
    position = x[..., 1:] + (along + x[..., :1]) * heading
    return torch.cat([_time_for(position), position], -1)


class Lorentz(Classical):
    """SO(1, n): (..., n + 1, n + 1) matrices that keep the hyperboloid and its orientation.

    The coordinates are n boosts, and then those of `SO(n)`.
    """

    def __init__(self, n: int) -> None:
        self.shape, self.dim = (n + 1, n + 1), n * (n + 1) // 2
        super().__init__(n)

    def _hat(self, v: Tensor) -> Tensor:
        (n,) = self.sizes
        return _bordered(torch.zeros_like(v[..., :1]), v[..., :n], to_skew(v[..., n:], n))

    def _vee(self, X: Tensor) -> Tensor:
        return torch.cat([0.5 * (X[..., 0, 1:] + X[..., 1:, 0]), from_skew(X[..., 1:, 1:])], -1)

    def _inverse(self, g: Tensor) -> Tensor:
        return _reversed_in_time(_reversed_in_time(g).mT)

    def _defect(self, x: Tensor) -> Tensor:
        miss = (self._inverse(x) @ x - eye(x)).abs().amax((-2, -1)) / (2 * x[..., 0, 0].square())
        # Unlike x's own, the determinant of this block survives rounding far from the identity.
        return miss.where((x[..., 0, 0] > 0) & (torch.linalg.det(x[..., 1:, 1:]) > 0), math.inf)

    def _nearest(self, m: Tensor) -> Tensor:
        """The boost to m's first column, after the rotation that is nearest to the rest."""
        position = m[..., 1:, 0]
        rotation = polar((_boost(-position) @ m)[..., 1:, 1:], rotation=True)
        ones = torch.ones_like(position[..., :1])
        return _boost(position) @ _bordered(ones, torch.zeros_like(position), rotation)


class Hyperbolic(Orbit):
    """n-dimensional hyperbolic space, of curvature -1: points (..., n + 1) on the hyperboloid
    `x0^2 - x1^2 - ... - xn^2 = 1` with x0 > 0. The base point is (1, 0, ..., 0).

    `normalize` keeps x1 to xn and computes x0. The group is SO(1, n).

    Example:
        >>> space = liefm.Hyperbolic(8)
        >>> x = space.from_coordinates(torch.full((8,), 0.5))
        >>> space.distance(x, torch.tensor(space.base)).square()
        tensor(2.0000)
    """

    compact, _steepest_curvature = False, 1.0

    def __init__(self, n: int) -> None:
        self.dim = n = check_count("Hyperbolic", "n", n)
        self.shape, self._order, self._is_small = (n + 1,), n + 1, n < LONGEST_FUSED_VECTOR
        super().__init__(n)

    def _group(self) -> Lorentz:
        return Lorentz(self.dim)

    def _origin(self, like: Tensor) -> Tensor:
        return pad(like.new_ones(1), (0, self.dim))

    def _tangent(self, v: Tensor) -> Tensor:
        return pad(v, (1, 0))

    def _coordinates(self, v: Tensor) -> Tensor:
        return v[..., 1:]

    def _defect(self, x: Tensor) -> Tensor:
        return (x[..., :1] / _time_for(x[..., 1:]) - 1).abs()[..., 0]

    def _normalize(self, x: Tensor) -> Tensor:
        return torch.cat([_time_for(x[..., 1:]), x[..., 1:]], -1)

    def _rough_mean(self, x: Tensor, weights: Tensor) -> Tensor:
        total = (x * weights.unsqueeze(-1)).sum(-2)
        return self.normalize(total * (-_inner(total, total)).clamp(min=1.0).rsqrt())

    def _exp(self, x: Tensor, v: Tensor) -> Tensor:
        along = _inner(x, v)
        cosh, sinhc = cos_and_sinc(-(_inner(v, v) + along.square()))
        return combined(cosh + sinhc * along, x, sinhc, v)

    def _excess(self, x: Tensor, y: Tensor, chord: Tensor) -> Tensor:
        """`cosh(distance) - 1`, by whichever of two forms has the smaller terms to cancel."""
        near = chord[..., :1].square() < x[..., :1] * y[..., :1]
        excess = 0.5 * _inner(chord, chord)
        return excess if known_all(near) else excess.where(near, -1 - _inner(x, y))

    def _distance(self, x: Tensor, y: Tensor) -> Tensor:
        excess = self._excess(x, y, y - x)[..., 0]
        return (2 * (0.5 * excess.where(excess > 0, 1.0)).sqrt().asinh()).where(excess > 0, 0.0)

    def _log(self, x: Tensor, y: Tensor) -> Tensor:
        excess = self._excess(x, y, chord := y - x)
        ratio = distance_over_sinh(excess)
        return combined(ratio, chord, -ratio * excess, x)

    def _transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        return torch.addcmul(v, _inner(y, v) / (1 - _inner(x, y)), x + y)

    def _lift(self, x: Tensor) -> Tensor:
        return _boost(x[..., 1:])

    def _generator(self, x: Tensor, v: Tensor) -> Tensor:
        return _reversed_in_time(
            x.unsqueeze(-1) * v.unsqueeze(-2) - v.unsqueeze(-1) * x.unsqueeze(-2)
        )

    def _log_exp_volume(self, v: Tensor) -> Tensor:
        return (self.dim - 1) * cos_and_sinc(-dot(v, v))[1].log()[..., 0]
