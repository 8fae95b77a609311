"""Times PyTorch's usual routes to derivatives, against RoMa eager and compiled, on one thread.

python bench/transforms.py [ELEMENTS]

A route that a library or the compiler cannot take is marked as failing.
"""

import sys
import timeit
import warnings

import roma
import torch
from torch.autograd import forward_ad
from torch.func import grad, jacfwd, jacrev, jvp, vmap

from liefm import so3


def routes(f, x, shape):
    """`shape` is that of one result. Directions are the same for every library."""
    generator = torch.Generator().manual_seed(0)
    tangent = torch.randn(x.shape, generator=generator)
    weights = torch.randn(len(x), *shape, generator=generator)
    basis = torch.eye(shape.numel()).view(-1, 1, *shape).expand(-1, *weights.shape)

    def forward_mode(x):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(f(forward_ad.make_dual(x, tangent))).tangent

    def batched_gradients(x):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(f(x), x, basis, is_grads_batched=True)[0]

    return {
        "jvp": lambda x: jvp(f, (x,), (tangent,))[1],
        "forward mode": forward_mode,
        "func.grad": grad(lambda x: (f(x) * weights).sum()),
        "vmap(jacrev)": vmap(jacrev(f)),
        "vmap(jacfwd)": vmap(jacfwd(f)),
        "is_grads_batched": batched_gradients,
    }


def nanoseconds(route, x, want, compiled):
    torch.compiler.reset()
    route = torch.compile(route) if compiled else route
    try:
        got = route(x)
    except RuntimeError:
        return float("inf")
    # Derivatives of log are specified only along the group, so only those of exp are compared.
    if x.dim() == 2:
        torch.testing.assert_close(got, want, atol=1e-3, rtol=1e-3)
    return min(timeit.repeat(lambda: route(x), number=1, repeat=7)) / len(x) * 1e9


def main(count):
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    v = 0.7 * torch.randn(count, 3)
    print("| op | route | liefm, ns | compiled | RoMa | compiled | ratio of the best |")
    print("|---" * 7 + "|")
    for name, ours, theirs, x in (
        ("so3.exp", so3.exp, roma.rotvec_to_rotmat, v),
        ("so3.log", so3.log, roma.rotmat_to_rotvec, so3.exp(v)),
    ):
        shape = ours(x[0]).shape
        rivals = routes(theirs, x, shape)
        for title, route in routes(ours, x, shape).items():
            want = route(x)
            own = [nanoseconds(route, x, want, compiled) for compiled in (False, True)]
            other = [nanoseconds(rivals[title], x, want, compiled) for compiled in (False, True)]
            cells = [f"{t:.1f}".replace("inf", "fails") for t in (*own, *other)]
            ratio = f"{min(other) / min(own):.1f}".replace("inf", "")
            print(f"| `{name}` | {title} | {' | '.join(cells)} | {ratio} |", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 65_536)
