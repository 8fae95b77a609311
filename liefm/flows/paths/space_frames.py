"""The frames of data on groups and homogeneous spaces."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from liefm.flows.paths import robust
from liefm.flows.paths.charts import PolarChart, RigidChart, chart_for
from liefm.flows.paths.frame import Frame, Freedom, is_on, known_absent
from liefm.geometry import Group, HomogeneousSpace
from liefm.geometry.base import ROUNDED

# Angles are magnified if 95% of the data lies within _CLUSTER radians of its centre and under 1%
# beyond _CUT, near which the chart tears the space. All three are times the chart's `reach`.
_CLUSTER, _CUT = 1.5, 2.5
_LOCAL = 0.3  # angles that are not magnified get normal noise if all the data is this near
_FINEST_ANGLE = 1e-7  # the rounding error of a float32 rotation


class Noise(nn.Module):
    """The law that states start from: normal in coordinates about `centre`, or else the chart's
    `scatter`. `width` is its spread along each coordinate, and scales the network's output."""

    normal: Tensor
    centre: Tensor
    width: Tensor

    def __init__(self, space: HomogeneousSpace, asked: str | None, copies: tuple[int, ...]) -> None:
        super().__init__()
        self.space, self.asked = space, asked
        self.chart = chart_for(space)
        self.register_buffer("normal", torch.empty(copies, device="cpu"))
        self.register_buffer(
            "centre", torch.empty(*copies, *self.chart.still().shape, device="cpu")
        )
        self.register_buffer("width", torch.empty(*copies, space.dim, device="cpu"))
        self.clear()

    def clear(self) -> None:
        self.normal.fill_(self.asked == "normal")
        self.centre.copy_(self.chart.still())
        self.width.fill_(self.chart.broadest)

    def _either(
        self, normal: Callable[[], Tensor], uniform: Callable[[], Tensor], rank: int
    ) -> Tensor:
        """The choice is a buffer, which a GPU or a compiler must not stop to read."""
        chosen = is_on(self.normal)
        if self.asked == "normal" or known_absent(~chosen):
            return normal()
        if self.asked == "uniform" or known_absent(chosen):
            return uniform()
        return torch.where(chosen[(..., *[None] * rank)], normal(), uniform())

    def _scatter_width(self) -> Tensor:
        return torch.stack([self.width[..., i] for i in self.chart.scattered], -1)

    def sample(self, z: Tensor) -> Tensor:
        """Points, from (..., chart.normals) standard normal numbers."""
        space = self.space
        x = self._either(
            lambda: self.chart.normal(self.width * z[..., : space.dim]),
            lambda: self.chart.scatter(z, self._scatter_width()),
            len(space.shape),
        )
        return space.compose(self.centre, x) if isinstance(space, Group) else x

    def centred(self, x: Tensor) -> Tensor:
        space = self.space
        if not isinstance(space, Group):
            return x
        return space.compose(space.inverse(self.centre.to(x.device).to(x.dtype)), x)

    def log_prob(self, x: Tensor) -> Tensor:
        x, chosen = self.centred(x), is_on(self.normal)
        if not chosen.any():
            return self.chart.scatter_log_prob(x, self._scatter_width())
        normal = self.chart.normal_log_prob(x, self.width, self.width[chosen])
        if chosen.all():
            return normal
        return normal.where(chosen, self.chart.scatter_log_prob(x, self._scatter_width()))


class _SpaceFrame(Frame):
    """Points are first seen from `anchor`, which is a motion of the space."""

    anchor: Tensor

    def __init__(
        self, space: HomogeneousSpace, size: int, freedom: Freedom, blocks: tuple[int, ...]
    ) -> None:
        super().__init__(size, freedom, blocks)
        self.space, self.chart, self.point_shape = space, chart_for(space), space.shape
        self._add("anchor", self.chart.still())

    def anchored(self, points: Tensor) -> Tensor:
        return self.chart.seen_from(self.anchor, points)

    def vectors(self, points: Tensor) -> Tensor:
        return self.chart.coordinates(self.anchored(points))

    def points(self, v: Tensor) -> Tensor:
        return self.chart.moved(self.anchor, self.chart.point(v))

    def tidy(self, points: Tensor) -> Tensor:
        return self.chart.tidy(points)

    def _contains(self, points: Tensor) -> bool:
        return bool(self.space.contains(points, ROUNDED).all())

    def _place(self, centre: Tensor | None, scale: Tensor) -> None:
        if centre is not None:
            self.anchor.copy_(self.chart.anchor(self.tidy(centre)))
        super()._place(centre, scale)


class LiftedFrame(_SpaceFrame):
    """For states that are a point's lift, written as a vector by `flatten` and read by `element`."""

    def __init__(
        self,
        space: HomogeneousSpace,
        freedom: Freedom,
        blocks: tuple[int, ...],
        flatten: Callable[[Group, Tensor], Tensor],
        element: Callable[[Group, Tensor], Tensor],
    ) -> None:
        super().__init__(space, len(blocks), freedom, blocks)
        self.flatten, self.element = flatten, element

    def vectors(self, points: Tensor) -> Tensor:
        return self.flatten(self.space.group, self.space.lift(self.anchored(points)))

    def points(self, v: Tensor) -> Tensor:
        return self.chart.moved(self.anchor, self.space.project(self.element(self.space.group, v)))

    def _least_scale(self, mean: Tensor, scale: Tensor) -> Tensor:
        return torch.maximum(super()._least_scale(mean, scale), 1e-12 * scale.amax(-1, True))

    def _constant_scale(self, typical: Tensor) -> Tensor:
        return typical  # as in the paper, the network has to learn to hold a constant entry

    def _measure(self, points: Tensor) -> Tensor:
        if isinstance(self.chart, RigidChart):  # a logarithm would mix a far offset with the angles
            mean, scale = robust.moments(self.chart.coordinates(points)[..., : self.chart.n])
            far = mean.norm(dim=-1, keepdim=True) > scale.norm(dim=-1, keepdim=True)
            self.anchor[..., :-1, -1] = mean * far
        return super()._measure(points)


class NormalFrame(_SpaceFrame):
    """For states that are a point's normal coordinates about the data's centre."""

    def __init__(self, space: HomogeneousSpace, freedom: Freedom) -> None:
        super().__init__(space, space.dim, freedom, (0,) * space.dim)

    def log_jacobian(self, points: Tensor) -> Tensor:
        v = self.vectors(self.exact(points))
        return self.log_determinant(v) - self.chart.log_volume(v)

    def _least_scale(self, mean: Tensor, scale: Tensor) -> Tensor:
        return super()._least_scale(mean, scale).clamp(min=_FINEST_ANGLE)

    def _measure(self, points: Tensor) -> Tensor:
        self.anchor.copy_(self.chart.centre(points))
        return super()._measure(points)


class CurvedFrame(_SpaceFrame):
    """For states that stay on the space. The data is rescaled in a chart, and put back on it.

    `width` is the states' spread along each coordinate, or 0 along one that is left as it is.
    """

    width: Tensor

    def __init__(self, space: HomogeneousSpace, freedom: Freedom, noise: str | None) -> None:
        super().__init__(space, space.dim, freedom, chart_for(space).blocks())
        self._add("width", torch.zeros(space.dim, device="cpu"))
        self.noise = Noise(space, noise, freedom.copies)
        if isinstance(self.chart, PolarChart):  # with no frame at all, a flow on SL(2) diverges
            self._place(None, torch.ones_like(self.scale))

    def clear(self) -> None:
        super().clear()
        self.noise.clear()

    def _turning(self) -> Tensor:
        return torch.tensor(self.chart.turning, device=self.shift.device)

    def _radial(self, y: Tensor) -> Tensor:
        return y * (self.width > 0)

    def _least_scale(self, mean: Tensor, scale: Tensor) -> Tensor:
        curved = self._turning() | (not self.chart.flat)
        return super()._least_scale(mean, scale).maximum(_FINEST_ANGLE * curved)

    def _constant_scale(self, typical: Tensor) -> Tensor:
        curved = self._turning() | (not self.chart.flat)
        return super()._constant_scale(typical).where(~curved, 10 * _FINEST_ANGLE)

    def _state_coordinates(self, v: Tensor) -> Tensor:
        return torch.where(self.width > 0, self.width * self.standardise(v), v)

    def _through_chart(self, x: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
        rescaled = (self.width > 0).any(-1)
        if known_absent(rescaled):
            return x
        changed = self.chart.point(change(self.chart.coordinates(x)))
        return changed.where(rescaled[(..., *[None] * len(self.point_shape))], x)

    def encode(self, points: Tensor) -> Tensor:
        return self._through_chart(self.anchored(self.exact(points)), self._state_coordinates)

    def decode(self, states: Tensor, confined: bool = False) -> Tensor:
        rescaled = self.width > 0

        def restored(v: Tensor) -> Tensor:
            return self.restore(v / self.width.where(rescaled, torch.inf), confined).where(
                rescaled, v
            )

        x = self._through_chart(self.exact(states), restored)
        return self.chart.moved(self.anchor, x)

    def log_jacobian(self, points: Tensor) -> Tensor:
        points, rescaled = self.exact(points), self.width > 0
        if not rescaled.any():
            return points.new_zeros(points.shape[: -len(self.point_shape)])
        v = self.vectors(points)
        volumes = self.chart.log_volume(self._state_coordinates(v)) - self.chart.log_volume(v)
        return self.log_determinant(v) + self.width.where(rescaled, 1.0).log().sum(-1) + volumes

    def offsets(self, points: Tensor) -> Tensor:
        points = self.exact(points)
        v = self.chart.angles(self.chart.coordinates(self.noise.centred(self.anchored(points))))
        width = self.noise.width / self.chart.broadest
        width = self.noise.width.where(is_on(self.noise.normal).unsqueeze(-1), width)
        return super().offsets(points).where(self.width > 0, v / self.exact(width))

    def _measure(self, points: Tensor) -> Tensor:
        chart, turning, asked = self.chart, self._turning(), self.noise.asked
        centre = chart.centre(points)
        angle = (chart.coordinates(chart.seen_from(centre, points)) * turning).norm(dim=-1)
        if self.freedom.reshape or not chart.true_turns:
            near_cut = (~(angle < _CUT * chart.reach)).double().mean(0)
            normal = magnified = (robust.quantile(angle, 0.95) < _CLUSTER * chart.reach) & (
                near_cut < 0.01
            )
        else:
            # Only uniform noise keeps the density of an equivariant network on a power invariant.
            normal = (angle < _LOCAL * chart.reach).all(0) & (not self.freedom.shared)
            magnified = torch.zeros_like(normal)
        normal = normal if asked is None else torch.full_like(normal, asked == "normal")
        magnified = magnified & normal
        turn = robust.root_mean_square(angle) / max(1, sum(chart.turning)) ** 0.5
        turn = turn.clamp(min=10 * _FINEST_ANGLE).where(~magnified, chart.magnified)
        self._set_noise(centre, normal, magnified, turn.unsqueeze(-1))
        return self._measure_vectors(self.vectors(points), magnified.unsqueeze(-1) | ~turning)

    def _set_noise(self, centre: Tensor, normal: Tensor, magnified: Tensor, turn: Tensor) -> None:
        """Where a network reads true rotations, the noise goes to the data and not the reverse."""
        chart, noise, eye = self.chart, self.noise, self._start["anchor"].to(centre.device)
        anchored = (
            magnified | (not chart.true_turns) | (normal & (not isinstance(self.space, Group)))
        )
        self.anchor.copy_(centre.where(anchored[..., None, None], eye))
        self.width.copy_(
            torch.where(self._turning(), chart.magnified * magnified[..., None], chart.widths(turn))
        )
        width = chart.noise_width(
            turn.clamp(max=chart.widest_turn).where(normal.unsqueeze(-1), chart.broadest)
        )
        for buffer, value in (
            (noise.normal, normal),
            (noise.centre, centre.where((normal & ~anchored)[..., None, None], eye)),
            (noise.width, width),
        ):
            buffer.copy_(value.to(buffer.dtype))

    def _place(self, centre: Tensor | None, scale: Tensor) -> None:
        """Along angles, `scale` is the width of normal noise."""
        turning, normal = self._turning(), self.exact(self.noise.normal) > 0
        turn = robust.root_mean_square(scale.where(turning, torch.nan), -1).nan_to_num(1.0)
        self._set_noise(self.anchor.clone(), normal, torch.zeros_like(normal), turn.unsqueeze(-1))
        super()._place(centre, scale.where(~turning, 1.0))
