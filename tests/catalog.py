"""Every op, with operands for it. The benchmarks use this too."""

from functools import partial

import torch

from liefm.formulas.catalog import FORMULAS
from liefm.formulas.euler import SEQUENCES
from liefm.geometry import BUILT_IN, Group, se3, sim3, so3

# The ops whose kernels an install compiles, and those that are compiled on their first call.
NAMES = [name for name in FORMULAS if FORMULAS[name].prebuilt]
ON_DEMAND = [
    name
    for name, formula in FORMULAS.items()
    if not formula.prebuilt and not formula.call.endswith(("contains", "mean", "align"))
]
DIFFERENTIABLE = [name for name in NAMES if FORMULAS[name].differentiable]
GROUPS = [space for space in BUILT_IN.values() if isinstance(space, Group)]
IN_QUATERNIONS = [group.quaternions(order) for group in (so3, se3) for order in ("xyzw", "wxyz")]
SPACES = BUILT_IN | {group.name: group for group in (*IN_QUATERNIONS, sim3)}


def function(name):
    """The public call, or the kernel itself if that call gives it other operands."""
    family, op = name.split(".")
    direction, _, order = op.partition("_")
    if order in ("xyzw", "wxyz"):
        return partial(getattr(so3, f"{direction}_quaternion"), order=order)
    public = FORMULAS[name].call == name and op != "igso3"
    return getattr(SPACES[family] if public else SPACES[family]._ops, op)


def operand(name, kind, batch):
    space, shape = SPACES[name.split(".")[0]], FORMULAS[name].shapes[kind]
    group, wide = space.group, {"dtype": torch.float64}
    # Small enough in SL(2) for any two elements to have a logarithm between them.
    size = {"sl2": 0.35, "sim3": 0.5}.get(group.name, 0.8)
    if kind in ("element", "product", "matrix", "rotation", "pose"):
        g = group.exp(size * torch.randn(*batch, group.dim, **wide).clamp(-1.8, 1.8))
        if kind in ("rotation", "pose"):
            return group.to_parts(g)[0] if kind == "rotation" else group.to_matrix(g)
        return g + 0.2 * size * torch.randn_like(g).clamp(-1, 1) if kind == "matrix" else g
    if kind == "point" and space is not group:
        return space.from_coordinates(0.6 * torch.randn(*batch, 2, **wide).clamp(-1.8, 1.8))
    if kind == "scalar":
        return torch.rand(batch, **wide) * 0.9 + 0.05
    if kind == "sequence":
        return torch.randint(len(SEQUENCES), batch, **wide)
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
