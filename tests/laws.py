"""Awkward data with a known density, on every kind of space. The tests and bench/defaults.py share it.

A point is made of parts, each a vector or `centre exp(v)`. Given the mode, the parts are independent,
and so are the coordinates of each.
"""

import math
from dataclasses import dataclass

import torch
from torch.distributions import Normal, StudentT

import liefm
from liefm import Euclidean, Power, Product, half_plane, se2, se3, sl2, so2, so3, sphere

SPACES = [so2, so3, se2, se3, sl2, sphere, half_plane, Euclidean(2)]
SPACES += [Product(sphere, Euclidean(1)), Power(se2, 2)]
SHAPES = ["tight", "broad", "two modes", "offset", "unlike scales", "heavy tails", "wild rows"]
# The spread of vectors, and of angles and hyperbolic coordinates.
_SPREADS = {
    "tight": (1e-3, 1e-3),
    "broad": (30.0, 1.0),
    "two modes": (1.0, 0.1),
    "offset": (1.0, 0.2),
    "heavy tails": (1.0, 0.1),
    "wild rows": (1.0, 0.05),
}
_WILD_ROWS = 5


def parts_of(space):
    if isinstance(space, Power):
        return parts_of(space.factor) * space.count
    if isinstance(space, Product):
        return [part for factor in space.factors for part in parts_of(factor)]
    return [Euclidean(space.shape[0] - 1), space.rotations] if space in (se2, se3) else [space]


def _split(space, x):
    if isinstance(space, Power):
        return [part for copy in x.unbind(1) for part in _split(space.factor, copy)]
    if isinstance(space, Product):
        return [
            p for pair in zip(space.factors, space.unpack(x), strict=True) for p in _split(*pair)
        ]
    return [x[:, :-1, -1], x[:, :-1, :-1]] if space in (se2, se3) else [x]


def _join(space, parts):
    if isinstance(space, Power):
        return torch.stack([_join(space.factor, parts) for _ in range(space.count)], 1)
    if isinstance(space, Product):
        return space.pack(*[_join(factor, parts) for factor in space.factors])
    if space not in (se2, se3):
        return next(parts)
    translation, rotation = next(parts), next(parts)
    poses = torch.eye(space.shape[0]).to(rotation).repeat(len(rotation), 1, 1)
    poses[:, :-1, -1], poses[:, :-1, :-1] = translation, rotation
    return poses


def _moved(space, g, x):
    return space.compose(g, x) if space is space.group else space.act(g, x)


@dataclass
class _Part:
    space: object
    centres: list
    law: object

    def point(self, mode, v):
        if isinstance(self.space, Euclidean):
            return torch.stack(self.centres)[mode] + v
        return _moved(self.space, torch.stack(self.centres)[mode], self.space.from_coordinates(v))

    def _centred(self, mode, x):
        return _moved(self.space, self.space.group.inverse(self.centres[mode]), x)

    def coordinates(self, mode, x):
        if isinstance(self.space, Euclidean):
            return x - self.centres[mode]
        return self.space.to_coordinates(self._centred(mode, x))

    def log_prob(self, mode, x):
        if isinstance(self.space, Euclidean):
            return self.law.log_prob(self.coordinates(mode, x)).sum(-1)
        return liefm.Pushforward(self.law, self.space).log_prob(self._centred(mode, x))


def _part(space, shape, index):
    flat, ones = isinstance(space, Euclidean), torch.ones(space.dim, dtype=torch.float64)
    if shape == "unlike scales":
        ends = (3.0, -3.0) if flat else (math.log10(0.5), math.log10(0.005))
        spread = torch.logspace(*(ends[::-1] if index % 2 else ends), space.dim, dtype=ones.dtype)
    else:
        spread = _SPREADS[shape][not flat] * ones
    law = StudentT(3, 0 * ones, spread) if shape == "heavy tails" else Normal(0 * ones, spread)
    direction = torch.nn.functional.normalize(
        (torch.arange(space.dim) + index + 1).cos() * ones, dim=0
    )
    places = {"two modes": (15, -15) if flat else (1.3, -1.3), "broad": (0,)}.get(shape, (0.8,))
    if shape == "offset":
        places = (5e6 if flat else 3.1 if space.compact else 6.0,)
    if flat:
        return _Part(space, [place * direction for place in places], law)
    direction = direction.abs() if space is sl2 else direction  # hyperbolic, so that it goes far
    return _Part(space, [space.lift(space.from_coordinates(p * direction)) for p in places], law)


class Law:
    def __init__(self, space, shape):
        self.space, self.shape, self.modes = space, shape, 2 if shape == "two modes" else 1
        self.parts = [_part(part, shape, i) for i, part in enumerate(parts_of(space))]

    def sample(self, n, wild=False):
        mode, points = torch.randint(self.modes, (n,)), []
        for part in self.parts:
            v = part.law.sample((n,))
            if wild and isinstance(part.space, Euclidean):
                v[:_WILD_ROWS, 0] = torch.tensor([999_999, 3e9, -9999, 1e4, 500])
            elif wild:
                v[:_WILD_ROWS] = torch.randn(_WILD_ROWS, v.shape[1]) * (
                    2 if part.space.compact else 4
                )
            points.append(part.point(mode, v))
        return _join(self.space, iter(points))

    def data(self, n):
        """Training points: in float32, as most data comes, unless that would lose them."""
        points = self.sample(n, self.shape == "wild rows")
        return points if self.shape == "offset" else points.float()

    def _pairs(self, x):
        return list(zip(self.parts, _split(self.space, x), strict=True))

    def log_prob(self, x):
        terms = [sum(p.log_prob(mode, y) for p, y in self._pairs(x)) for mode in range(self.modes)]
        return torch.stack(terms).logsumexp(0) - math.log(self.modes)

    def deviations(self, x):
        """Each point's coordinates about its nearest mode, in units of the spread, and that mode."""
        pairs = [(p, y.double()) for p, y in self._pairs(x)]
        by_mode = torch.stack(
            [
                torch.cat([p.coordinates(mode, y) / p.law.scale for p, y in pairs], 1)
                for mode in range(self.modes)
            ]
        )
        nearest = by_mode.norm(dim=-1).nan_to_num(math.inf).argmin(0)
        return by_mode[nearest, torch.arange(len(x))], nearest


def mismatch(law, samples, data):
    """The largest gaps between robust statistics of the samples and of the data: of medians, in
    interquartile ranges; of those ranges, as a ratio of at least 1; and of the modes' shares."""
    (a, a_modes), (b, b_modes) = law.deviations(samples), law.deviations(data)
    levels = torch.tensor([0.25, 0.5, 0.75], dtype=torch.float64)
    (a1, a2, a3), (b1, b2, b3) = a.nanquantile(levels, 0), b.nanquantile(levels, 0)
    return (
        ((a2 - b2).abs() / (b3 - b1)).max().item(),
        ((a3 - a1) / (b3 - b1)).log().abs().max().exp().item(),
        abs(a_modes.double().mean() - b_modes.double().mean()).item(),
    )
