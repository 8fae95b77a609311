"""Times the ops of the spaces of any dimension against geoopt's, in float32 on one thread.

    python bench/spaces_ops.py [SPACE ...]

It prints a row for each space. A cell is geoopt's time over liefm's: forward / with backward.
"""

import argparse
import time

import geoopt
import torch

from liefm import SPD, Hyperbolic, Sphere, Stiefel

OPS = ("exp", "log", "distance", "parallel_transport", "normalize")
# geoopt transports on a sphere by projection, and has no Stiefel logarithm. Its Stiefel exponential
# is that of the Euclidean metric, which costs as much as the canonical one. Its SPD `projx` always
# takes an eigendecomposition, which `normalize` needs only for a matrix that is not definite.
PEERS = {
    Sphere: (geoopt.Sphere, ("expmap", "logmap", "dist", None, "projx")),
    Hyperbolic: (geoopt.Lorentz, ("expmap", "logmap", "dist", "transp", "projx")),
    Stiefel: (geoopt.EuclideanStiefel, ("expmap", None, None, None, "projx")),
    SPD: (geoopt.SymmetricPositiveDefinite, ("expmap", "logmap", "dist", "transp", "projx")),
}
BATCHES = {
    **dict.fromkeys((Sphere(3), Sphere(15), Hyperbolic(8)), 16384),
    **dict.fromkeys((Stiefel(8, 3), SPD(3)), 2048),
    **dict.fromkeys((Sphere(1023), Hyperbolic(1023), SPD(8)), 1024),
    **dict.fromkeys((Stiefel(128, 16), SPD(64)), 64),
}


def seconds(call, operands, backward):
    """The least of several runs, in process time."""
    operands = [x.clone().requires_grad_(backward) for x in operands]
    cotangent = torch.randn_like(call(*operands))

    def run():
        start, result = time.process_time(), call(*operands)
        if backward:
            torch.autograd.grad(result, operands, cotangent)
        return time.process_time() - start

    run()
    return min(run() for _ in range(max(3, min(50, int(0.05 / run())))))


def row(space):
    x, y, z = space.from_coordinates(torch.randn(3, BATCHES[space], space.dim) / space.dim**0.5)
    v = 0.3 * (z - x) if isinstance(space, Stiefel) else space.log(x, z)
    operands = [(x, v), (x, y), (x, y), (x, y, v), (x + 0.01 * v,)]
    (make, names), cells = PEERS[type(space)], []
    for op, name, given in zip(OPS, names, operands, strict=True):
        if name is None:
            cells.append("")
            continue
        ratios = (
            seconds(getattr(make(), name), given, backward)
            / seconds(getattr(space, op), given, backward)
            for backward in (False, True)
        )
        cells.append(" / ".join(f"{r:.1f}" if r < 10 else f"{r:.0f}" for r in ratios))
    return f"| `{space}` | {BATCHES[space]:,} | {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spaces", nargs="*", metavar="SPACE", help="as in 'SPD(3)'")
    options = parser.parse_args()
    torch.set_num_threads(1)
    print(f"| space | batch | {' | '.join(f'`{op}`' for op in OPS)} |\n{'|---' * (2 + len(OPS))}|")
    for space in BATCHES:
        if space.name in options.spaces or not options.spaces:
            print(row(space), flush=True)
