"""Conversions between forms of a rotation, and projections onto rotations."""

import torch
from torch import Tensor

from liefm.geometry import so3
from liefm.interop.roma._arguments import expect, floats, quaternions, raw, shaped, square
from liefm.interop.roma._procrustes import (
    full_precision,
    nearest_by_svd,
    nearest_in_space,
    regularised,
)

__all__ = [
    "inv_sinc",
    "procrustes",
    "procrustes_naive",
    "quat_wxyz_to_xyzw",
    "quat_xyzw_to_wxyz",
    "rotmat_to_rotvec",
    "rotmat_to_unitquat",
    "rotvec_to_rotmat",
    "rotvec_to_unitquat",
    "sinc",
    "special_gramschmidt",
    "special_procrustes",
    "special_procrustes_naive",
    "special_procrustes_unitquat",
    "symmatrix_to_projective_point",
    "symmatrixvec_to_unitquat",
    "unitquat_to_rotmat",
    "unitquat_to_rotvec",
]

Solution = Tensor | tuple[Tensor, Tensor]
_SYMMETRIC = [0, 1, 2, 3, 1, 4, 5, 6, 2, 5, 7, 8, 3, 6, 8, 9]  # from the upper triangle, by rows


def procrustes(
    M: Tensor,
    force_rotation: bool = False,
    regularization: float = 0.0,
    gradient_eps: float = 1e-5,
    return_singular_values: bool = False,
    method: str = "auto",
) -> Solution:
    """The orthogonal matrix, or the rotation, nearest to each (..., n, n) matrix.

    The backward pass adds `regularization * (M - R)` to M's gradient. `gradient_eps` damps the
    derivative where the solution is almost ambiguous. Every `method` gives the same result.
    """
    expect(M.is_floating_point(), "procrustes takes a floating-point tensor")
    in_space = M.shape[-2:] == (3, 3) and not return_singular_values
    if method not in ("auto", "svd", "horn"):
        raise ValueError(f'procrustes: method must be "auto", "svd" or "horn", got {method!r}')
    if method == "horn" and not (in_space and force_rotation):
        raise ValueError('procrustes: method "horn" gives 3 x 3 rotations, and no singular values')
    M = full_precision(square(M))
    if in_space:
        return regularised(M, nearest_in_space(M, gradient_eps, force_rotation), regularization)
    nearest, values = nearest_by_svd(M, gradient_eps, force_rotation)
    nearest = regularised(M, nearest, regularization)
    return (nearest, values) if return_singular_values else nearest


def special_procrustes(
    M: Tensor,
    regularization: float = 0.0,
    gradient_eps: float = 1e-5,
    return_singular_values: bool = False,
    method: str = "auto",
) -> Solution:
    """The rotation nearest to each (..., n, n) matrix: `procrustes` with `force_rotation`."""
    return procrustes(M, True, regularization, gradient_eps, return_singular_values, method)


def special_procrustes_unitquat(M: Tensor, gradient_eps: float = 1e-5) -> Tensor:
    """(..., 3, 3) -> (..., 4): the nearest rotation as a quaternion."""
    expect(M.is_floating_point(), "special_procrustes_unitquat takes a floating-point tensor")
    if M.shape[-2:] != (3, 3):
        raise ValueError(f"special_procrustes_unitquat takes (..., 3, 3), got {tuple(M.shape)}")
    return raw.pivot_quaternion(nearest_in_space(full_precision(M), gradient_eps))


def procrustes_naive(
    M: Tensor, force_rotation: bool = False, return_singular_values: bool = False
) -> Solution:
    """`procrustes` with undamped derivatives."""
    return procrustes(M, force_rotation, 0.0, 0.0, return_singular_values)


def special_procrustes_naive(M: Tensor, return_singular_values: bool = False) -> Solution:
    """`special_procrustes` with undamped derivatives."""
    return procrustes(M, True, 0.0, 0.0, return_singular_values)


def special_gramschmidt(M: Tensor, epsilon: float = 0) -> Tensor:
    """(..., 3, N) -> (..., 3, 3), from the first two columns. Lengths count as `epsilon` at least."""
    return raw.orthonormal_columns(shaped(M[..., :2], 3, 2), float(epsilon))


def symmatrix_to_projective_point(
    A: Tensor, gradient_eps: float = 1e-5, method: str = "auto"
) -> Tensor:
    """(..., 4, 4) -> (..., 4): a unit eigenvector for the least eigenvalue, of either sign."""
    A = full_precision(shaped(A, 4, 4))
    if method == "eigh":
        return torch.linalg.eigh(A).eigenvectors[..., 0]
    if method not in ("auto", "horn"):
        raise ValueError(f'method must be "auto", "eigh" or "horn", got {method!r}')
    # A's eigenvalues lie apart by twice the sums of that matrix's singular values.
    return raw.pivot_quaternion(nearest_in_space(raw.from_quadratic_form(A), gradient_eps / 2))


def symmatrixvec_to_unitquat(x: Tensor, gradient_eps: float = 1e-5, method: str = "auto") -> Tensor:
    """`symmatrix_to_projective_point` of the matrix whose upper triangle is x (..., 10)."""
    matrix = shaped(x, 10)[..., _SYMMETRIC].unflatten(-1, (4, 4))
    return symmatrix_to_projective_point(matrix, gradient_eps, method)


def sinc(x: Tensor, threshold: float | None = None) -> Tensor:
    """`sin(x) / x`. It is accurate near 0 with no `threshold`."""
    return raw.sinc(floats(x))


def inv_sinc(x: Tensor, threshold: float | None = None) -> Tensor:
    """`x / sin(x)`. It is accurate near 0 with no `threshold`."""
    return raw.reciprocal_sinc(floats(x))


def rotvec_to_unitquat(rotvec: Tensor) -> Tensor:
    """Unit quaternions (..., 4), as xyzw, from rotation vectors (..., 3)."""
    return quaternions.exp(shaped(rotvec, 3))


def unitquat_to_rotvec(quat: Tensor, shortest_arc: bool = True) -> Tensor:
    """Rotation vectors (..., 3) from xyzw unit quaternions (..., 4).

    Without `shortest_arc`, a negative w gives a turn of more than pi.
    """
    return raw.scaled_log(floats(quat), 1.0 if shortest_arc else 0.0)


def unitquat_to_rotmat(quat: Tensor) -> Tensor:
    """Rotation matrices (..., 3, 3) from xyzw quaternions (..., 4), which are not normalised."""
    return raw.scaled_matrix(floats(quat))


def rotmat_to_unitquat(R: Tensor) -> Tensor:
    """Quaternions (..., 4), as xyzw with the largest part positive, from matrices (..., 3, 3)."""
    return raw.pivot_quaternion(shaped(R, 3, 3))


def rotvec_to_rotmat(rotvec: Tensor, epsilon: float = 1e-6) -> Tensor:
    """Rotation matrices (..., 3, 3) from rotation vectors (..., 3). No `epsilon` is needed."""
    return so3.exp(shaped(rotvec, 3))


def rotmat_to_rotvec(R: Tensor) -> Tensor:
    """Rotation vectors (..., 3), in radians, from rotation matrices (..., 3, 3)."""
    return raw.matrix_log(shaped(R, 3, 3), -1.0)


def quat_xyzw_to_wxyz(xyzw: Tensor) -> Tensor:
    """(..., 4), with w moved to the front."""
    return raw.with_w_first(shaped(xyzw, 4))


def quat_wxyz_to_xyzw(wxyz: Tensor) -> Tensor:
    """(..., 4), with w moved to the back."""
    return raw.from_w_first(shaped(wxyz, 4))
