"""The sphere of any dimension, as SO(n + 1) / SO(n)."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from liefm.checks import check_count
from liefm.geometry.guard import known_all
from liefm.spaces.linalg import LONGEST_FUSED_VECTOR, combined, dot, eye, squared_length
from liefm.spaces.orbit import Orbit
from liefm.spaces.orthogonal import SO
from liefm.spaces.scalars import angle_over_sine, cos_and_sinc
from liefm.spaces.sized import log_sphere_volume
from liefm.spaces.turns import turned


def _length(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x, dim=-1, keepdim=True)


class Sphere(Orbit):
    """The n-dimensional sphere: unit vectors (..., n + 1). The base point is the last axis.

    `Sphere(2)` has the conventions of `sphere`. The group is `SO(n + 1)`.

    Example:
        >>> space = liefm.Sphere(15)
        >>> x, y = space.uniform((2, 100))
        >>> torch.allclose(space.exp(x, space.log(x, y)), y, atol=1e-5)
        True
    """

    compact = True

    def __init__(self, n: int) -> None:
        self.dim = n = check_count("Sphere", "n", n)
        self._order = self._normals = n + 1
        self.shape, self._is_small = (n + 1,), n < LONGEST_FUSED_VECTOR
        super().__init__(n)

    @property
    def log_volume(self) -> float:
        """The logarithm of `volume`, the sphere's area."""
        return log_sphere_volume(self.dim)

    def _group(self) -> SO:
        return SO(self._order)

    def _origin(self, like: Tensor) -> Tensor:
        return pad(like.new_ones(1), (self.dim, 0))

    def _tangent(self, v: Tensor) -> Tensor:
        return pad(v, (0, 1))

    def _coordinates(self, v: Tensor) -> Tensor:
        return v[..., :-1]

    def _defect(self, x: Tensor) -> Tensor:
        return (_length(x)[..., 0] - 1).abs()

    def _normalize(self, x: Tensor) -> Tensor:
        length = _length(x)
        if not known_all((length > 1e-15) & (length < 1e15)):  # its squares may be out of range
            x = x / x.detach().abs().amax(-1, keepdim=True)
            length = _length(x)
        return x * (1 / length)

    def _uniform(self, z: Tensor) -> Tensor:
        return self.normalize(z)

    def _exp(self, x: Tensor, v: Tensor) -> Tensor:
        along = dot(x, v)
        cos, sinc = cos_and_sinc(squared_length(v) - along.square())
        return combined(cos - sinc * along, x, sinc, v)

    def _distance(self, x: Tensor, y: Tensor) -> Tensor:
        chord = _length(y - x)
        near = chord < 1.9
        if not known_all(near):  # the chord to the antipode then has more digits
            chord = chord.where(near, _length(y + x))
        angle = 2 * (0.5 * chord).asin()
        return angle.where(near, math.pi - angle)[..., 0]

    def _log(self, x: Tensor, y: Tensor) -> Tensor:
        cos = dot(x, y)
        # Starting from y + x or y - x keeps the digits at both ends.
        chord = torch.addcmul(y, torch.ones_like(cos).where(cos < 0, -1.0), x)
        across = torch.addcmul(chord, dot(x, chord) / squared_length(x), x, value=-1)
        sine_squared = squared_length(across)
        apart = (cos > 0) | (sine_squared > torch.finfo(x.dtype).eps ** 2 / 16)
        v = angle_over_sine(cos, sine_squared.where(apart, 1.0)) * across
        if known_all(apart):
            return v
        # Every direction leads to the antipode. This is the first of the lifted frame.
        first = turned(pad(eye(x, 1), (0, 0, 0, self.dim)), -1, x.unsqueeze(-1))
        return v.where(apart, math.pi * first[..., 0])

    def _transport(self, x: Tensor, y: Tensor, v: Tensor) -> Tensor:
        """The part of v along the heading turns with the great circle."""
        u = self._log(x, y)
        (cos, sinc), share = cos_and_sinc(0.25 * squared_length(u)), dot(u, v)  # of half the angle
        inward = dot(x, v) + share * cos * sinc
        return torch.addcmul(torch.addcmul(v, -inward, x), -0.5 * sinc.square() * share, u)

    def _lift(self, x: Tensor) -> Tensor:
        return turned(eye(x), -1, x.unsqueeze(-1))

    def _generator(self, x: Tensor, v: Tensor) -> Tensor:
        return 2 * v.unsqueeze(-1) * x.unsqueeze(-2)  # `_vee` takes the antisymmetric part

    def _log_exp_volume(self, v: Tensor) -> Tensor:
        return (self.dim - 1) * cos_and_sinc(squared_length(v))[1].abs().log()[..., 0]
