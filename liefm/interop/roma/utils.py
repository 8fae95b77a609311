"""Random rotations, distances, products, interpolation and registration."""

import warnings
from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from liefm.geometry import averages, so2, so3
from liefm.interop.roma._arguments import (
    batch,
    expect,
    floats,
    promoted,
    quaternions,
    raw,
    shaped,
    square,
)
from liefm.interop.roma._procrustes import full_precision, nearest_by_svd
from liefm.interop.roma.mappings import (
    rotmat_to_unitquat,
    rotvec_to_unitquat,
    special_procrustes,
    unitquat_to_rotvec,
)

__all__ = [
    "identity_quat",
    "is_orthonormal_matrix",
    "is_rotation_matrix",
    "quat_action",
    "quat_composition",
    "quat_conjugation",
    "quat_inverse",
    "quat_normalize",
    "quat_product",
    "random_rotmat",
    "random_rotvec",
    "random_unitquat",
    "rigid_points_registration",
    "rigid_points_registration_unitquat",
    "rigid_vectors_registration",
    "rigid_vectors_registration_unitquat",
    "rotmat_composition",
    "rotmat_cosine_angle",
    "rotmat_geodesic_distance",
    "rotmat_geodesic_distance_naive",
    "rotmat_inverse",
    "rotmat_slerp",
    "rotvec_composition",
    "rotvec_geodesic_distance",
    "rotvec_inverse",
    "rotvec_slerp",
    "unitquat_geodesic_distance",
    "unitquat_slerp",
    "unitquat_slerp_fast",
]

Size = int | Sequence[int]


def is_orthonormal_matrix(R: Tensor, epsilon: float = 1e-7) -> Tensor:
    """Whether every (..., n, n) matrix has `|R R' - I| < epsilon`, in the Frobenius norm."""
    if square(R).shape[-1] == 3:
        return (raw.gram_error(R) < epsilon).all()
    gram = R @ R.mT
    gram.diagonal(0, -2, -1).sub_(1)
    return (torch.linalg.matrix_norm(gram) < epsilon).all()


def is_rotation_matrix(R: Tensor, epsilon: float = 1e-7) -> Tensor | bool:
    """Whether every matrix is orthonormal, with a positive determinant."""
    if not is_orthonormal_matrix(R, epsilon):
        return False
    return (so3.contains(R, 1e30) if R.shape[-1] == 3 else torch.linalg.det(R) > 0).all()


def random_unitquat(
    size: Size = (),
    dtype: torch.dtype = torch.float32,
    device: Any = None,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Uniform rotations (*size, 4). A seed gives the same ones as in RoMa."""
    draws = [
        torch.rand(batch(size), dtype=dtype, device=device, generator=generator) for _ in range(3)
    ]
    return raw.uniform(*draws)


def random_rotmat(
    size: Size = (),
    dtype: torch.dtype = torch.float32,
    device: Any = None,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Uniform rotations (*size, 3, 3)."""
    return quaternions.to_matrix(random_unitquat(size, dtype, device, generator))


def random_rotvec(
    size: Size = (),
    dtype: torch.dtype = torch.float32,
    device: Any = None,
    generator: torch.Generator | None = None,
) -> Tensor:
    """Uniform rotations (*size, 3)."""
    return quaternions.log(random_unitquat(size, dtype, device, generator))


def identity_quat(
    size: Size = (), dtype: torch.dtype = torch.float32, device: Any = None
) -> Tensor:
    """(*size, 4), all in the memory of one."""
    return torch.tensor([0, 0, 0, 1], dtype=dtype, device=device).expand(*batch(size), 4)


def rotmat_cosine_angle(R: Tensor) -> Tensor:
    """(..., 3, 3) -> (...): the cosine of the angle."""
    return raw.cosine(shaped(R, 3, 3))


def rotmat_geodesic_distance(R1: Tensor, R2: Tensor, clamping: float = 1.0) -> Tensor:
    """The angle between (..., 3, 3) rotations. The sine of its half is at most `clamping`."""
    if R1.shape[-2:] != (3, 3) or R2.shape[-2:] != (3, 3):
        return 2 * (torch.linalg.matrix_norm(R2 - R1) / 8**0.5).clamp(max=clamping).asin()
    return raw.matrix_chord_angle(*promoted(R1, R2), float(clamping))


def rotmat_geodesic_distance_naive(R1: Tensor, R2: Tensor) -> Tensor:
    """The angle between (..., 3, 3) rotations from its cosine, which loses digits near 0."""
    return raw.arccosine(raw.relative_cosine(shaped(R1, 3, 3), shaped(R2, 3, 3)), 0.0)


def unitquat_geodesic_distance(q1: Tensor, q2: Tensor) -> Tensor:
    """The angle between the rotations of (..., 4) unit quaternions."""
    return raw.quaternion_chord_angle(*promoted(q1, q2))


def rotvec_geodesic_distance(vec1: Tensor, vec2: Tensor) -> Tensor:
    """The angle between the rotations of (..., 3) vectors."""
    return unitquat_geodesic_distance(rotvec_to_unitquat(vec1), rotvec_to_unitquat(vec2))


def quat_conjugation(quat: Tensor) -> Tensor:
    """(..., 4): the conjugate."""
    return raw.conjugate(floats(quat))


def quat_inverse(quat: Tensor) -> Tensor:
    """(..., 4): the inverse of a quaternion of any length."""
    return raw.reciprocal(floats(quat))


def quat_normalize(quat: Tensor) -> Tensor:
    """(..., 4), scaled to unit length."""
    return quaternions.normalize(quat)


def quat_product(p: Tensor, q: Tensor) -> Tensor:
    """Hamilton's product of (..., 4) quaternions of any length."""
    return raw.product(*promoted(p, q))


def _several(sequence: Sequence[Tensor]) -> Sequence[Tensor]:
    expect(len(sequence) > 1, "a composition takes two or more rotations")
    return sequence


def quat_composition(sequence: Sequence[Tensor], normalize: bool = False) -> Tensor:
    """The product of two or more (..., 4) quaternions, in order."""
    product = reduce(quat_product, _several(sequence))
    return quat_normalize(product) if normalize else product


def quat_action(q: Tensor, v: Tensor, is_normalized: bool = False) -> Tensor:
    """(..., 3) vectors, turned by (..., 4) quaternions."""
    return (raw.sandwich if is_normalized else raw.rotate)(*promoted(q, v))


def rotvec_inverse(rotvec: Tensor) -> Tensor:
    """(..., 3): the opposite turn."""
    return -rotvec


def rotvec_composition(sequence: Sequence[Tensor], normalize: bool = False) -> Tensor:
    """The product of two or more (..., 3) rotation vectors, in order."""
    return unitquat_to_rotvec(quat_composition([*map(rotvec_to_unitquat, sequence)], normalize))


def rotmat_inverse(R: Tensor) -> Tensor:
    """(..., n, n): the transpose, as a view."""
    return R.mT


def _matrix_product(a: Tensor, b: Tensor) -> Tensor:
    in_space = a.shape[-2:] == b.shape[-2:] == (3, 3) and a.is_floating_point()
    return raw.matrix_product(a, b) if in_space else a @ b


def rotmat_composition(sequence: Sequence[Tensor], normalize: bool = False) -> Any:
    """The product of two or more (..., n, n) matrices, in order, or its nearest rotation."""
    product = reduce(_matrix_product, _several(sequence))
    return special_procrustes(product) if normalize else product


def unitquat_slerp(q0: Tensor, q1: Tensor, steps: Tensor, shortest_arc: bool = True) -> Tensor:
    """(*steps.shape, ..., 4): from q0 at step 0 to q1, or the nearer of q1 and -q1, at step 1."""
    expect(q0.shape[:-1] == q1.shape[:-1], "q0 and q1 must have the same batch shape")
    q0, q1 = promoted(q0, q1)
    if steps.dtype is torch.float64:
        q0, q1 = q0.double(), q1.double()
    times = steps.reshape(steps.shape + (1,) * (q0.dim() - 1))
    return raw.slerp(q0, q1, times, 1.0 if shortest_arc else 0.0)


def unitquat_slerp_fast(q0: Tensor, q1: Tensor, steps: Tensor, shortest_arc: bool = True) -> Tensor:
    """An old name of `unitquat_slerp`."""
    warnings.warn("use unitquat_slerp for unitquat_slerp_fast", DeprecationWarning, stacklevel=2)
    return unitquat_slerp(q0, q1, steps, shortest_arc)


def rotvec_slerp(rotvec0: Tensor, rotvec1: Tensor, steps: Tensor) -> Tensor:
    """(*steps.shape, ..., 3), along the shortest arc."""
    ends = rotvec_to_unitquat(rotvec0), rotvec_to_unitquat(rotvec1)
    return unitquat_to_rotvec(unitquat_slerp(*ends, steps))


def rotmat_slerp(R0: Tensor, R1: Tensor, steps: Tensor) -> Tensor:
    """(*steps.shape, ..., 3, 3), along the shortest arc."""
    ends = rotmat_to_unitquat(R0), rotmat_to_unitquat(R1)
    return quaternions.to_matrix(unitquat_slerp(*ends, steps))


def _in_any_dimension(
    x: Tensor, y: Tensor, weights: Tensor | None, shift: bool, scale: bool
) -> averages.Alignment:
    """`averages.align` where there are no kernels."""
    portions = averages.shares("registration", weights, x, x.shape[-1:]).unsqueeze(-2).contiguous()
    if shift:
        centre_x, centre_y = portions @ x, portions @ y
        x, y = x - centre_x, y - centre_y
    weighted = portions.mT * x
    r, values = nearest_by_svd(full_precision(y.mT @ weighted), 1e-5, proper=True)
    s = values.sum(-1) / (weighted * x).sum((-2, -1)) if scale else None
    if not shift:
        return averages.Alignment(r, None, s)
    moved = centre_x @ (r if s is None else s[..., None, None] * r).mT
    return averages.Alignment(r, (centre_y - moved).squeeze(-2), s)


def _register(
    x: Tensor, y: Tensor, weights: Tensor | None, shift: bool, scale: bool, quaternion: bool
) -> Any:
    """The rotation, then the translation and the scale if they are asked for."""
    size = x.shape[-1]
    if quaternion and size != 3:
        raise ValueError(f"a quaternion turns vectors of 3 dimensions, not {size}")
    if size in (2, 3):
        rotations = so3 if size == 3 else so2
        r, t, s = averages.align("registration", rotations, x, y, weights, shift, scale)
    else:
        r, t, s = _in_any_dimension(x, y, weights, shift, scale)
    r = raw.pivot_quaternion(r) if quaternion else r
    found = [x for x in (r, t, s) if x is not None]
    return tuple(found) if len(found) > 1 else r


def rigid_vectors_registration(
    x: Tensor, y: Tensor, weights: Tensor | None = None, compute_scaling: bool = False
) -> Any:
    """R, or (R, s), for which `s R x` is nearest to y. Vectors are (..., N, n), weights (..., N)."""
    return _register(x, y, weights, False, compute_scaling, False)


def rigid_vectors_registration_unitquat(
    x: Tensor, y: Tensor, weights: Tensor | None = None, compute_scaling: bool = False
) -> Any:
    """`rigid_vectors_registration` in space, with R as a quaternion."""
    return _register(x, y, weights, False, compute_scaling, True)


def rigid_points_registration(
    x: Tensor, y: Tensor, weights: Tensor | None = None, compute_scaling: bool = False
) -> Any:
    """(R, t), or (R, t, s), for which `s R x + t` is nearest to y. Points are (..., N, n)."""
    return _register(x, y, weights, True, compute_scaling, False)


def rigid_points_registration_unitquat(
    x: Tensor, y: Tensor, weights: Tensor | None = None, compute_scaling: bool = False
) -> Any:
    """`rigid_points_registration` in space, with R as a quaternion."""
    return _register(x, y, weights, True, compute_scaling, True)
