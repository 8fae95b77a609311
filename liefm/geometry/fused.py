"""Groups and spaces whose calls are the fused kernels of a family of formulas."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from torch import Tensor

from liefm.formulas.catalog import FORMULAS
from liefm.geometry.base import CosetSpace, Group, HomogeneousSpace, Time, default_tolerance
from liefm.kernels.autograd import wrap


class Kernels:
    """One family's ops, as attributes."""

    def __init__(self, family: str) -> None:
        for name, formula in FORMULAS.items():
            if name.startswith(f"{family}."):
                setattr(self, name.partition(".")[2], wrap(formula))

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Callable[..., Any]: ...


class Fused(HomogeneousSpace):
    """There is one instance of each subclass, which bears its `name` in the subclass's module."""

    def __init__(self) -> None:
        self._ops = Kernels(self.name)

    def __reduce__(self) -> str:
        return self.name

    def contains(self, x: Tensor, atol: float | None = None) -> Tensor:
        return self._ops.contains(x, default_tolerance(x) if atol is None else atol)

    def act(self, g: Tensor, x: Tensor) -> Tensor:
        return self._ops.act(g, x)


class FusedGroup(Fused, Group):
    def __init__(self) -> None:
        super().__init__()
        shapes = FORMULAS[f"{self.name}.exp"].shapes
        self.shape, (self.dim,) = shapes["element"], shapes["tangent"]
        self.compact = all(self.angular)

    def hat(self, v: Tensor) -> Tensor:
        return self._ops.hat(v)

    def vee(self, X: Tensor) -> Tensor:
        return self._ops.vee(X)

    def exp(self, v: Tensor) -> Tensor:
        return self._ops.exp(v)

    def log(self, g: Tensor) -> Tensor:
        return self._ops.log(g)

    def inverse(self, g: Tensor) -> Tensor:
        return self._ops.inverse(g)

    def compose(self, g: Tensor, h: Tensor) -> Tensor:
        return self._ops.compose(g, h)

    def retract(self, g: Tensor, v: Tensor, h: Time = 1.0) -> Tensor:
        return self._ops.retract(g, v, h)

    def difference(self, g0: Tensor, g1: Tensor) -> Tensor:
        return self._ops.difference(g0, g1)

    def interpolate(self, g0: Tensor, g1: Tensor, t: Time) -> tuple[Tensor, Tensor]:
        return self._ops.interpolate(g0, g1, t)

    def normalize(self, m: Tensor) -> Tensor:
        return self._ops.normalize(m)

    def exp_volume(self, v: Tensor) -> Tensor:
        return self._ops.exp_volume(v)


class FusedSpace(Fused, CosetSpace):
    def __init__(self) -> None:
        super().__init__()
        self.shape = (len(self.base),)

    def lift(self, x: Tensor) -> Tensor:
        return self._ops.lift(x)

    def project(self, g: Tensor) -> Tensor:
        return self._ops.project(g)

    def distance(self, x: Tensor, y: Tensor) -> Tensor:
        return self._ops.distance(x, y)

    def exp(self, x: Tensor, v: Tensor) -> Tensor:
        return self._ops.exp(x, v)

    def log(self, x: Tensor, y: Tensor) -> Tensor:
        return self._ops.log(x, y)

    def velocity(self, x: Tensor, xi: Tensor) -> Tensor:
        return self._ops.velocity(x, xi)

    def generator(self, x: Tensor, v: Tensor) -> Tensor:
        return self._ops.generator(x, v)

    def retract(self, x: Tensor, xi: Tensor, h: Time = 1.0) -> Tensor:
        return self._ops.retract(x, xi, h)
