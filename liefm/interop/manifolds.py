"""liefm's spaces for other libraries."""

from typing import Any

from torch import Tensor

from liefm.geometry.base import CosetSpace, Group, Space


def _product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`, at full precision under autocast and tf32."""
    return (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2)


class _GroupMaps:
    """Points are flattened matrices g, and tangents are flattened `g hat(v)`."""

    space: Group

    def _matrix(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, self.space.shape)

    def _coordinates(self, x: Tensor, u: Tensor) -> Tensor:
        return self.space.vee(_product(self.space.inverse(self._matrix(x)), self._matrix(u)))

    def _tangent(self, x: Tensor, v: Tensor) -> Tensor:
        return _product(self._matrix(x), self.space.hat(v)).flatten(-2)

    def expmap(self, x: Tensor, u: Tensor) -> Tensor:
        return self.space.retract(self._matrix(x), self._coordinates(x, u)).flatten(-2)

    def logmap(self, x: Tensor, y: Tensor) -> Tensor:
        return self._tangent(x, self.space.difference(self._matrix(x), self._matrix(y)))

    def projx(self, x: Tensor) -> Tensor:
        return self.space.normalize(self._matrix(x)).flatten(-2)

    def proju(self, x: Tensor, u: Tensor) -> Tensor:
        return self._tangent(x, self._coordinates(x, u))


class _CosetMaps:
    space: CosetSpace

    def expmap(self, x: Tensor, u: Tensor) -> Tensor:
        return self.space.exp(x, u)

    def logmap(self, x: Tensor, y: Tensor) -> Tensor:
        return self.space.log(x, y)

    def projx(self, x: Tensor) -> Tensor:
        return self.space.normalize(x)

    def proju(self, x: Tensor, u: Tensor) -> Tensor:
        return self.space.velocity(x, self.space.generator(x, u))


def as_manifold(space: Space) -> Any:
    """A group or a homogeneous space as a `Manifold` of the flow_matching library.

    A group's points are its matrices g, flattened to (..., n * n), and its tangents are the
    flattened `g hat(v)`. Other spaces keep their own points and velocities.
    """
    if not isinstance(space, Group | CosetSpace):
        raise TypeError(f"as_manifold takes a group or a quotient, got {space!r}")
    try:
        from flow_matching.utils.manifolds import Manifold
    except ImportError as error:
        raise ImportError("as_manifold needs flow_matching: pip install flow_matching") from error
    members = {"space": space, "__reduce_ex__": lambda self, protocol: (as_manifold, (space,))}
    return type(
        "LiefmManifold", (_GroupMaps if isinstance(space, Group) else _CosetMaps, Manifold), members
    )()
