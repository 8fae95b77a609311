"""Prints each library's largest error in so3.exp and so3.log, and in their Jacobians.

The reference is Rodrigues' formula in mpmath, at angles from exactly 0 to exactly pi.
"""

import math
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import peers
import torch
from report import markdown

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import oracle
from oracle import mp

from liefm import so3


def reference(v):
    """exp(v) and its derivatives, by differences in 40 digits."""
    group = oracle.FAMILIES["so3"]

    def exp(x):
        k, angle = group.hat(x), mp.norm(x)
        return mp.eye(3) + mp.sinc(angle) * k + mp.sinc(angle / 2) ** 2 / 2 * k * k

    rows = []
    for x in map(oracle.from_tensor, v):
        steps = (oracle.STEP * mp.eye(3)[:, i] for i in range(3))
        slopes = [(exp(x + h) - exp(x - h)) / (2 * oracle.STEP) for h in steps]
        back = mp.matrix([list(group.vee(exp(x).T * d)) for d in slopes]).T ** -1
        rows.append(
            (
                oracle.to_tensor(exp(x)),
                torch.stack([*map(oracle.to_tensor, slopes)]),
                oracle.to_tensor(back),
            )
        )
    return [torch.stack(x) for x in zip(*rows, strict=True)]


def evaluate(library, f, x):
    """The values, and the Jacobians as (N, outputs, inputs)."""
    if library == "scipy":
        return torch.from_numpy(f(x.numpy())).to(x.dtype).double(), None
    if library == "jaxlie":
        import jax

        jax.config.update("jax_enable_x64", x.dtype == torch.float64)
        y, jacobian = (
            torch.from_numpy(np.array(g(x.numpy()))) for g in (f, jax.vmap(jax.jacrev(f)))
        )
    else:
        y = f(x := x.clone().requires_grad_())
        jacobian = torch.stack(
            [torch.autograd.grad(e.sum(), x, retain_graph=True)[0] for e in y.flatten(1).T], 1
        )
    return y.detach().double(), jacobian.double().reshape(len(x), y[0].numel(), -1)


def main(count):
    torch.manual_seed(0)
    ends = torch.cat([torch.zeros(1), torch.logspace(-9, 0, count // 4)]).double()
    angles = torch.cat([ends, math.pi - ends, math.pi * torch.rand(count // 2)])
    directions = torch.nn.functional.normalize(torch.randn(len(angles), 3, dtype=torch.float64))
    tables = {"liefm": {"so3.exp": so3.exp, "so3.log": so3.log}}
    tables |= {
        name: peers.table(name) for name in ("roma", "kornia", "pypose", "jaxlie", "scipy", "torch")
    }
    rows = []
    for dtype in (torch.float32, torch.float64):
        v = (directions * angles[:, None]).to(dtype)
        g, slopes, back = reference(v)
        along = (g[:, None] @ so3.hat(torch.eye(3).double())).flatten(2).mT
        other = v.double() * (1 - 2 * math.pi / v.double().norm(dim=1, keepdim=True).clamp(min=1))
        for library, table in ((name, table) for name, table in tables.items() if table):
            y, jacobian = evaluate(library, table["so3.exp"], v)
            errors = {
                "exp": y - g,
                "exp Jacobian": None if jacobian is None else jacobian - slopes.flatten(2).mT,
            }
            if "so3.log" in table:
                y, jacobian = evaluate(library, table["so3.log"], g.to(dtype))
                # Within rounding of pi, the opposite logarithm is as right.
                flipped = (angles > math.pi - 4 * torch.finfo(dtype).eps) & ((y * v).sum(1) < 0)
                errors["log"] = y - torch.where(flipped[:, None], other, v)
                errors["log Jacobian"] = (
                    None if jacobian is None else (jacobian @ along - back)[~flipped]
                )
            cells = {name: f"{e.abs().max():.1e}" for name, e in errors.items() if e is not None}
            rows.append({"library": library, "dtype": str(dtype)[6:]} | cells)
    print(markdown(pd.DataFrame(rows)))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 4000)
