"""The rotation functions of `pytorch3d.transforms`, computed by liefm's kernels.

Quaternions are (w, x, y, z), and poses multiply row vectors. As in PyTorch3D, input that is not
quite a rotation is taken as it is. No `eps` or `fast` is needed for accuracy or speed, so most are
accepted and unused. The conversions can be compiled by `torch.jit.script`.
"""

import torch
from torch import Tensor

from liefm.formulas.catalog import FORMULAS
from liefm.formulas.euler import SEQUENCES
from liefm.formulas.unchecked import Unchecked
from liefm.geometry.fused import kernel

__all__ = [
    "axis_angle_to_matrix",
    "axis_angle_to_quaternion",
    "euler_angles_to_matrix",
    "matrix_to_axis_angle",
    "matrix_to_euler_angles",
    "matrix_to_quaternion",
    "matrix_to_rotation_6d",
    "quaternion_apply",
    "quaternion_invert",
    "quaternion_multiply",
    "quaternion_raw_multiply",
    "quaternion_to_axis_angle",
    "quaternion_to_matrix",
    "random_quaternions",
    "random_rotation",
    "random_rotations",
    "rotation_6d_to_matrix",
    "se3_exp_map",
    "se3_log_map",
    "so3_exp_map",
    "so3_log_map",
    "so3_relative_angle",
    "so3_rotation_angle",
    "standardize_quaternion",
]

_BUILT_IN = ["so3.exp", "so3.from_angles", "so3.from_wxyz", "so3.to_6d", "so3_wxyz.exp", "se3.exp"]
_FORMULAS = [*Unchecked("wxyz").formulas().values(), *(FORMULAS[name] for name in _BUILT_IN)]
_OPS = {formula.name: kernel(formula) for formula in _FORMULAS}
# A script can read no dictionary from outside. In this text a sequence's code is its place.
_CODES = " ".join(sorted(SEQUENCES, key=SEQUENCES.__getitem__))


def _run(op: str, tensors: list[Tensor], numbers: list[float] | None = None) -> Tensor:
    if torch.jit.is_scripting():  # type: ignore[attr-defined]
        if numbers is not None:
            tensors = tensors + [torch.tensor(x, dtype=torch.float64) for x in numbers]
        return torch.ops.liefm.run(op, "[]", tensors)[0]
    else:  # noqa: RET505 (a script leaves this branch out only if it is one)
        return _OPS[op](*_promoted(tensors), *(numbers or ()))


def _promoted(tensors: list[Tensor]) -> list[Tensor]:
    dtype = tensors[0].dtype
    if dtype is tensors[-1].dtype and dtype.is_floating_point:
        return tensors
    dtype = torch.promote_types(dtype, tensors[-1].dtype)
    return [x.to(dtype if dtype.is_floating_point else torch.get_default_dtype()) for x in tensors]


def _code(convention: str, codes: str = _CODES) -> float:
    if (
        len(convention) != 3
        or not convention.isalpha()
        or convention != convention.upper()
        or codes.find(convention) < 0
    ):
        raise ValueError(
            f"convention must be three of X, Y and Z, none twice in a row, got '{convention}'"
        )
    return codes.find(convention) / 4


def _check_batch(name: str, x: Tensor, shape: list[int]) -> None:
    if list(x.shape[1:]) != shape:
        raise ValueError(f"{name} must be a batch of shape {['N', *shape]}, got {list(x.shape)}")


def quaternion_to_matrix(quaternions: Tensor) -> Tensor:
    """Rotation matrices (..., 3, 3) from wxyz quaternions (..., 4) of any length."""
    return _run("so3.from_wxyz", [quaternions])


def matrix_to_quaternion(matrix: Tensor) -> Tensor:
    """Quaternions (..., 4) as wxyz, with w >= 0, from rotation matrices (..., 3, 3)."""
    return _run("wxyz.positive_quaternion", [matrix])


def euler_angles_to_matrix(euler_angles: Tensor, convention: str) -> Tensor:
    """Matrices (..., 3, 3) from radians (..., 3). The convention "XYZ" means `Rx Ry Rz`."""
    return _run("so3.from_angles", [euler_angles], [_code(convention)])


def matrix_to_euler_angles(matrix: Tensor, convention: str) -> Tensor:
    """Radians (..., 3) from matrices (..., 3, 3). At gimbal lock the third angle is 0."""
    return _run("wxyz.matrix_angles", [matrix], [_code(convention), 0.0])


def random_quaternions(
    n: int, dtype: torch.dtype | None = None, device: torch.device | None = None
) -> Tensor:
    """(n, 4): uniform rotations, with w >= 0."""
    return _run("wxyz.positive_unit", [torch.randn((n, 4), dtype=dtype, device=device)])


def random_rotations(
    n: int, dtype: torch.dtype | None = None, device: torch.device | None = None
) -> Tensor:
    """(n, 3, 3): uniform rotations."""
    return quaternion_to_matrix(torch.randn((n, 4), dtype=dtype, device=device))


def random_rotation(dtype: torch.dtype | None = None, device: torch.device | None = None) -> Tensor:
    """(3, 3): one uniform rotation."""
    return quaternion_to_matrix(torch.randn([4], dtype=dtype, device=device))


def standardize_quaternion(quaternions: Tensor) -> Tensor:
    """(..., 4): q or -q, whichever has w >= 0."""
    return _run("wxyz.positive", [quaternions])


def quaternion_raw_multiply(a: Tensor, b: Tensor) -> Tensor:
    """Hamilton's product of (..., 4) quaternions of any length."""
    return _run("wxyz.product", [a, b])


def quaternion_multiply(a: Tensor, b: Tensor) -> Tensor:
    """Hamilton's product of wxyz quaternions (..., 4), with its sign chosen so that w >= 0."""
    return _run("wxyz.positive_product", [a, b])


def quaternion_invert(quaternion: Tensor) -> Tensor:
    """(..., 4): the conjugate, which is a unit quaternion's inverse."""
    return _run("wxyz.conjugate", [quaternion])


def quaternion_apply(quaternion: Tensor, point: Tensor) -> Tensor:
    """(..., 3) points, turned by (..., 4) unit quaternions."""
    return _run("wxyz.sandwich", [quaternion, point])


def axis_angle_to_matrix(axis_angle: Tensor, fast: bool = False) -> Tensor:
    """Rotation matrices (..., 3, 3) from rotation vectors (..., 3), in radians."""
    return _run("so3.exp", [axis_angle])


def matrix_to_axis_angle(matrix: Tensor, fast: bool = False) -> Tensor:
    """Rotation vectors (..., 3), of length at most pi, from rotation matrices (..., 3, 3)."""
    return _run("wxyz.matrix_log", [matrix], [1.0])


def axis_angle_to_quaternion(axis_angle: Tensor) -> Tensor:
    """Unit quaternions (..., 4), as wxyz, from rotation vectors (..., 3)."""
    return _run("so3_wxyz.exp", [axis_angle])


def quaternion_to_axis_angle(quaternions: Tensor) -> Tensor:
    """Rotation vectors (..., 3), at most pi long, from wxyz quaternions (..., 4) of any length."""
    return _run("wxyz.shortest_log", [quaternions])


def rotation_6d_to_matrix(d6: Tensor) -> Tensor:
    """(..., 6) -> (..., 3, 3), by Gram-Schmidt on the first two rows."""
    return _run("wxyz.orthonormal_rows", [d6], [1e-12])


def matrix_to_rotation_6d(matrix: Tensor) -> Tensor:
    """(..., 3, 3) -> (..., 6): the first two rows."""
    return _run("so3.to_6d", [matrix])


def so3_exp_map(log_rot: Tensor, eps: float = 1e-4) -> Tensor:
    """Rotation matrices (N, 3, 3) from rotation vectors (N, 3)."""
    _check_batch("log_rot", log_rot, [3])
    return axis_angle_to_matrix(log_rot)


def so3_log_map(R: Tensor, eps: float = 1e-4, cos_bound: float = 1e-4) -> Tensor:
    """Rotation vectors (N, 3) from rotation matrices (N, 3, 3)."""
    _check_batch("R", R, [3, 3])
    return matrix_to_axis_angle(R)


def _angle(cosine: Tensor, eps: float, cos_angle: bool, cos_bound: float) -> Tensor:
    if (cosine.abs() > 1 + eps / 2).any():
        raise ValueError(f"a rotation's trace must lie within eps = {eps} of [-1, 3]")
    return cosine if cos_angle else _run("wxyz.arccosine", [cosine], [max(float(cos_bound), 0.0)])


def so3_rotation_angle(
    R: Tensor, eps: float = 1e-4, cos_angle: bool = False, cos_bound: float = 1e-4
) -> Tensor:
    """(N, 3, 3) -> (N,): the angle or its cosine.

    Within `cos_bound` of a cosine of 1 or -1 the angle is extrapolated, so that its slope is finite.
    """
    _check_batch("R", R, [3, 3])
    return _angle(_run("wxyz.cosine", [R]), eps, cos_angle, cos_bound)


def so3_relative_angle(
    R1: Tensor, R2: Tensor, cos_angle: bool = False, cos_bound: float = 1e-4, eps: float = 1e-4
) -> Tensor:
    """`so3_rotation_angle` of `R1 R2'`, for (N, 3, 3) rotations."""
    _check_batch("R1", R1, [3, 3])
    _check_batch("R2", R2, [3, 3])
    return _angle(_run("wxyz.relative_cosine", [R1, R2]), eps, cos_angle, cos_bound)


def se3_exp_map(log_transform: Tensor, eps: float = 1e-4) -> Tensor:
    """(N, 6), the translation part first -> (N, 4, 4), with the translation in the last row."""
    _check_batch("log_transform", log_transform, [6])
    return _run("se3.exp", [log_transform]).mT


def se3_log_map(transform: Tensor, eps: float = 1e-4, cos_bound: float = 1e-4) -> Tensor:
    """The inverse of `se3_exp_map`: (N, 4, 4) -> (N, 6), with the translation part first."""
    _check_batch("transform", transform, [4, 4])
    if (transform[:, :3, 3].abs() > 1e-8).any():
        raise ValueError("a pose's translation belongs in its last row, with zeros above the 1")
    return _run("wxyz.row_pose_log", [transform])
