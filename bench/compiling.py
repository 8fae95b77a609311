"""Times the first calls of fused functions: with an empty cache, and in a later process.

python bench/compiling.py
"""

import os
import subprocess
import sys
import tempfile
import time

import torch

from liefm import fuse, se3, so3


@fuse(se3, se3, se3)
def residual(Z, Ti, Tj):
    return se3.difference(Z, se3.compose(se3.inverse(Ti), Tj))


@fuse((52, 3), (52, 3))
def body(angles, bones):
    frames = [se3.from_parts(so3.exp(angles[0]), bones[0])]
    for k in range(1, 52):
        frames.append(
            se3.compose(frames[(k - 1) // 2], se3.from_parts(so3.exp(angles[k]), bones[k]))
        )
    return torch.stack(frames)


def first_calls():
    poses = se3.exp(torch.randn(3, 100, 6)).requires_grad_()
    joints = torch.randn(2, 100, 52, 3, requires_grad=True)
    for name, call in {
        "pose residual": lambda: residual(*poses),
        "its backward pass": lambda: residual(*poses).sum().backward(),
        "its Jacobians": lambda: residual.jacobians(*poses, argnums=(1, 2)),
        "52-joint body": lambda: body(*joints),
        "its own backward pass": lambda: body(*joints).sum().backward(),
    }.items():
        start = time.perf_counter()
        call()
        print(f"  {name}: {time.perf_counter() - start:.2f} s")


if __name__ == "__main__" and sys.argv[1:]:
    first_calls()
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        for title in ("empty cache", "later process"):
            print(title, flush=True)
            environment = os.environ | {"LIEFM_CACHE": cache}
            subprocess.run([sys.executable, __file__, "child"], env=environment, check=True)
