"""Every op, with operands for it. The benchmarks use this too."""

from functools import partial

import torch

from liefm.formulas.catalog import FORMULAS
from liefm.geometry import BUILT_IN, Group, so3

NAMES = list(FORMULAS)
DIFFERENTIABLE = [name for name in NAMES if FORMULAS[name].differentiable]
GROUPS = [space for space in BUILT_IN.values() if isinstance(space, Group)]


def function(name):
    """The public call. Only the sampler's kernel has none, as it takes the random numbers."""
    family, op = name.split(".")
    direction, _, order = op.partition("_")
    if order in ("xyzw", "wxyz"):
        return partial(getattr(so3, f"{direction}_quaternion"), order=order)
    return so3._ops.igso3 if op == "igso3" else getattr(BUILT_IN[family], op)


def operand(name, kind, batch):
    space, shape = BUILT_IN[name.split(".")[0]], FORMULAS[name].shapes[kind]
    group, wide = space.group, {"dtype": torch.float64}
    # Small enough in SL(2) for any two elements to have a logarithm between them.
    size = 0.35 if group.name == "sl2" else 0.8
    if kind in ("element", "matrix"):
        g = group.exp(size * torch.randn(*batch, group.dim, **wide).clamp(-1.8, 1.8))
        return g + 0.2 * size * torch.randn_like(g).clamp(-1, 1) if kind == "matrix" else g
    if kind == "point" and space is not group:
        return space.from_coordinates(0.6 * torch.randn(*batch, 2, **wide).clamp(-1.8, 1.8))
    if kind == "scalar":
        return torch.rand(batch, **wide) * 0.9 + 0.05
    return torch.randn(*batch, *shape, **wide) * (size if kind in ("tangent", "velocity") else 1.0)


def operands(name, batch=(5,), dtype=torch.float64, device="cpu"):
    """`batch` is one shape, or a list with one for each operand."""
    takes = FORMULAS[name].takes
    batches = batch if isinstance(batch, list) else [batch] * len(takes)
    return [
        operand(name, kind, b).to(device, dtype) for kind, b in zip(takes, batches, strict=False)
    ]


def outputs(result):
    return result if isinstance(result, tuple) else (result,)


def values_and_gradients(name, inputs):
    """The outputs, then the inputs' gradients for cotangents that depend on the shapes alone."""
    differentiable = FORMULAS[name].differentiable
    inputs = [x.detach().requires_grad_(differentiable) for x in inputs]
    results = outputs(function(name)(*inputs))
    if not differentiable:
        return list(results)
    cotangents = [torch.arange(y.numel()).double().cos().view(y.shape).to(y) for y in results]
    return [*(y.detach() for y in results), *torch.autograd.grad(results, inputs, cotangents)]
