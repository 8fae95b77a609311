"""Whole workloads in RoMa and whole-tensor PyTorch, and in JAX. by_entry.py has the compiled ones."""

import by_entry
import by_hand
import torch
from torch.func import vmap

# The kinematic tree of the SMPL body model.
PARENTS = [-1, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 12, 13, 14, 16, 17, 18, 19, 20, 21]
SE3 = by_hand.FAMILIES["se3"]


def _roma():
    import roma

    return roma


def at(x, rows):
    """`x[rows]`, by the call that is quickest in eager PyTorch."""
    return x.index_select(0, rows)


def residual(Z, Ti, Tj):
    error = SE3.inverse(Ti @ Z) @ Tj
    twice = error[..., :3, :3] - error[..., :3, :3].mT
    twice = torch.stack([twice[..., 2, 1], twice[..., 0, 2], twice[..., 1, 0]], -1)
    sine = by_hand.length(twice)[..., None]
    cosine = error.diagonal(dim1=-2, dim2=-1).sum(-1, keepdim=True) - 2
    angle, t = sine.atan2(cosine), error[..., :3, 3]
    w, safe = twice * (angle / sine), angle.clamp(min=0.03)
    c = torch.where(angle < 0.03, 1 / 12, (1 / safe - (2 + cosine) / sine / 2) / safe)
    across = torch.linalg.cross(w, t)
    return torch.cat([t - across / 2 + c * torch.linalg.cross(w, across), w], -1)


def graph_residuals(T, Z, i, j):
    return residual(Z, at(T, i), at(T, j))


def graph_loss(step, T, Z, i, j):
    (u, w), turn = step.split(3, -1), _roma().rotvec_to_rotmat(step[:, 3:])
    angle, across = by_hand.length(w)[:, None].clamp(min=1e-3), torch.linalg.cross(w, u)
    b, c = (1 - angle.cos()) / angle**2, (angle - angle.sin()) / angle**3
    moved = T @ SE3._join(turn, u + b * across + c * torch.linalg.cross(w, across))
    return graph_residuals(moved, Z, i, j).square().sum()


def by_transform(transform, residual, retract):
    """The graph's residuals and Jacobians by `vmap` of `jacrev` or `jacfwd`."""

    def moved(di, dj, Z, Ti, Tj):
        return (r := residual(Z, retract(Ti, di), retract(Tj, dj))), r

    def jacobians(T, Z, i, j):
        zero = Z.new_zeros(len(Z), 6)
        both, r = vmap(transform(moved, (0, 1), has_aux=True))(zero, zero, Z, at(T, i), at(T, j))
        return r, *both

    return jacobians


def first_order_retract(T, v):
    """All that a Jacobian at 0 needs."""
    return T + T @ SE3.hat(v)


def body(angles, bones, exp=None, times=torch.matmul):
    turns = (exp or _roma().rotvec_to_rotmat)(angles).unbind(1)
    rotations, joints = [turns[0]], [bones[0].expand(len(angles), 3)]
    for turn, bone, parent in zip(turns[1:], bones[1:], PARENTS[1:], strict=True):
        rotations.append(times(rotations[parent], turn))
        joints.append(joints[parent] + by_hand.applied(rotations[parent], bone))
    return torch.stack(rotations, 1), torch.stack(joints, 1)


def body_for_compiling(angles, bones):
    def exp(w):
        return by_hand.matrix(*by_entry.exp(by_entry.entries(w)))

    return body(angles, bones, exp, by_hand.times)


def splat_covariances(q, log_scale):
    roma = _roma()
    m = roma.unitquat_to_rotmat(roma.quat_normalize(q.roll(-1, -1))) * log_scale.exp()[:, None]
    return m @ m.mT


def cumulative(g):
    """Pairs neighbours, scans the pairs, and fills in between: two products an element."""
    if len(g) == 1:
        return g
    odd = cumulative(g[:-1:2] @ g[1::2])
    even = torch.cat([g[:1], odd[: (len(g) - 1) // 2] @ g[2::2]])
    return torch.cat([torch.stack([even[: len(odd)], odd], 1).flatten(0, 1), even[len(odd) :]])


def _difference(r0, r1):
    return _roma().rotmat_to_rotvec(r0.mT @ r1)


def slerp(keys, k, u):
    return at(keys, k) @ _roma().rotvec_to_rotmat(
        u[:, None] * at(_difference(keys[:-1], keys[1:]), k)
    )


def spline(keys, k, u):
    steps, r = _difference(keys[:-1], keys[1:]), at(keys, k)
    for n, weight in enumerate(by_entry.spline_weights(u)):
        r = r @ _roma().rotvec_to_rotmat(weight[:, None] * at(steps, k + n))
    return r


def corrupt_frames(R0, x0, R1, x1, t):
    turn = _roma().rotvec_to_rotmat(t[:, None] * _difference(R0, R1))
    return R0 @ turn, torch.lerp(x0, x1, t[:, None])


def frame_loss(R_guess, x_guess, Rt, R1, x1, t):
    miss = torch.cat([_difference(Rt, R1) - _difference(Rt, R_guess), 0.1 * (x1 - x_guess)], -1)
    return (miss.square().sum(-1) / (1 - t.clamp(max=0.9)).square()).mean()


def as_quaternions(T, Z, i, j):
    """The poses as jaxlie keeps them, which it is given beforehand."""
    from liefm import so3

    def seven(g):
        return torch.cat([so3.to_quaternion(g[:, :3, :3], order="wxyz"), g[:, :3, 3]], 1)

    return seven(T), seven(Z), i, j


def jax_graph_residuals(T, Z, i, j):
    from jaxlie import SE3

    return (SE3(Z).inverse() @ SE3(T[i]).inverse() @ SE3(T[j])).log()


def jax_graph_jacobians(T, Z, i, j):
    from jaxlie import SE3

    relative = SE3(T[i]).inverse() @ SE3(T[j])
    error = SE3(Z).inverse() @ relative
    by_j = error.jlog()
    return error.log(), -by_j @ relative.inverse().adjoint(), by_j


def jax_cumulative(g):
    import jax

    return jax.lax.associative_scan(lambda a, b: (a[..., None] * b[..., None, :, :]).sum(-2), g)


def jax_reprojection_jacobians(cameras, points, seen, i, j):
    import jax
    from jaxlie import SO3

    def error(camera, point, seen):
        moved = SO3.exp(camera[:3]) @ point + camera[3:6]
        p = -moved[:2] / moved[2]
        n = (p * p).sum()
        return (r := camera[6] * (1 + n * (camera[7] + n * camera[8])) * p - seen), r

    both, r = jax.vmap(jax.jacrev(error, (0, 1), has_aux=True))(cameras[i], points[j], seen)
    return r, *both
