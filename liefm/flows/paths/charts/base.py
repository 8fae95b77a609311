"""The chart of a space that needs no special one."""

import math

import torch
from torch import Tensor

from liefm.flows.paths import robust
from liefm.flows.paths.wrapping import normal_log_prob, wrapped_log_prob
from liefm.geometry import Group, HomogeneousSpace, MatrixGroup, sphere
from liefm.geometry.base import Time

_NO_WRAP = 0.4  # a normal law this narrow has no mass to speak of beyond a half turn
_TURNS = 3
# Further out in a hyperbolic space, a point's entries would soon overflow float32.
_FARTHEST = 40.0


def length(v: Tensor) -> Tensor:
    """A norm that is smooth at 0."""
    return (v.square().sum(-1, keepdim=True) + 1e-30).sqrt()


def bounded(v: Tensor) -> Tensor:
    return v * (_FARTHEST / length(v)).clamp(max=1.0)


class Chart:
    """Normal coordinates at the base point.

    `turning` marks the coordinates that are angles. The others are unbounded, and a frame scales
    the data to `width` along them. If `true_turns`, a user's network may rely on the angles being
    the data's own, so its frame leaves them alone.

    `scatter` is the space's broadest simple law: uniform where the space is compact, and normal
    along its other directions. It takes `normals` standard normal numbers.
    """

    width = 0.3
    # The width of a magnified cluster of angles. It is narrow enough for the whole space, bent at
    # the frame's knee, to fit within a half turn.
    magnified = 0.1
    reach = 1.0  # how far the chart goes before it tears the space, in half turns
    broadest = 1.0  # the width that stands for uniform noise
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

    def still(self) -> Tensor:
        """The anchor that moves nothing. Every anchor is a matrix of its shape."""
        return torch.eye(self.space.group.shape[0], device="cpu")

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

    def angles(self, v: Tensor) -> Tensor:
        """Coordinates, shortened where those of far points would be much more than their angles."""
        return v

    def tidy(self, x: Tensor) -> Tensor:
        """Puts rounded points back on the space."""
        return self.space.normalize(x)

    def moved(self, g: Tensor, x: Tensor) -> Tensor:
        space = self.space
        return space.compose(g, x) if isinstance(space, Group) else space.act(g, x)

    def seen_from(self, g: Tensor, x: Tensor) -> Tensor:
        return self.moved(self.space.group.inverse(g), x)

    def centre(self, points: Tensor) -> Tensor:
        """The anchor that takes the base point to the middle of (N, ...) points."""
        space, few = self.space, points[:: -(-len(points) // 32)]
        distances = self.coordinates(self.seen_from(self.anchor(few).unsqueeze(1), few)).norm(
            dim=-1
        )
        medoid = distances.nan_to_num(1e30).sum(1).argmin(0, keepdim=True)
        index = medoid.view(*medoid.shape, *[1] * len(space.shape))
        g = self.anchor(few.take_along_dim(index, 0)[0])
        for _ in range(4):
            mean, spread = robust.moments(self.coordinates(self.seen_from(g, points[:512])))
            # Far out in a hyperbolic space, a full step toward the mean would overshoot it.
            step = mean / (spread.norm(dim=-1, keepdim=True) / 2).clamp(min=1.0)
            g = self.anchor(self.moved(g, self.point(step)))
        return g

    def noise_width(self, turn: Tensor) -> Tensor:
        """The noise's width along each coordinate of the algebra, from that along angles."""
        return torch.where(torch.tensor(self.turning, device=turn.device), turn, self.widths(turn))

    def normal(self, v: Tensor) -> Tensor:
        """The points of normal noise, from its coordinates."""
        return self.space.from_coordinates(v)

    def normal_log_prob(self, x: Tensor, width: Tensor, widths_in_use: Tensor) -> Tensor:
        space = self.space
        if not (space.compact and (widths_in_use < _NO_WRAP * self.reach).all()):
            return wrapped_log_prob(space, lambda v: normal_log_prob(v, width), x, _TURNS)
        v = space.to_coordinates(x)
        log_prob = normal_log_prob(v, width) - self.log_volume(v)
        return log_prob.nan_to_num(-math.inf, neginf=-math.inf)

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
            return -self.space._ad(v).diagonal(0, -2, -1).sum(-1)
        return 0.0

    def ruler(self, x: Tensor) -> Tensor | float:
        """On a quotient: how long, in coordinates, a unit velocity at x is."""
        return 1.0

    def horizontal_basis(self, x: Tensor) -> Tensor | None:
        """(..., dim, group.dim): algebra elements, orthonormal and orthogonal to x's stabiliser."""
        return self.space.frame(x) if self.space is sphere else None
