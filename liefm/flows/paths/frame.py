"""A data set's frame: the map from its points to states that float32 and a network can handle."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from liefm.flows.paths import robust
from liefm.kernels.extension import unwatched

_UNBOUNDED = 1e300  # finite, as averaging two infinities would give NaN
_MOST_MIXED = 8  # coordinates, up to which their correlations are removed too
_CONSTANT = 1e-6  # a constant coordinate's scale, beside the others'
_FAR, _TIGHT = 8.0, 1 / 50  # in noise widths: where data no longer suits a frame
_MARGIN = 2.0  # how far a state may lie beyond the knee, or the farthest point of the data
_LOST = 1e-4  # of the data's spread: the rounding error from which points stay float64


@dataclass(frozen=True)
class Freedom:
    """What a network allows its frame to do.

    A user's network may be equivariant, so by default a frame treats all directions alike, and is
    `shared` by the copies of a power. With `separate`, each coordinate gets its own scale, and each of
    `copies` its own frame. With `reshape`, correlations are removed too, and a cluster of rotations
    is magnified.
    """

    copies: tuple[int, ...] = ()
    shared: bool = False
    separate: bool = False
    reshape: bool = False


def is_on(flag: Tensor) -> Tensor:
    """Flags are floating-point buffers, so that averaging a model's buffers carries them along."""
    return flag > 0.5


def known_absent(mask: Tensor) -> bool:
    """Whether `mask` is all false, if that can be told with no wait for a device and no trace."""
    return unwatched(mask) and mask.is_cpu and not mask.any()


def _has_float64(device: torch.device) -> bool:
    try:
        torch.zeros((), dtype=torch.float64, device=device)
    except (TypeError, RuntimeError):
        return False
    return True


class Frame(nn.Module):
    """Standardises vectors of `size` numbers as `(v - shift) / scale @ mix`, in float64.

    Beyond the radius `knee`, further distance counts by its asinh, so that wild rows and heavy tails
    are modelled without swamping the rest. `blocks` numbers the coordinates that a rotation of the
    data would mix. On a device with no float64, the frame stays on the CPU.
    """

    shift: Tensor
    scale: Tensor
    mix: Tensor | None
    knee: Tensor
    limit: Tensor  # the radius of standardised vectors at which samples are stopped
    spread: Tensor  # of the data's `offsets`
    fixed: Tensor  # whether the user has set the frame, or switched it off
    precise: Tensor  # whether the data needs float64

    def __init__(self, size: int, freedom: Freedom, blocks: tuple[int, ...] | None = None) -> None:
        super().__init__()
        self.size, self.freedom, self.blocks = size, freedom, blocks or (0,) * size
        self.point_shape: tuple[int, ...] = (size,)
        self._start: dict[str, Tensor] = {}
        self._add("shift", torch.zeros(size, device="cpu"))
        self._add("scale", torch.ones(size, device="cpu"))
        self._add("spread", torch.ones(size, device="cpu"))
        for radius in ("knee", "limit"):
            self._add(radius, torch.tensor([_UNBOUNDED], dtype=torch.float64, device="cpu"))
        if size <= _MOST_MIXED:
            self._add("mix", torch.eye(size, device="cpu"))
        else:
            self.mix = None
        for flag in ("fixed", "precise"):
            self.register_buffer(flag, torch.zeros((), dtype=torch.float64, device="cpu"))

    def _add(self, name: str, start: Tensor) -> None:
        """A float64 buffer with a value for each copy."""
        self._start[name] = start = start.double()
        self.register_buffer(name, start.expand(*self.freedom.copies, *start.shape).clone())

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`to`, `float` and their kin move the buffers, but never round them."""
        device = fn(self.shift.new_empty(0, dtype=torch.float32)).device
        device = device if _has_float64(device) else torch.device("cpu")
        for child in self.children() if recurse else ():
            child._apply(fn)

        def moved(x: Tensor) -> Tensor:
            return torch.empty_like(x, device=device) if x.is_meta else x.to(device)

        return super()._apply(moved, recurse=False)

    def exact(self, x: Tensor) -> Tensor:
        """x in float64, where the frame is."""
        return x.to(self.shift.device).double()

    # What subclasses change: how points become vectors, and which coordinates are rescaled.

    def tidy(self, points: Tensor) -> Tensor:
        """Puts rounded points back on the space."""
        return points

    def vectors(self, points: Tensor) -> Tensor:
        return points

    def points(self, v: Tensor) -> Tensor:
        return v

    def _radial(self, y: Tensor) -> Tensor:
        """The coordinates that count toward the knee."""
        return y

    def _constant_scale(self, typical: Tensor) -> Tensor:
        return _CONSTANT * typical

    def _least_scale(self, mean: Tensor, scale: Tensor) -> Tensor:
        """The spread below which a coordinate counts as constant."""
        return 1e-14 * mean.abs()

    # The map.

    def _linear(self, v: Tensor) -> Tensor:
        y = (v - self.shift) / self.scale
        return y if self.mix is None else (y.unsqueeze(-2) @ self.mix).squeeze(-2)

    def _radius(self, y: Tensor) -> Tensor:
        return torch.linalg.vector_norm(self._radial(y), dim=-1, keepdim=True).maximum(self.knee)

    def _bend(self, y: Tensor, bend: Callable[[Tensor], Tensor]) -> Tensor:
        radius = self._radius(y)
        return y * ((self.knee + bend(radius - self.knee)) / radius)

    def standardise(self, v: Tensor) -> Tensor:
        return self._bend(self._linear(v), torch.asinh)

    def restore(self, y: Tensor, confined: bool = False) -> Tensor:
        """The inverse of `standardise`. It would throw a stray sample exponentially far, so with
        `confined`, what lies beyond `limit` is brought back to it."""
        most = self.limit - self.knee
        y = self._bend(y, lambda beyond: (beyond.minimum(most) if confined else beyond).sinh())
        if self.mix is not None:
            y = (y.unsqueeze(-2) @ torch.linalg.inv_ex(self.mix)[0]).squeeze(-2)
        return torch.addcmul(self.shift, y, self.scale)

    def log_determinant(self, v: Tensor) -> Tensor:
        """Of the Jacobian of `standardise`."""
        radius = self._radius(self._linear(v))
        beyond, count = radius - self.knee, self._radial(torch.ones_like(self.scale)).sum(-1)
        across = ((self.knee + beyond.asinh()) / radius).log()[..., 0]
        total = (
            (count - 1) * across - beyond.square().log1p()[..., 0] / 2 - self.scale.log().sum(-1)
        )
        return total if self.mix is None else total + torch.linalg.slogdet(self.mix)[1]

    def encode(self, points: Tensor) -> Tensor:
        """The float64 states of points in the data's own units."""
        return self.standardise(self.vectors(self.exact(points)))

    def decode(self, states: Tensor, confined: bool = False) -> Tensor:
        return self.points(self.restore(self.exact(states), confined))

    def log_jacobian(self, points: Tensor) -> Tensor:
        """What turns the log-density of the states into that of the points."""
        return self.log_determinant(self.vectors(self.exact(points)))

    # Taking the frame from data.

    def take(self, points: Tensor, rounded: bool) -> None:
        """Measures (N, *copies, ...) points. `rounded` says that they came as float32 or less."""
        if is_on(self.fixed):
            return
        self.clear()
        resolved = self._measure(points)
        change = (self.vectors(points.float().double()) - self.vectors(points)).abs() / resolved
        self.precise.fill_(not rounded and bool((robust.quantile(change, 0.5) > _LOST).any()))
        self.spread.copy_(robust.moments(self.offsets(points))[1])

    def _measure(self, points: Tensor) -> Tensor:
        """Sets the buffers, and returns the length that each coordinate has to resolve."""
        v = self.vectors(points)
        return self._measure_vectors(v, torch.ones_like(v[0], dtype=torch.bool))

    def _measure_vectors(self, v: Tensor, rescaled: Tensor) -> Tensor:
        v = v.where(rescaled, 0.0)
        mean, scale = robust.moments(v)
        if not self.freedom.separate:
            mean, scale = self._isotropic(mean, scale)
        varies = scale > self._least_scale(mean, scale)
        typical = scale.where(varies, torch.nan).nanmean(-1, keepdim=True).nan_to_num(1.0)
        self.shift.copy_(mean)
        self.scale.copy_(scale.where(varies, self._constant_scale(typical)).where(rescaled, 1.0))
        if self.freedom.reshape and self.mix is not None and len(v) >= 20 * self.size:
            self.mix.copy_(_whitening((robust.tame(v) - mean) / self.scale, varies))
        radius = self._linear(v).norm(dim=-1)
        # The noise itself stays inside the knee.
        self.knee.copy_(robust.reach(radius).clamp(min=self.size**0.5 + 4).unsqueeze(-1))
        farthest = radius.nan_to_num(0.0).amax(0).unsqueeze(-1)
        self.limit.copy_(self.knee + (farthest - self.knee).clamp(min=0.0).asinh() + _MARGIN)
        return scale.where(varies, typical).where(rescaled, torch.inf)

    def _isotropic(self, mean: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
        """One scale for each block, and no shift for data that is centred already."""
        blocks = torch.tensor(self.blocks, device=mean.device)
        for block in set(self.blocks):
            inside = blocks == block
            common = robust.root_mean_square(scale[inside])
            scale = scale.where(~inside, common)
            mean = mean.where(~inside | (robust.root_mean_square(mean[inside]) > common), 0.0)
        return mean, scale

    def offsets(self, points: Tensor) -> Tensor:
        """How far points are from the noise's centre along each coordinate, in its widths."""
        return self._linear(self.vectors(self.exact(points)))

    def suits(self, points: Tensor, tight_too: bool = True) -> Tensor:
        """False if a flow in this frame would model (N, *copies, ...) points badly: if they lie far
        outside the noise or, with `tight_too`, in a speck of it. NaN points do not count."""
        offsets = self.offsets(points)
        mean, spread = robust.moments(offsets)
        unfit = mean.abs() + spread > _FAR
        if tight_too:
            enough = (~offsets.isnan()).sum(0) >= 32
            unfit = unfit | (enough & (spread > 1e-7) & (spread < _TIGHT * self.spread))
        return ~unfit.any() | is_on(self.fixed)

    # The user's own frame.

    def clear(self) -> None:
        """Makes the frame change nothing."""
        for name, start in self._start.items():
            self.get_buffer(name).copy_(start)
        self.precise.zero_()

    def switch_off(self) -> None:
        """States are the points as they are, and `adapt` and `fit` leave it so."""
        self.clear()
        self.fixed.fill_(1)

    @property
    def centre(self) -> Tensor:
        """The point at the middle of the noise, in float64; on a power, one for each copy."""
        return self.points(self.shift)

    def set(self, centre: Tensor | None = None, scale: Tensor | float = 1.0) -> None:
        """Fixes the frame, so that `adapt` and `fit` leave it alone.

        `centre` is a point of the space, and `scale` the data's spread: a number, or one for each
        coordinate. On a power, either may have a leading dimension of copies.
        """
        scale = self._given("scale", scale, (self.size,))
        centre = None if centre is None else self._given("centre", centre, self.point_shape)
        if not (scale > 0).all():
            raise ValueError("frame.set: scale must be positive")
        if centre is not None and not self._contains(centre):
            raise ValueError("frame.set: centre must be a point of the space")
        self.switch_off()
        self._place(centre, scale)
        size = self.centre.abs().reshape(*self.freedom.copies, -1).amax(-1, keepdim=True)
        self.precise.fill_(bool((2.0**-25 * size > _LOST * scale).any()))

    def _given(self, name: str, value: Tensor | float, shape: tuple[int, ...]) -> Tensor:
        value = value if isinstance(value, Tensor) else torch.tensor(value, dtype=torch.float64)
        full = (*self.freedom.copies, *shape)
        if value.shape not in (full, shape, () if name == "scale" else shape):
            raise ValueError(f"frame.set: {name} must have shape {shape}, got {tuple(value.shape)}")
        if not value.isfinite().all():
            raise ValueError(f"frame.set: {name} must be finite")
        return self.exact(value.detach()).expand(full)

    def _contains(self, points: Tensor) -> bool:
        return True

    def _place(self, centre: Tensor | None, scale: Tensor) -> None:
        if centre is not None:
            self.shift.copy_(self.vectors(centre))
        self.scale.copy_(scale)


def _whitening(y: Tensor, varies: Tensor) -> Tensor:
    """The symmetric matrix that removes the correlations of the rows of y that have no NaN."""
    whole = (~y.isnan() | ~varies).all(-1, keepdim=True)
    y = y.where(whole & varies, 0.0).movedim(0, -1)
    correlation = y @ y.mT / whole.sum(0).clamp(min=1).unsqueeze(-1)
    variances, axes = torch.linalg.eigh(correlation + torch.diag_embed((~varies).double()))
    return axes * variances.clamp(min=1e-12).rsqrt().unsqueeze(-2) @ axes.mT
