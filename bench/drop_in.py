"""The ops that robotics and vision users bring from other libraries, against those libraries.

python bench/drop_in.py [NAME ...] [--sizes 1 4096 ...] [--warm]

Each call is timed alone and with its backward pass, in float32. A peer is RoMa, pypose or jaxlie,
or plain PyTorch where they have no such call, and runs both eagerly and compiled.
"""

import argparse
import math
import warnings
from collections.abc import Callable
from typing import NamedTuple

import pypose
import roma
import torch
from timing import median_seconds

from liefm import se3, sim3, so3, sphere

QUATERNIONS, POSES = so3.quaternions("xyzw"), se3.quaternions("xyzw")
BODY = [-1, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 12, 13, 14, 16, 17, 18, 19, 20, 21]
CPU = torch.device("cpu")


class Case(NamedTuple):
    """`inputs(n)` holds about n elements. `in_jax` takes the jaxlie module first."""

    inputs: Callable
    ours: Callable
    in_torch: Callable
    in_jax: Callable | None = None
    compiles: bool = True


def product(a, b):
    """Inductor fuses this, and calls a library for `@`."""
    if torch.compiler.is_compiling():
        return (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2)
    return a @ b


def forward_kinematics(g):
    joints = list(g.unbind(1))
    for joint, parent in enumerate(BODY[1:], 1):
        joints[joint] = product(joints[parent], joints[joint])
    return torch.stack(joints, 1)


def running_products(g):
    if len(g) < 2:
        return g
    odd = running_products(product(g[::2], g[1::2]))
    return torch.stack([torch.cat([g[:1], product(odd[:-1], g[2::2])]), odd], 1).flatten(0, 1)


def running_products_in_jax(lie, g):
    import jax

    return jax.lax.associative_scan(lambda a, b: (a[..., None] * b[..., None, :, :]).sum(-2), g)


def karcher_mean(g):
    """Three steps from the chordal mean reach float32 accuracy on this data."""
    mean = roma.special_gramschmidt(g.mean(0))
    for _ in range(3):
        step = roma.rotmat_to_rotvec(product(mean.mT, g)).mean(0)
        mean = product(mean, roma.rotvec_to_rotmat(step))
    return mean


def registration(x, y):
    r, t = roma.rigid_points_registration(x, y)
    return roma.Rigid(r, t).to_homogeneous()


def transport(x, y, v):
    return v - (y * v).sum(-1, True) / (1 + (x * y).sum(-1, True)) * (x + y)


def elements(group, *batch, spread=0.7):
    return group.exp(spread * torch.randn(*batch, group.dim))


def clouds(*batch):
    x = torch.randn(*batch, 3)
    return x, se3.act(elements(se3, *batch[:-1], 1), x) + 0.1 * torch.randn_like(x)


def geodesics(n):
    x, y, z = sphere.from_coordinates(0.5 * torch.randn(3, n, 2))
    return x, y, sphere.log(x, z)


def tangents(group):
    return lambda n: [0.7 * torch.randn(n, group.dim)]


def one(group):
    return lambda n: [elements(group, n)]


def two(group):
    return lambda n: elements(group, 2, n).unbind()


def jax_pose(lie, g):
    return lie.SE3(g[..., [6, 3, 4, 5, 0, 1, 2]])


CASES = {
    "so3.from_euler": Case(
        tangents(so3),
        lambda a: so3.from_euler(a, "xyz"),
        lambda a: roma.euler_to_rotmat("xyz", a),
        lambda lie, a: lie.SO3.from_rpy_radians(a[:, 0], a[:, 1], a[:, 2]).as_matrix(),
    ),
    "so3.to_euler": Case(
        one(so3),
        lambda g: so3.to_euler(g, "xyz"),
        lambda g: torch.stack(
            [g[:, 2, 1].atan2(g[:, 2, 2]), -g[:, 2, 0].asin(), g[:, 1, 0].atan2(g[:, 0, 0])], 1
        ),
    ),
    "se3.adjoint": Case(
        one(se3),
        se3.adjoint,
        lambda g: torch.cat(
            [
                torch.cat([r := g[:, :3, :3], torch.linalg.cross(g[:, :3, 3:], r, dim=1)], 2),
                torch.cat([torch.zeros_like(r), r], 2),
            ],
            1,
        ),
    ),
    "so3.right_jacobian": Case(
        tangents(so3),
        lambda v: so3.right_jacobian(v, inverse=True),
        lambda v: pypose.lietensor.operation.so3_Jl_inv(-v),
    ),
    "se3.right_jacobian": Case(
        tangents(se3),
        lambda v: se3.right_jacobian(v, inverse=True),
        lambda v: pypose.lietensor.operation.se3_Jl_inv(-v),
        lambda lie, v: lie.SE3.exp(v).jlog(),
        compiles=False,  # pypose indexes by masks
    ),
    "quaternions.exp": Case(tangents(so3), QUATERNIONS.exp, roma.rotvec_to_unitquat),
    "quaternions.log": Case(one(QUATERNIONS), QUATERNIONS.log, roma.unitquat_to_rotvec),
    "quaternions.compose": Case(two(QUATERNIONS), QUATERNIONS.compose, roma.quat_product),
    "poses.log": Case(
        one(POSES),
        POSES.log,
        lambda g: pypose.SE3(g).Log().tensor(),
        lambda lie, g: jax_pose(lie, g).log(),
        compiles=False,
    ),
    "sim3.exp": Case(
        tangents(sim3), sim3.exp, lambda v: pypose.sim3(v).Exp().matrix(), compiles=False
    ),
    "sphere.parallel_transport": Case(geodesics, sphere.parallel_transport, transport),
    "se3.chain": Case(
        lambda n: [elements(se3, math.ceil(n / 24), 24)],
        lambda g: se3.chain(g, BODY),
        forward_kinematics,
    ),
    "so3.cumulative": Case(
        lambda n: [elements(so3, 2 ** round(math.log2(max(n, 8))))],
        so3.cumulative,
        running_products,
        running_products_in_jax,
        compiles=False,  # each length would compile for a minute
    ),
    "so3.mean": Case(lambda n: [elements(so3, max(n, 8), spread=0.3)], so3.mean, karcher_mean),
    "se3.align": Case(lambda n: clouds(max(n, 8)), se3.align, registration),
    "se3.align, 16 points": Case(lambda n: clouds(math.ceil(n / 16), 16), se3.align, registration),
}


def in_torch(f, inputs, cotangent, dynamic=False):
    inputs = [x.detach().requires_grad_(cotangent is not None) for x in inputs]
    for x in inputs if dynamic else ():
        torch._dynamo.maybe_mark_dynamic(x, 0)
    if cotangent is None:
        return lambda: f(*inputs)
    return lambda: (y := f(*inputs), torch.autograd.grad(y, inputs, cotangent))[0]


def in_jax(f, inputs, cotangent):
    import jax
    import jaxlie

    def run(cotangent, *inputs):
        if cotangent is None:
            return f(jaxlie, *inputs), ()
        y, pull_back = jax.vjp(lambda *x: f(jaxlie, *x), *inputs)
        return y, pull_back(cotangent)

    arrays = [x if x is None else jax.numpy.asarray(x.numpy()) for x in (cotangent, *inputs)]
    jitted = jax.jit(run)
    return lambda: jax.block_until_ready(jitted(*arrays))[0]


def copy(inputs, result, backward):
    read = sum(x.nbytes for x in inputs)
    source = torch.rand((3 * read + 2 * result.nbytes if backward else read + result.nbytes) // 8)
    target = source.clone()
    return lambda: target.copy_(source)


def contenders(case, compiled, size, backward):
    """Each way to do the job, checked to give the same result."""
    inputs = [x.contiguous() for x in case.inputs(size)]
    want = case.ours(*inputs)
    cotangent = torch.randn_like(want) if backward else None
    found = {"liefm": in_torch(case.ours, inputs, cotangent)}
    found["eager"] = in_torch(case.in_torch, inputs, cotangent)
    if case.compiles and size > 1:  # in a small call its guards alone lose
        found["compiled"] = in_torch(compiled, inputs, cotangent, dynamic=True)
    if case.in_jax and size > 1:  # the target for a small call is against PyTorch peers
        found["jax"] = in_jax(case.in_jax, inputs, cotangent)
    for name, f in found.items():
        got = f()
        got = got.detach() if isinstance(got, torch.Tensor) else torch.tensor(got.__array__())
        assert (got - want).abs().flatten()[:50_000].quantile(0.95) < 2e-3, name
    return found | {"copy": copy(inputs, want, backward)}


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", default=list(CASES))
    parser.add_argument("--sizes", nargs="+", type=int, default=[65_536, 1, 4096, 1_048_576])
    parser.add_argument("--warm", action="store_true", help="only fill the compilers' caches")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print(
        "| call | elements | backward | us | peer | times the peer | of a copy |\n"
        + "|---" * 7
        + "|"
    )
    for name in arguments.names:
        torch.compiler.reset()
        case = CASES[name]
        compiled = torch.compile(case.in_torch)
        for size in arguments.sizes:  # inductor tunes for the first size, so that is a large one
            for backward in (False, True):
                torch.manual_seed(0)
                found = contenders(case, compiled, size, backward)
                if arguments.warm:
                    continue
                seconds = {who: median_seconds(f, CPU) for who, f in found.items()}
                ours, floor = seconds.pop("liefm"), seconds.pop("copy")
                peer = min(seconds, key=seconds.get)
                cells = (
                    f"{ours * 1e6:.1f} | {peer} | {seconds[peer] / ours:.1f} | {ours / floor:.1f}"
                )
                print(f"| {name} | {size} | {'yes' * backward} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
