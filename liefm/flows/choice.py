"""Picks the method for a space."""

from liefm.flows.curved import Invariant, InvariantOnHalfPlane, OnGroup
from liefm.flows.factored import Factored
from liefm.flows.method import Method
from liefm.flows.straight import Algebra, Ambient, Coordinates, Straight
from liefm.geometry.base import CosetSpace, HomogeneousSpace, Space
from liefm.geometry.products import Euclidean, Power, Product
from liefm.geometry.spaces import half_plane

METHODS = ("ambient", "algebra", "coordinates", "group", "invariant")


def method_for(space: Space, name: str | None, noise: str | None) -> Method:
    if isinstance(space, Power):  # the copies are one more batch dimension
        return method_for(space.factor, name, noise)
    if isinstance(space, Product):
        return Factored(space, [method_for(factor, name, noise) for factor in space.factors])
    if isinstance(space, Euclidean):
        return Straight(space, space.dim)
    if not isinstance(space, HomogeneousSpace):
        raise TypeError(f"Flow: space must be a space such as liefm.sphere, got {space!r}")
    if name in (None, "invariant") and isinstance(space, CosetSpace):
        return (InvariantOnHalfPlane if space is half_plane else Invariant)(space, noise)
    if name in (None, "invariant", "group"):  # a group is its own quotient by the identity
        return OnGroup(space, noise)
    if noise == "uniform":
        raise ValueError(f'Flow: method "{name}" flows in a vector space, so its noise is "normal"')
    if name == "coordinates":
        return Coordinates(space)
    return Ambient(space) if name == "ambient" else Algebra(space)
