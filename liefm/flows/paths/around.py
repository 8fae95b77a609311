"""A path that is built around another one."""

from collections.abc import Callable, Iterator

from torch import Tensor

from liefm.flows.paths.base import Path
from liefm.flows.paths.frame import Frame
from liefm.geometry.base import Space, Time


class Around(Path):
    """Passes every call on to `inner`. A subclass overrides those that it changes.

    Points go in by `inward` and come out by `outward`. All else that has one vector a row goes in
    by `_split`, which is told the length of the inner path's vectors, and comes out by `_join`.
    """

    def __init__(self, space: Space, inner: Path) -> None:
        super().__init__(space)
        self.inner, self.name, self.wraps = inner, inner.name, inner.wraps
        self.copies = inner.copies
        self.repeat_inner(1)

    def repeat_inner(self, repeats: int) -> None:
        """Makes this path's vectors that many times as long as the inner one's."""
        self._repeats = repeats
        for count in ("size", "outputs", "directions", "normals"):
            setattr(self, count, repeats * getattr(self.inner, count))

    @property
    def features(self) -> int:
        return self._repeats * self.inner.features

    def _split(self, x: Tensor, length: int) -> Tensor:
        return x

    def _join(self, x: Tensor) -> Tensor:
        return x

    def _state(self, x: Tensor) -> Tensor:
        return self._split(x, self.inner.size)

    def frames(self) -> list[Frame]:
        return self.inner.frames()

    def framed(self, points: Tensor, mask: Tensor | None = None) -> Iterator[tuple[Frame, Tensor]]:
        return self.inner.framed(self.inward(points), mask)

    def tidy(self, points: Tensor) -> Tensor:
        return self.outward(self.inner.tidy(self.inward(points)))

    def encode(self, points: Tensor) -> Tensor:
        return self._join(self.inner.encode(self.inward(self.frames()[0].exact(points))))

    def decode(self, x: Tensor, confined: bool = False) -> Tensor:
        return self.outward(self.inner.decode(self._state(x), confined))

    def noise(self, z: Tensor) -> Tensor:
        return self._join(self.inner.noise(self._split(z, self.inner.normals)))

    def start(self, z: Tensor) -> Tensor:
        return self.inner.start(z)

    def noise_log_prob(self, x: Tensor) -> Tensor:
        return self.start_log_prob(x)

    def start_log_prob(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.inner.start_log_prob(x, mask)

    def interpolate(self, x0: Tensor, x1: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        return self.inner.interpolate(x0, x1, t)

    def offset(self, x0: Tensor, x1: Tensor) -> Tensor:
        return self._join(self.inner.offset(self._state(x0), self._state(x1)))

    def remaining(self, left: Tensor) -> Tensor:
        return self.inner.remaining(left)

    def move(self, x: Tensor, v: Tensor, h: Time) -> Tensor:
        inner = self.inner
        return self._join(
            inner.move(self._split(x, inner.size), self._split(v, inner.directions), h)
        )

    def slide(self, x: Tensor, v: Tensor, h: Time) -> Tensor:
        v = self._split(v, self.inner.directions)
        return self._join(self.inner.slide(self._state(x), v, h))

    def observe(self, x: Tensor) -> Tensor:
        return self._join(self.inner.observe(self._state(x)))

    def by_copy(self, features: Tensor) -> Tensor:
        return self.inner.by_copy(features)

    def settle(self, features: Tensor) -> Tensor:
        return self._join(self.inner.settle(self._split(features, self.inner.features)))

    def from_matrices(self, output: Tensor) -> Tensor | None:
        found = self.inner.from_matrices(self._state(output))
        return None if found is None else self._join(found)

    def generator(self, x: Tensor, output: Tensor) -> Tensor:
        inner = self.inner
        x, output = self._split(x, inner.size), self._split(output, inner.outputs)
        return self._join(inner.generator(x, output))

    def basis(self, x: Tensor) -> Tensor | None:
        return self.inner.basis(x)

    def frame_divergence(self, v: Tensor) -> Tensor | float:
        return self.inner.frame_divergence(v)

    def states_are_points(self) -> bool:
        return self.inner.states_are_points()

    def why_no_density(self) -> str | None:
        return self.inner.why_no_density()

    def log_jacobian(self, points: Tensor, mask: Tensor | None = None) -> Tensor:
        return self.inner.log_jacobian(self.inward(points), mask)

    def wrapped_log_prob(
        self, state_log_prob: Callable[[Tensor], Tensor], points: Tensor
    ) -> Tensor:
        return self.inner.wrapped_log_prob(state_log_prob, self.inward(points))

    def narrowest(self) -> float:
        return self.inner.narrowest()
