"""Picks the method for a space."""

from dataclasses import replace

from liefm.flows.paths.angles import AnglePath
from liefm.flows.paths.base import Path
from liefm.flows.paths.curved import Invariant, InvariantOnHalfPlane, OnGroup, OnSL2
from liefm.flows.paths.frame import Frame, Freedom
from liefm.flows.paths.power import PowerPath
from liefm.flows.paths.product import ProductPath
from liefm.flows.paths.straight import Algebra, Ambient, Coordinates, Straight
from liefm.geometry.base import CosetSpace, HomogeneousSpace, Space
from liefm.geometry.groups import sl2, so2
from liefm.geometry.products import Euclidean, Power, Product
from liefm.geometry.rotations import InQuaternions
from liefm.geometry.spaces import half_plane
from liefm.geometry.tori import Circle

METHODS = ("ambient", "algebra", "coordinates", "group", "invariant")


def is_flat(space: Space) -> bool:
    """Whether the space is made of Euclidean spaces alone."""
    if isinstance(space, Power):
        return is_flat(space.factor)
    if isinstance(space, Product):
        return all(map(is_flat, space.factors))
    return isinstance(space, Euclidean)


def path_for(
    space: Space,
    name: str | None,
    noise: str | None,
    freedom: Freedom = Freedom(),  # noqa: B008 (it is frozen)
    endpoint: bool = False,
) -> Path:
    """With `endpoint`, the network predicts data points, which exponential curves then head for."""
    if is_flat(space) and (name not in (None, "coordinates") or noise == "uniform"):
        raise ValueError(
            f'Flow: on {space.name} the only method is "coordinates", and the only noise "normal"'
        )

    def build(space: Space, freedom: Freedom) -> Path:
        if isinstance(space, Power):
            shared = not freedom.separate
            copies = () if shared else (*freedom.copies, space.count)
            factor = build(space.factor, replace(freedom, copies=copies, shared=shared))
            return PowerPath(space, factor, shared)
        if isinstance(space, Product):
            return ProductPath(space, [build(factor, freedom) for factor in space.factors])
        if isinstance(space, Circle):
            return AnglePath(space, build(so2, freedom))
        if isinstance(space, Euclidean):
            return Straight(space, Frame(space.dim, freedom))
        if isinstance(space, InQuaternions):  # q and -q are one point, and have one matrix
            method = build(space.matrices, freedom)
            method.quaternions = space
            return method
        if not isinstance(space, HomogeneousSpace):
            raise TypeError(f"Flow: space must be a space such as liefm.sphere, got {space!r}")
        if name in (None, "invariant") and isinstance(space, CosetSpace):
            return (InvariantOnHalfPlane if space is half_plane else Invariant)(
                space, freedom, noise
            )
        if name in (None, "invariant", "group"):  # a group is its own quotient by the identity
            return (OnSL2 if space.group is sl2 and not endpoint else OnGroup)(
                space, freedom, noise
            )
        if noise == "uniform":
            raise ValueError(
                f'Flow: method "{name}" flows in a vector space, so its noise is "normal"'
            )
        if name == "coordinates":
            return Coordinates(space, freedom)
        # These two fill only some directions, and removing correlations would magnify the others.
        return (Ambient if name == "ambient" else Algebra)(space, replace(freedom, reshape=False))

    return build(space, freedom)
