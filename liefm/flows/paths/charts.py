"""What flows add to a space: coordinates to measure data in, broad noise, and a network's view."""

import math

import torch
from torch import Tensor

from liefm.flows.paths import robust
from liefm.flows.paths.wrapping import normal_log_prob, wrapped_log_prob
from liefm.geometry import Group, HomogeneousSpace, MatrixGroup, half_plane, sim3, sl2, so2, sphere
from liefm.geometry.base import Time
from liefm.geometry.poses import Motions

# Further out in a hyperbolic space, a point's entries would soon overflow float32.
_FARTHEST = 40.0


def _length(v: Tensor) -> Tensor:
    """A norm that is smooth at 0."""
    return (v.square().sum(-1, keepdim=True) + 1e-30).sqrt()


def _bounded(v: Tensor) -> Tensor:
    return v * (_FARTHEST / _length(v)).clamp(max=1.0)


def _from_polar_parts(cos: Tensor, sin: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return torch.stack([cos + a, b - sin, b + sin, cos - a], -1).unflatten(-1, (2, 2))


class Chart:
    """Normal coordinates at the base point.

    `turning` marks the coordinates that are angles. The others are unbounded, and a frame scales
    the data to `width` along them. If `true_turns`, a user's network may rely on the angles being
    the data's own, so its frame leaves them alone.

    `scatter` is the space's broadest simple law: uniform where the space is compact, and normal
    along its other directions. It takes `normals` standard normal numbers.
    """

    width = 0.3
    widest_turn = math.inf  # of normal noise
    scattered = [0]  # the coordinates whose widths `scatter` takes
    flat = False  # whether the unbounded coordinates are translations

    def __init__(self, space: HomogeneousSpace) -> None:
        self.space, self.true_turns = space, space.compact
        self.turning = (space.compact,) * space.dim

    @property
    def normals(self) -> int:
        return self.space._normals if self.space.compact else self.space.dim

    def blocks(self) -> tuple[int, ...]:
        """A number for each coordinate, the same for those that a rotation mixes."""
        return tuple(map(int, self.turning))

    def widths(self, like: Tensor) -> Tensor:
        return like.new_full((self.space.dim,), self.width)

    def anchor(self, centre: Tensor) -> Tensor:
        """What `moved` takes to bring the base point to `centre`, or as near as keeps the measure."""
        return self.space.lift(centre)

    def coordinates(self, x: Tensor) -> Tensor:
        return self.space.to_coordinates(x)

    def point(self, v: Tensor) -> Tensor:
        return self.space.from_coordinates(v)

    def log_volume(self, v: Tensor) -> Tensor:
        """The invariant measure's log-density in these coordinates, up to a constant."""
        return self.space.exp_volume(v).clamp(min=1e-30).log()

    def tidy(self, x: Tensor) -> Tensor:
        """Puts rounded points back on the space."""
        return self.space.normalize(x)

    def moved(self, g: Tensor, x: Tensor) -> Tensor:
        space = self.space
        return space.compose(g, x) if isinstance(space, Group) else space.act(g, x)

    def seen_from(self, g: Tensor, x: Tensor) -> Tensor:
        return self.moved(self.space.group.inverse(g), x)

    def centre(self, points: Tensor) -> Tensor:
        """A group element that takes the base point to the middle of (N, ...) points."""
        space, few = self.space, points[:: -(-len(points) // 32)]
        distances = self.coordinates(self.seen_from(space.lift(few).unsqueeze(1), few)).norm(dim=-1)
        medoid = distances.nan_to_num(1e30).sum(1).argmin(0, keepdim=True)
        index = medoid.view(*medoid.shape, *[1] * len(space.shape))
        g = space.lift(few.take_along_dim(index, 0)[0])
        for _ in range(4):
            mean, spread = robust.moments(self.coordinates(self.seen_from(g, points[:512])))
            # Far out in a hyperbolic space, a full step toward the mean would overshoot it.
            step = mean / (spread.norm(dim=-1, keepdim=True) / 2).clamp(min=1.0)
            g = space.lift(self.moved(g, self.point(step)))
        return g

    def noise_width(self, turn: Tensor) -> Tensor:
        """The noise's width along each coordinate of the algebra, from that along angles."""
        return torch.where(torch.tensor(self.turning, device=turn.device), turn, self.widths(turn))

    def scatter(self, z: Tensor, scale: Tensor) -> Tensor:
        """Points from (..., normals) standard normal numbers. `scale` is the normal's width."""
        space = self.space
        return space._uniform(z) if space.compact else space.from_coordinates(scale * z)

    def scatter_log_prob(self, x: Tensor, scale: Tensor) -> Tensor:
        space = self.space
        if not space.compact:
            return wrapped_log_prob(space, lambda v: normal_log_prob(v, scale), x, turns=0)
        if space.volume is None:
            raise ValueError(
                f"a density on {space.name} needs its total volume: pass volume= to it"
            )
        return x.new_full(x.shape[: x.dim() - len(space.shape)], -math.log(space.volume))

    def features(self, x: Tensor) -> Tensor:
        """The point, in the same shape, as a network can best read it."""
        return x

    def from_features(self, x: Tensor) -> Tensor:
        return self.space.normalize(x)

    def connect(self, g0: Tensor, g1: Tensor, t: Time) -> tuple[Tensor, Tensor]:
        """On a group: a point and the body velocity on a curve from g0 to g1."""
        return self.space.interpolate(g0, g1, t)

    def frame_divergence(self, v: Tensor) -> Tensor | float:
        """On a group: the divergence of the constant body field v, which is 0 if it is unimodular."""
        if isinstance(self.space, MatrixGroup):
            return -(v * self.space._structure.diagonal(0, 1, 2).sum(-1).to(v)).sum(-1)
        return 0.0

    def ruler(self, x: Tensor) -> Tensor | float:
        """On a quotient: how long, in coordinates, a unit velocity at x is."""
        return 1.0

    def horizontal_basis(self, x: Tensor) -> Tensor | None:
        """(..., dim, group.dim): algebra elements, orthonormal and orthogonal to x's stabiliser."""
        return self.space.frame(x) if self.space is sphere else None


class HalfPlaneChart(Chart):
    width = 0.5

    def ruler(self, x: Tensor) -> Tensor:
        return x[..., 1:]

    def features(self, x: Tensor) -> Tensor:
        """Normal coordinates, as x and y themselves grow exponentially with distance."""
        return half_plane.log(half_plane._origin(x), x)

    def from_features(self, x: Tensor) -> Tensor:
        return half_plane.exp(half_plane._origin(x), x)

    def point(self, v: Tensor) -> Tensor:
        return super().point(_bounded(v))


class RigidChart(Chart):
    """The translation itself, and then the rotation's logarithm."""

    width, flat = 1.0, True

    def __init__(self, space: Motions) -> None:
        super().__init__(space)
        self.rotations, self.n = Chart(space.rotations), space.shape[0] - 1
        self.turning, self.true_turns, self.pose = space.angular, True, space.from_parts

    def coordinates(self, x: Tensor) -> Tensor:
        n = self.n
        return torch.cat([x[..., :n, n], self.rotations.coordinates(x[..., :n, :n])], -1)

    def point(self, v: Tensor) -> Tensor:
        return self.pose(self.rotations.point(v[..., self.n :]), v[..., : self.n])

    def log_volume(self, v: Tensor) -> Tensor:
        return self.rotations.log_volume(v[..., self.n :])

    def moved(self, g: Tensor, x: Tensor) -> Tensor:
        """Turns the rotation alone, so that the translation keeps its axes and their scales."""
        n = self.n
        rotation = g[..., :n, :n] @ x[..., :n, :n]
        return self.pose(rotation, x[..., :n, n] + g[..., :n, n])

    def seen_from(self, g: Tensor, x: Tensor) -> Tensor:
        n = self.n
        return self.moved(self.pose(g[..., :n, :n].mT, -g[..., :n, n]), x)

    def centre(self, points: Tensor) -> Tensor:
        """The middle rotation alone, as a frame's shift takes the translation."""
        rotation = self.rotations.centre(points[..., : self.n, : self.n])
        return self.pose(rotation, torch.zeros_like(rotation[..., 0]))

    @property
    def normals(self) -> int:
        return self.space.dim - self.rotations.space.dim + self.rotations.normals

    def scatter(self, z: Tensor, scale: Tensor) -> Tensor:
        return self.pose(self.rotations.scatter(z[..., self.n :], scale), scale * z[..., : self.n])

    def scatter_log_prob(self, x: Tensor, scale: Tensor) -> Tensor:
        rotation, shift = self.space.to_parts(x)
        return normal_log_prob(shift, scale) + self.rotations.scatter_log_prob(rotation, scale)


class SimilarityChart(RigidChart):
    """The translation, the rotation's logarithm and then the scale's."""

    scattered = [0, 1, 2, 6]

    def blocks(self) -> tuple[int, ...]:
        return (*super().blocks()[:6], 2)

    def widths(self, like: Tensor) -> Tensor:
        # A translation's body velocity grows exponentially with the last coordinate.
        return like.new_tensor([self.width] * 6 + [0.25])

    def _unscaled(self, x: Tensor) -> tuple[Tensor, Tensor]:
        scale = torch.linalg.matrix_norm(x[..., :3, :3], keepdim=True) / math.sqrt(3)
        return self.pose(x[..., :3, :3] / scale, x[..., :3, 3]), scale[..., 0]

    def anchor(self, centre: Tensor) -> Tensor:
        return self._unscaled(centre)[0]

    def coordinates(self, x: Tensor) -> Tensor:
        pose, scale = self._unscaled(x)
        return torch.cat([super().coordinates(pose), scale.log()], -1)

    def point(self, v: Tensor) -> Tensor:
        scale = _bounded(v[..., 6:]).exp().unsqueeze(-1)
        return self.pose(scale * self.rotations.point(v[..., 3:6]), v[..., :3])

    def log_volume(self, v: Tensor) -> Tensor:
        return super().log_volume(v[..., :6]) - 3 * v[..., 6]

    def centre(self, points: Tensor) -> Tensor:
        return super().centre(self._unscaled(points)[0])

    def scatter(self, z: Tensor, scale: Tensor) -> Tensor:
        """A normal translation and a uniform rotation, after a scale whose logarithm is normal."""
        normal = scale * z[..., :4]
        linear = normal[..., 3, None, None].exp() * self.rotations.scatter(z[..., 4:], scale)
        return self.pose(linear, normal[..., :3])

    def scatter_log_prob(self, x: Tensor, scale: Tensor) -> Tensor:
        """Left Haar measure is `dt dR dlog(s) / s^3`."""
        linear, shift = self.space.to_parts(x)
        log_scale = 0.5 * (linear.square().sum((-2, -1)) / 3).log()
        normal = normal_log_prob(torch.cat([shift, log_scale.unsqueeze(-1)], -1), scale)
        return normal + 3 * log_scale + self.rotations.scatter_log_prob(linear, scale)

    def frame_divergence(self, v: Tensor) -> Tensor:
        return -3 * v[..., 6]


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
        size = _length(stretch)
        return torch.cat([stretch * (size.asinh() / size), (r - q).atan2(p + s)[..., None]], -1)

    def point(self, v: Tensor) -> Tensor:
        stretch = _bounded(v[..., :2])
        size = _length(stretch)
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
        size, cos, sin = _length(v[..., :2]), v[..., 2:].cos(), v[..., 2:].sin()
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
        twice = 2 * _length(v[..., :2])[..., 0]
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


def chart_for(space: HomogeneousSpace) -> Chart:
    if isinstance(space, Motions):
        return (SimilarityChart if space is sim3 else RigidChart)(space)
    return (PolarChart if space is sl2 else HalfPlaneChart if space is half_plane else Chart)(space)
