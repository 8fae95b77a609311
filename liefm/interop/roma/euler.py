"""Euler angles. A convention in lower case turns about fixed axes, and in upper case the body's."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from liefm.formulas.euler import SEQUENCES
from liefm.geometry import so3
from liefm.interop.roma._arguments import expect, floats, quaternions, raw, shaped

__all__ = [
    "euler_to_rotmat",
    "euler_to_rotvec",
    "euler_to_unitquat",
    "rotmat_to_euler",
    "rotvec_to_euler",
    "unitquat_to_euler",
]

Angles = Tensor | Sequence[Tensor | float]
Result = Tensor | tuple[Tensor, ...]


def _radians(convention: str, angles: Angles, degrees: bool, dtype: Any, device: Any) -> Tensor:
    count = angles.shape[-1] if isinstance(angles, Tensor) else len(angles)
    expect(count == len(convention), "the convention must have one axis for each angle")
    if not isinstance(angles, Tensor):
        parts = [torch.as_tensor(x, dtype=dtype, device=device) for x in angles]
        angles = torch.stack(torch.broadcast_tensors(*parts), -1)
    angles = floats(angles.to(device, dtype) if dtype or device else angles)
    return angles.deg2rad() if degrees else angles


def _turn_by_turn(convention: str, angles: Tensor) -> Tensor:
    """For any number of turns, about any axes."""
    if not convention or not (set(convention) <= set("xyz") or set(convention) <= set("XYZ")):
        raise ValueError(f'a convention is axes of one case, such as "xyz", got {convention!r}')
    turns = [
        quaternions.exp(torch.nn.functional.pad(angle, (i := "xyz".index(axis), 2 - i)))
        for axis, angle in zip(convention.lower(), angles.split(1, -1), strict=True)
    ]
    return reduce(raw.product, turns[::-1] if convention.islower() else turns)


def euler_to_unitquat(
    convention: str,
    angles: Angles,
    degrees: bool = False,
    normalize: bool = True,
    dtype: torch.dtype | None = None,
    device: Any = None,
) -> Tensor:
    """(..., 4), from (..., n) angles or a list of n, one for each axis of the convention."""
    angles = _radians(convention, angles, degrees, dtype, device)
    if convention in SEQUENCES:
        return quaternions.from_euler(angles, convention)
    product = _turn_by_turn(convention, angles)
    return quaternions.normalize(product) if normalize else product


def euler_to_rotvec(
    convention: str,
    angles: Angles,
    degrees: bool = False,
    dtype: torch.dtype | None = None,
    device: Any = None,
) -> Tensor:
    """(..., 3), from angles as `euler_to_unitquat` takes them."""
    return raw.scaled_log(euler_to_unitquat(convention, angles, degrees, False, dtype, device), 1.0)


def euler_to_rotmat(
    convention: str,
    angles: Angles,
    degrees: bool = False,
    dtype: torch.dtype | None = None,
    device: Any = None,
) -> Tensor:
    """(..., 3, 3), from angles as `euler_to_unitquat` takes them."""
    angles = _radians(convention, angles, degrees, dtype, device)
    if convention in SEQUENCES:
        return so3.from_euler(angles, convention)
    return quaternions.to_matrix(_turn_by_turn(convention, angles))


def _sequence(convention: str) -> float:
    if convention in SEQUENCES:
        return SEQUENCES[convention]
    expect(len(convention) == 3, f"the convention must have three axes, got {convention!r}")
    if not set(convention.lower()) <= set("xyz"):
        raise ValueError(f"the axes must be x, y or z, got {convention!r}")
    expect(convention.upper() in SEQUENCES, f"{convention!r} has one axis twice in a row")
    return SEQUENCES[convention.upper()]


def _returned(angles: Tensor, as_tuple: bool, degrees: bool) -> Result:
    angles = angles.rad2deg() if degrees else angles
    return angles.unbind(-1) if as_tuple else angles


def unitquat_to_euler(
    convention: str,
    quat: Tensor,
    as_tuple: bool = False,
    degrees: bool = False,
    epsilon: float = 1e-7,
) -> Result:
    """(..., 4) -> (..., 3). Within `epsilon` of gimbal lock the third angle is 0."""
    angles = raw.quaternion_angles(floats(quat), _sequence(convention), float(epsilon))
    return _returned(angles, as_tuple, degrees)


def rotvec_to_euler(
    convention: str,
    rotvec: Tensor,
    as_tuple: bool = False,
    degrees: bool = False,
    epsilon: float = 1e-7,
) -> Result:
    """(..., 3) -> (..., 3), as `unitquat_to_euler`."""
    quat = quaternions.exp(shaped(rotvec, 3))
    return unitquat_to_euler(convention, quat, as_tuple, degrees, epsilon)


def rotmat_to_euler(
    convention: str,
    rotmat: Tensor,
    as_tuple: bool = False,
    degrees: bool = False,
    epsilon: float = 1e-7,
) -> Result:
    """(..., 3, 3) -> (..., 3), as `unitquat_to_euler`."""
    quat = raw.pivot_quaternion(shaped(rotmat, 3, 3))
    return unitquat_to_euler(convention, quat, as_tuple, degrees, epsilon)
