"""Picks the method for a space."""

from dataclasses import replace
from typing import Any

from liefm.flows.paths.base import Path
from liefm.flows.paths.composite import BROAD, assemble
from liefm.flows.paths.curved import Invariant, InvariantOnHalfPlane, OnGroup, OnSL2
from liefm.flows.paths.frame import Freedom
from liefm.flows.paths.straight import Algebra, Ambient, Coordinates
from liefm.geometry.base import CosetSpace, HomogeneousSpace, Space
from liefm.geometry.groups import sl2
from liefm.geometry.products import Euclidean, Power, Product
from liefm.geometry.rotations import InQuaternions
from liefm.geometry.spaces import half_plane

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
    noise: Any,
    freedom: Freedom = Freedom(),  # noqa: B008 (it is frozen)
    endpoint: bool = False,
    warp: Any = None,
) -> Path:
    """With `endpoint`, the network predicts data points, which exponential curves then head for."""
    uniform = isinstance(noise, str) and noise == "uniform"
    if is_flat(space) and (name not in (None, "coordinates") or uniform):
        raise ValueError(
            f'Flow: on {space.name} the only method is "coordinates", and the only noise "normal"'
        )

    def single(space: Space, freedom: Freedom, noise: str | None) -> Path:
        if noise is BROAD:
            noise = "uniform" if name in (None, "invariant", "group") else None
        if isinstance(space, InQuaternions):  # q and -q are one point, and have one matrix
            method = single(space.matrices, freedom, noise)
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

    return assemble(space, single, freedom, noise, warp)
