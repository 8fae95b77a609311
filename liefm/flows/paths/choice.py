"""Picks the method for a space."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from liefm.checks import require_memory
from liefm.flows.paths.base import Path
from liefm.flows.paths.composite import BROAD, assemble
from liefm.flows.paths.curved import Invariant, InvariantOnHalfPlane, OnGroup, OnSL2
from liefm.flows.paths.frame import Freedom
from liefm.flows.paths.quotients import OnGrassmann, OnSphere, OnStiefel, OnSymmetric
from liefm.flows.paths.straight import Algebra, Ambient, Coordinates, InNormalCoordinates
from liefm.geometry.base import CosetSpace, HomogeneousSpace, Space
from liefm.geometry.groups import sl2
from liefm.geometry.products import Euclidean, simple_factors
from liefm.geometry.rotations import InQuaternions
from liefm.geometry.spaces import half_plane
from liefm.geometry.symmetry import Modulo
from liefm.spaces import SPD, Grassmann, Hyperbolic, Sphere, Stiefel
from liefm.spaces.orbit import Orbit

METHODS = ("ambient", "algebra", "coordinates", "group", "invariant")
_INVARIANT: dict[type, Callable[..., Path]] = {
    type(half_plane): InvariantOnHalfPlane,
    Sphere: OnSphere,
    Stiefel: OnStiefel,
    Grassmann: OnGrassmann,
    Modulo: OnSymmetric,
}
_BYTES_A_NUMBER = 2**14  # for each of a point's: a few batches, or a wide network's outer layers


def is_flat(space: Space) -> bool:
    """Whether the space is made of Euclidean spaces alone."""
    return all(isinstance(factor, Euclidean) for factor in simple_factors(space))


def _invariant(space: CosetSpace, freedom: Freedom, noise: str | None) -> Path:
    if isinstance(space, Hyperbolic | SPD):
        return InNormalCoordinates(space, freedom)
    kinds = (path for kind, path in _INVARIANT.items() if isinstance(space, kind))
    return next(kinds, Invariant)(space, freedom, noise)


def _require_possible(space: HomogeneousSpace, name: str | None, endpoint: bool) -> None:
    invariant = name in (None, "invariant")
    if name == "group" and isinstance(space, Hyperbolic | SPD):
        raise ValueError(
            f'Flow: on {space.name}, method "group" would need logarithms that its group lacks. '
            "Use the default method, or one of the paper's three"
        )
    if endpoint and invariant and isinstance(space, Grassmann | Modulo):
        raise ValueError(
            f"Flow: on {space.name} the network sees no representative of a point, so it cannot "
            'give one: use prediction="velocity"'
        )
    # The network's input: a projector or a lift has n^2 entries, even where a point has far fewer.
    numbers = math.prod(space.shape)
    if isinstance(space, Grassmann) or (isinstance(space, Orbit) and not invariant):
        numbers = space.shape[0] ** 2
    advice = "Choose a smaller n." if invariant else "Use the default method, or a smaller n."
    require_memory(f"Flow on {space.name}", _BYTES_A_NUMBER * numbers, torch.device("cpu"), advice)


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
        _require_possible(space, name, endpoint)
        if name in (None, "invariant") and isinstance(space, CosetSpace):
            return _invariant(space, freedom, noise)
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
