"""The method for a product: each factor's own, on its share of the state."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from liefm.flows.paths.base import Path
from liefm.flows.paths.frame import Frame
from liefm.geometry.base import Time
from liefm.geometry.products import Product


class ProductPath(Path):
    space: Product

    def __init__(self, space: Product, parts: Sequence[Path]) -> None:
        super().__init__(space)
        self.factors, self.parts = nn.ModuleList(parts), tuple(parts)
        self.name = "+".join(part.name for part in parts)
        self.wraps = any(part.wraps for part in parts)
        for count in ("size", "outputs", "directions", "normals"):
            setattr(self, count, sum(getattr(part, count) for part in parts))

    @property
    def features(self) -> int:
        return sum(part.features for part in self.parts)

    def _each(self, **split: Tensor) -> Iterator[tuple[Path, list[Tensor]]]:
        """Each factor, with its share of each tensor. A keyword names the count to split by."""
        shares = [x.split([getattr(p, by) for p in self.parts], -1) for by, x in split.items()]
        return ((part, [share[i] for share in shares]) for i, part in enumerate(self.parts))

    def _points(self, points: Tensor) -> Iterator[tuple[Path, Tensor]]:
        return zip(self.parts, self.space.unpack(points), strict=True)

    def frames(self) -> list[Frame]:
        return [frame for part in self.parts for frame in part.frames()]

    def framed(self, points: Tensor, mask: Tensor | None = None) -> Iterator[tuple[Frame, Tensor]]:
        for part, share in self._points(points):
            yield from part.framed(share)

    def tidy(self, points: Tensor) -> Tensor:
        return self.space.pack(*(part.tidy(share) for part, share in self._points(points)))

    def encode(self, points: Tensor) -> Tensor:
        return torch.cat([part.encode(share) for part, share in self._points(points)], -1)

    def decode(self, x: Tensor, confined: bool = False) -> Tensor:
        return self.space.pack(*(part.decode(a[0], confined) for part, a in self._each(size=x)))

    def noise(self, z: Tensor) -> Tensor:
        return torch.cat([part.noise(*a) for part, a in self._each(normals=z)], -1)

    def start(self, z: Tensor) -> Tensor:
        return torch.cat([part.start(*a) for part, a in self._each(normals=z)], -1)

    def noise_log_prob(self, x: Tensor) -> Tensor:
        return torch.stack([part.start_log_prob(*a) for part, a in self._each(size=x)]).sum(0)

    def interpolate(self, x0: Tensor, x1: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        ends = zip(self._each(size=x0), self._each(size=x1), strict=True)
        states, targets = zip(
            *(p.interpolate(a[0], b[0], t) for (p, a), (_, b) in ends), strict=True
        )
        return torch.cat(states, -1), torch.cat(targets, -1)

    def offset(self, x0: Tensor, x1: Tensor) -> Tensor:
        ends = zip(self._each(size=x0), self._each(size=x1), strict=True)
        return torch.cat([p.offset(a[0], b[0]) for (p, a), (_, b) in ends], -1)

    def remaining(self, left: Tensor) -> Tensor:
        return torch.cat(
            [p.remaining(left).expand(2, *left.shape, p.outputs) for p in self.parts], -1
        )

    def move(self, x: Tensor, v: Tensor, h: Time) -> Tensor:
        return torch.cat([p.move(a[0], a[1], h) for p, a in self._each(size=x, directions=v)], -1)

    def slide(self, x: Tensor, v: Tensor, h: Time) -> Tensor:
        return torch.cat([p.slide(a[0], a[1], h) for p, a in self._each(size=x, directions=v)], -1)

    def observe(self, x: Tensor) -> Tensor:
        return torch.cat([part.observe(*a) for part, a in self._each(size=x)], -1)

    def settle(self, features: Tensor) -> Tensor:
        return torch.cat([part.settle(*a) for part, a in self._each(features=features)], -1)

    def generator(self, x: Tensor, output: Tensor) -> Tensor:
        return torch.cat([part.generator(*a) for part, a in self._each(size=x, outputs=output)], -1)

    def frame_divergence(self, v: Tensor) -> Tensor | float:
        return sum(part.frame_divergence(*a) for part, a in self._each(directions=v))

    def log_jacobian(self, points: Tensor, mask: Tensor | None = None) -> Tensor:
        return torch.stack([part.log_jacobian(x) for part, x in self._points(points)]).sum(0)

    def narrowest(self) -> float:
        return min(part.narrowest() for part in self.parts)

    def states_are_points(self) -> bool:
        return all(part.states_are_points() for part in self.parts)

    def why_no_density(self) -> str | None:
        return next(filter(None, (part.why_no_density() for part in self.parts)), None)
