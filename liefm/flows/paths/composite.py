"""Builds the path of a product or a power from its factors' paths, each with its own options."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from liefm.checks import check_choice
from liefm.flows.laws import Rows, trial_samples
from liefm.flows.paths.angles import AnglePath
from liefm.flows.paths.around import Around
from liefm.flows.paths.base import Path
from liefm.flows.paths.centred import CentredFrame, CentredPowerPath
from liefm.flows.paths.frame import Frame, Freedom
from liefm.flows.paths.given_noise import GivenNoise
from liefm.flows.paths.power import PowerPath
from liefm.flows.paths.product import ProductPath
from liefm.flows.paths.straight import Straight
from liefm.flows.paths.warped import Warped
from liefm.geometry import Euclidean, Power, Product, Space, sim3, so2
from liefm.geometry.poses import Motions
from liefm.geometry.tori import Circle

# The path of a single group or space, from its frame's freedom and the name of its noise.
Single = Callable[[Space, Freedom, str | None], Path]

# Stands for the default noise beneath a user's law. It must leave room for any law, and so a
# frame may not magnify a cluster of the data.
BROAD = "broad"


class SplitPose(Around):
    """A pose as a rotation and a position, so that each can have options of its own."""

    def __init__(self, space: Motions, inner: ProductPath) -> None:
        super().__init__(space, inner)
        self.poses, self.parts = space, inner.space

    def inward(self, points: Tensor) -> Tensor:
        return self.parts.pack(*self.poses.to_parts(points))

    def outward(self, points: Tensor) -> Tensor:
        return self.poses.from_parts(*self.parts.unpack(points))

    def why_no_density(self) -> str | None:
        if self.wraps:
            return 'with options for each part, method "coordinates" has no density: use "group"'
        return super().why_no_density()


def _is_several(option: Any) -> bool:
    return isinstance(option, tuple | list)


def _asks_centring(noise: Any) -> bool:
    if _is_several(noise):
        return any(map(_asks_centring, noise))
    return isinstance(noise, str) and noise == "centred"


def _for_factors(space: Product, name: str, option: Any) -> list[Any]:
    if not _is_several(option):
        return [option] * len(space.factors)
    if len(option) != len(space.factors):
        raise ValueError(
            f"Flow: {name} must have one entry for each factor of {space.name}, got {len(option)}"
        )
    return list(option)


def _is_law_of(space: Space, noise: Any) -> bool:
    """Whether `noise` is a law of whole points. On a power it may instead be of one copy."""
    if noise is None or isinstance(noise, str) or _is_several(noise):
        return False
    shape = trial_samples("Flow", "noise", noise, 1).shape[1:]
    return shape == space.shape or not isinstance(space, Power)


def assemble(space: Space, single: Single, freedom: Freedom, noise: Any, warp: Any) -> Path:
    """`noise` and `warp` serve all the factors, or are tuples with an entry for each."""
    if not _asks_centring(noise):
        return _assemble(space, single, freedom, noise, warp)
    if not isinstance(space, Power):
        raise ValueError(f'Flow: "centred" noise is for a Power, and {space.name} is not one')
    factor = _assemble(space.factor, single, Freedom(shared=True), noise, warp)
    return CentredPowerPath(space, factor)


def _assemble(space: Space, single: Single, freedom: Freedom, noise: Any, warp: Any) -> Path:
    if isinstance(noise, Tensor) or hasattr(noise, "__array__"):
        noise = Rows(torch.as_tensor(noise))
    if _is_law_of(space, noise):
        return GivenNoise(space, _assemble(space, single, freedom, BROAD, warp), noise)
    if isinstance(space, Power):
        if _asks_centring(noise) and not isinstance(space.factor, Circle):
            raise ValueError(
                f'Flow: "centred" noise cannot reach into the inner power {space.name}'
            )
        shared = not freedom.separate
        copies = () if shared else (*freedom.copies, space.count)
        freedom = replace(freedom, copies=copies, shared=shared)
        return PowerPath(space, _assemble(space.factor, single, freedom, noise, warp), shared)
    if isinstance(space, Product):
        return _product(space, single, freedom, noise, warp)
    if _is_several(noise) or _is_several(warp) or _asks_centring(noise):
        if isinstance(space, Motions) and space is not sim3:
            parts = Product(space.rotations, Euclidean(space.dim - space.rotations.dim))
            return SplitPose(space, _product(parts, single, freedom, noise, warp))
        if _is_several(noise) or _is_several(warp):
            raise ValueError(f"Flow: {space.name} has no factors to take an option each")
    path = _simple(space, single, freedom, noise)
    return path if warp is None else Warped(path, warp)


def _product(
    space: Product, single: Single, freedom: Freedom, noise: Any, warp: Any
) -> ProductPath:
    options = _for_factors(space, "noise", noise), _for_factors(space, "warp", warp)
    factors = zip(space.factors, *options, strict=True)
    return ProductPath(space, [_assemble(f, single, freedom, *own) for f, *own in factors])


def _simple(space: Space, single: Single, freedom: Freedom, noise: str | None) -> Path:
    if noise is not BROAD:
        check_choice("Flow", "noise", noise, (None, "uniform", "normal", "centred"))
    if isinstance(space, Euclidean):
        return Straight(space, (CentredFrame if noise == "centred" else Frame)(space.dim, freedom))
    noise = None if noise == "centred" else noise
    if isinstance(space, Circle):
        return AnglePath(space, single(so2, freedom, noise))
    return single(space, freedom, noise)
