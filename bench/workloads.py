"""What users compute with rotations, from their tensors to their result, in liefm and its peers."""

from collections.abc import Callable
from dataclasses import dataclass

import by_entry
import torch
import workload_peers as peers
from torch.func import jacfwd, jacrev
from workload_peers import PARENTS

import liefm
from liefm import at, se3, so3


@dataclass(frozen=True)
class Workload:
    """`inputs(n)` makes the tensors for n elements, and a backward pass goes to the first `trained`.

    A contender's name says how it is run: "liefm..." and "eager..." as they are, "compiled..." under
    `torch.compile`, and "jax" under `jax.jit`, on `for_jax` of the inputs.
    """

    inputs: Callable
    sizes: tuple[int, ...]
    contenders: dict[str, Callable]
    trained: int = 0
    dtype: torch.dtype = torch.float32
    for_jax: Callable | None = None
    adam: bool = False


@liefm.fuse(se3, se3, se3)
def residual(Z, Ti, Tj):
    return se3.difference(Z, se3.compose(se3.inverse(Ti), Tj))


def graph(n):
    """A chain of poses and as many loops, as in sphere2500."""
    poses = n // 2 + 2
    T = se3.exp(torch.randn(poses, 6) * torch.tensor([10.0, 10, 10, 1, 1, 1]))
    i = torch.arange(n) // 2
    j = (i + 1 + 49 * (torch.arange(n) % 2)) % poses
    return T, se3.retract(se3.compose(se3.inverse(T[i]), T[j]), 0.3 * torch.randn(n, 6)), i, j


def graph_with_steps(n):
    T, *rest = graph(n)
    return 0.1 * torch.randn(len(T), 6), T, *rest


def graph_residuals(T, Z, i, j):
    return residual(Z, at(T, i), at(T, j))


def graph_jacobians(T, Z, i, j):
    r, both = residual.jacobians(Z, at(T, i), at(T, j), argnums=(1, 2))
    return r, *both


def graph_loss(step, T, Z, i, j):
    return graph_residuals(se3.retract(T, step), Z, i, j).square().sum()


@liefm.fuse((24, 3), (24, 3))
def body(angles, bones):
    rotations, joints = [so3.exp(angles[0])], [bones[0]]
    for angle, bone, parent in zip(angles[1:], bones[1:], PARENTS[1:], strict=True):
        rotations.append(so3.retract(rotations[parent], angle))
        joints.append(joints[parent] + so3.act(rotations[parent], bone))
    return torch.stack(rotations), torch.stack(joints)


def body_by_chain(angles, bones):
    return se3.to_parts(se3.chain(se3.from_parts(so3.exp(angles), bones), PARENTS))


@liefm.fuse((4,), (3,))
def splat_covariances(q, log_scale):
    m = so3.from_quaternion(q, order="wxyz") * log_scale.exp()
    return m @ m.T


def keyframes(n):
    """Ten times between each key and the next."""
    keys = so3.exp(0.6 * torch.randn(n // 10 + 4, 3))
    return keys, torch.arange(n) // 10, torch.rand(n)


@liefm.fuse(so3, (3,), ())
def slerp_segment(r, step, u):
    return so3.retract(r, step, u)


def slerp(keys, k, u):
    return slerp_segment(at(keys, k), at(so3.difference(keys[:-1], keys[1:]), k), u)


@liefm.fuse(so3, (3, 3), ())
def spline_segment(r, steps, u):
    for step, weight in zip(steps, by_entry.spline_weights(u), strict=True):
        r = so3.retract(r, step, weight)
    return r


def spline(keys, k, u):
    steps = so3.difference(keys[:-1], keys[1:]).unfold(0, 3, 1).mT
    return spline_segment(at(keys, k), at(steps.contiguous(), k), u)


def observations(n):
    """Cameras as in Bundle Adjustment in the Large: turn, shift, focal length and distortion."""
    spread = torch.tensor([0.3] * 6 + [0.1, 0.01, 0.001])
    cameras = torch.randn(n // 500 + 1, 9) * spread + torch.tensor([0.0, 0, 0, 0, 0, -9, 1, 0, 0])
    points = torch.randn(n // 4 + 1, 3)
    return (
        cameras,
        points,
        torch.randn(n, 2),
        torch.randint(len(cameras), (n,)),
        torch.arange(n) // 4,
    )


@liefm.fuse((9,), (3,), (2,))
def reprojection(camera, point, seen):
    moved = so3.act(so3.exp(camera[:3]), point) + camera[3:6]
    p = -moved[:2] / moved[2]
    n = p.square().sum()
    return camera[6] * (1 + n * (camera[7] + n * camera[8])) * p - seen


def reprojection_jacobians(cameras, points, seen, i, j):
    r, both = reprojection.jacobians(at(cameras, i), at(points, j), seen, argnums=(0, 1))
    return r, *both


def frames(n):
    return so3.uniform(n), torch.randn(n, 3), so3.uniform(n), torch.randn(n, 3), torch.rand(n)


def frames_and_guesses(n):
    R0, x0, R1, x1, t = frames(n)
    guess = so3.retract(R1, 0.1 * torch.randn(n, 3))
    return guess, x0, so3.interpolate(R0, R1, 0.2 + 0.8 * t)[0], R1, x1, t


@liefm.fuse(so3, (3,), so3, (3,), ())
def corrupt_frames(R0, x0, R1, x1, t):
    return so3.interpolate(R0, R1, t)[0], (1 - t) * x0 + t * x1


@liefm.fuse(so3, (3,), so3, so3, (3,), ())
def frame_error(R_guess, x_guess, Rt, R1, x1, t):
    miss = torch.cat([so3.difference(Rt, R1) - so3.difference(Rt, R_guess), 0.1 * (x1 - x_guess)])
    return miss.square().sum() / (1 - t.clamp(max=0.9)) ** 2


def _usual(ours, name):
    """liefm's way, and the peers' functions of this name."""
    found = {"eager": getattr(peers, name, None), "compiled": getattr(by_entry, name)}
    found |= {"jax": getattr(peers, f"jax_{name}", None)}
    found["eager"] = found["eager"] or found["compiled"]
    return {"liefm": ours} | {key: f for key, f in found.items() if f}


def _by_transform(transform, compiled):
    peer = peers.by_transform(transform, peers.residual, peers.first_order_retract)
    ours = peers.by_transform(transform, residual, se3.retract)
    return {"liefm": ours, "eager": peer} | ({"compiled": peer} if compiled else {})


_GRAPH = {"dtype": torch.float64, "for_jax": peers.as_quaternions}
WORKLOADS = {
    "pose graph: residuals": Workload(
        graph, (1, 4949), _usual(graph_residuals, "graph_residuals"), 1, **_GRAPH
    ),
    "pose graph: Jacobians": Workload(
        graph, (1, 4949), _usual(graph_jacobians, "graph_jacobians"), **_GRAPH
    ),
    "pose graph: vmap(jacrev)": Workload(graph, (4949,), _by_transform(jacrev, True), **_GRAPH),
    "pose graph: vmap(jacfwd)": Workload(graph, (4949,), _by_transform(jacfwd, False), **_GRAPH),
    "pose graph: Adam step": Workload(
        graph_with_steps, (4949,), _usual(graph_loss, "graph_loss"), dtype=torch.float64, adam=True
    ),
    "24-joint body": Workload(
        lambda n: (0.5 * torch.randn(n, 24, 3), 0.2 * torch.randn(24, 3)),
        (1, 4096),
        {"liefm": body, "liefm-chain": body_by_chain}
        | {"eager": peers.body, "compiled": peers.body_for_compiling},
        1,
    ),
    "splat covariances": Workload(
        lambda n: (torch.randn(n, 4), 0.3 * torch.randn(n, 3)),
        (1, 4096, 1_000_000),
        _usual(splat_covariances, "splat_covariances"),
        2,
    ),
    "cumulative product": Workload(
        lambda n: (so3.exp(0.1 * torch.randn(n, 3)),),
        (100_000,),
        {"liefm": so3.cumulative, "eager": peers.cumulative, "jax": peers.jax_cumulative},
        1,
    ),
    "slerp": Workload(keyframes, (1, 4096, 200_000), _usual(slerp, "slerp"), 1),
    "cubic B-spline": Workload(keyframes, (1, 200_000), _usual(spline, "spline"), 1),
    "reprojection with Jacobians": Workload(
        observations, (1, 200_000), _usual(reprojection_jacobians, "reprojection_jacobians")
    ),
    "FrameFlow: corruption": Workload(frames, (1, 4096), _usual(corrupt_frames, "corrupt_frames")),
    "FrameFlow: loss": Workload(
        frames_and_guesses,
        (1, 4096),
        _usual(lambda *x: frame_error(*x).mean(), "frame_loss"),
        2,
    ),
}
