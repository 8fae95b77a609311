"""Values and Jacobians against mpmath, on every back end."""

import math
from functools import cache

import catalog
import mpmath as mp
import oracle
import precise
import pytest
import torch
from catalog import GROUPS, NAMES
from torch.testing import assert_close

from liefm import se3, sim3, so3
from liefm.flows.paths.wrapping import winding
from liefm.formulas.catalog import FORMULAS
from liefm.kernels import backend

VALUES = {torch.float32: 7e-7, torch.float64: 2e-15}
JACOBIANS = {torch.float32: 1.5e-6, torch.float64: 5e-15}
ANGLES = [0, 1e-30, 1e-12, 1e-8, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 0.3, 0.7, 1, 1.41, 1.42, math.pi / 2]
ANGLES += [2, 2.1, 2.5, 3, *(math.pi - d for d in (1e-1, 1e-2, 1e-3, 1e-5, 1e-9, 0))]


def tangents(group):
    generator = torch.Generator().manual_seed(1)
    if group.name == "sl2":
        rows = [[0, 0, 0], [0, 1, 0], [0, 0, -3], [1, 1, -1], [2, 4, -1], [10, 0, 0], [-6, 1, 2]]
        for s in (1e-8, 1e-4, 1e-2, 0.3, 0.9, 1.0, 1.1, 1.4, 1.5, 2, 2.5):
            rows += [[0, s, -s], [0.3 * s, -1.5 * s, 0.7 * s], [s, 0, 0], [0.6 * s, s, 0.64 * s]]
            rows += [[0, 1, s * s / 4], [0, 1, -s * s / 4]]
        return torch.tensor(rows, dtype=torch.float64)
    angular = torch.tensor(group.angular)
    angles = torch.tensor(ANGLES * (3 if group.name == "so3" else 1), dtype=torch.float64)
    v = torch.randn(len(angles), group.dim, generator=generator, dtype=torch.float64)
    v[:, angular] = torch.nn.functional.normalize(v[:, angular]) * angles[:, None]
    v[:, ~angular] = torch.nn.functional.normalize(v[:, ~angular])
    return v


@pytest.mark.parametrize(
    ("name", "v"), [("sim3", [30, -2, 1, 2, 2, -1, 3]), ("sl2", [2, 4, -1]), ("so2", [1e-30])]
)
def test_the_oracles_matrix_functions_are_mpmaths(name, v):
    x = oracle.FAMILIES[name].hat(v)
    g = mp.expm(x)
    assert mp.norm(precise.expm(x) - g) < 1e-36 * mp.norm(g)
    assert mp.norm(precise.logm(g) - x) < 1e-25 * mp.norm(x)


def test_the_oracles_exponential_of_a_huge_angle():
    g = precise.expm(oracle.FAMILIES["so2"].hat([1e16]))
    assert abs(g[1, 0] - mp.sin(1e16)) < 1e-36


@cache
def truth(group, dtype):
    """v, exp(v), d exp / dv as (N, dim, n, n), and d log(g exp(e)) / de as (N, dim, dim)."""
    v, exact = tangents(group).to(dtype), oracle.FAMILIES[group.name]
    rows = []
    for x in map(oracle.from_tensor, v):
        derivatives = exact.exp_derivatives(x)
        back = oracle.to_tensor(exact.body_jacobian(x, derivatives) ** -1).view(group.dim, -1)
        rows.append(
            (
                oracle.to_tensor(exact.exp(x)),
                torch.stack([*map(oracle.to_tensor, derivatives)]),
                back,
            )
        )
    return v, *map(torch.stack, zip(*rows, strict=True))


def jacobian(f, x):
    """(N, outputs, inputs), from one backward pass."""
    count = f(x[:1]).numel()
    copies = x.unsqueeze(1).repeat_interleave(count, 1).requires_grad_()
    f(copies).flatten(2).diagonal(dim1=1, dim2=2).sum().backward()
    return copies.grad.flatten(2).cpu().double()


def errors(got, want, relative):
    error = (got.cpu().double() - want).abs().reshape(len(want), -1).amax(1)
    return error / want.abs().reshape(len(want), -1).amax(1).clamp(min=1) if relative else error


def slack(group):
    return 3 if group.name == "sl2" else 1


@pytest.mark.parametrize("group", GROUPS, ids=str)
def test_exp_and_its_jacobian(group, dtype, device):
    v, g, derivatives, _ = truth(group, dtype)
    relative = group.name == "sl2"
    assert errors(group.exp(v.to(device)), g, relative).max() <= VALUES[dtype] * slack(group)
    got = jacobian(group.exp, v.to(device))
    assert errors(got, derivatives.flatten(2).mT, relative).max() <= JACOBIANS[dtype] * slack(group)


@pytest.mark.parametrize("group", GROUPS, ids=str)
def test_log_and_its_jacobian_along_the_group(group, dtype, device):
    v, g, _, back = truth(group, dtype)
    v, relative, rounded = v.double(), group.name == "sl2", g.to(device, dtype)
    got = group.log(rounded).cpu().double()
    # Within rounding of a half turn, either of the two logarithms is right.
    angle = v[:, torch.tensor(group.angular)].norm(dim=1)
    flipped = (angle > math.pi - 4 * torch.finfo(dtype).eps) & (errors(got, v, False) > 1)
    other = v - winding(group, v)
    assert errors(got, v.where(~flipped[:, None], other), relative).max() <= VALUES[dtype] * slack(
        group
    )

    basis = torch.stack([oracle.to_tensor(e) for e in oracle.BASES[group.name]])
    along = jacobian(group.log, rounded) @ (g[:, None] @ basis).flatten(2).mT
    # A large hyperbolic element has lost its small eigenvalue, and the derivative with it.
    kept = ~flipped & (g.abs().amax((1, 2)) < 20)
    assert errors(along, back, relative)[kept].max() <= JACOBIANS[dtype] * slack(group)


@cache
def exact_outputs(name, dtype):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(2)
        inputs = catalog.operands(name, (6,), dtype)
    return inputs, oracle.evaluate(name, inputs)


def check_definition(name, dtype, device):
    inputs, want = exact_outputs(name, dtype)
    got = catalog.outputs(catalog.function(name)(*(x.to(device) for x in inputs)))
    for a, b, shape in zip(got, want, FORMULAS[name].outputs, strict=True):
        assert a.dtype == dtype
        a, b = a.cpu().double(), b.view(a.shape)
        if shape in ((4,), (7,)):  # q and -q are one rotation
            a[:, -4:] *= (a * b)[:, -4:].sum(1, keepdim=True).sign()
        loose = name.startswith(("sl2", "half", "sim3"))
        assert errors(a, b, True).max() <= VALUES[dtype] * (3 if loose else 1)


@pytest.mark.parametrize("name", catalog.DIFFERENTIABLE)
def test_every_op_matches_its_definition(name, dtype, device):
    check_definition(name, dtype, device)


@pytest.mark.parametrize("name", catalog.DIFFERENTIABLE)
def test_every_gradient_matches_autograd_in_float64(name, dtype, device):
    from liefm.codegen.program import PASSES
    from liefm.kernels import plain

    inputs = exact_outputs(name, dtype)[0]
    wide = [x.double().requires_grad_() for x in (x.clone() for x in inputs)]
    results = plain.evaluate(PASSES[name.replace(".", "_")], wide)
    cotangents = [torch.arange(y.numel()).double().cos().view(y.shape) for y in results]
    total = sum((y * c).sum() for y, c in zip(results, cotangents, strict=True)) + 0 * wide[0].sum()
    want = torch.autograd.grad(total, wide, materialize_grads=True)
    got = catalog.values_and_gradients(name, [x.to(device) for x in inputs])[len(results) :]
    # Each entry adds up to 16 Jacobian entries.
    for a, b in zip(got, want, strict=True):
        assert errors(a, b, True).max() <= 3 * JACOBIANS[dtype]


@pytest.mark.parametrize("name", [name for name in NAMES if name.endswith("contains")])
def test_contains(name, dtype, device):
    x = catalog.operands(name, (4,), dtype, device)[0]
    x[1] = -x[1] if name.startswith("half") else 1.01 * x[1]
    x[2].view(-1)[0] = math.nan
    assert catalog.function(name)(x).tolist() == [True, False, False, True]


@pytest.mark.parametrize("name", catalog.ON_DEMAND)
def test_ops_that_are_compiled_on_demand(name, dtype):
    """On the PyTorch path, which runs the same programs and needs no compiler."""
    with backend.use("torch"):
        check_definition(name, dtype, "cpu")
        inputs = catalog.operands(name, [(2,), (1,), ()])
        if dtype == torch.float64:
            tracked = [x.requires_grad_() for x in inputs]
            assert torch.autograd.gradcheck(catalog.function(name), tracked, fast_mode=True)


@pytest.mark.parametrize("name", ["sim3.log", "se3_xyzw.difference", "so3.parallel_transport"])
def test_kernels_that_are_compiled_on_demand(name, gpu):
    inputs = catalog.operands(name, (20,), torch.float32)
    with backend.use("torch"):
        want = catalog.values_and_gradients(name, inputs)
    with backend.use(backend.instruction_sets()[0]):
        assert_close(catalog.values_and_gradients(name, inputs), want)
    got = catalog.values_and_gradients(name, [x.to(gpu) for x in inputs])
    assert_close(got, want, check_device=False)


@cache
def exact_jacobians(group, dtype):
    if group is sim3:
        turns = tangents(se3)[[0, 3, 6, 9, 11, 12, 13, 18, 22]]
        scales = torch.tensor([0, 1e-7, -1e-3, 0.5, -1.41, 1.42, 3]).double()
        v = torch.cat([turns.repeat(2, 1), scales.repeat(3)[:18, None]], 1).to(dtype)
        exact = oracle.FAMILIES["sim3"]
        rows = [(exact.exp(x), exact.body_jacobian(x) ** -1) for x in map(oracle.from_tensor, v)]
        return v, *(
            torch.stack([*map(oracle.to_tensor, column)]) for column in zip(*rows, strict=True)
        )
    v, g, _, back = truth(group, dtype)
    return v, g, back


@pytest.mark.parametrize(
    ("group", "path"),
    [*((group, "torch") for group in (*GROUPS, sim3)), (so3, backend.instruction_sets()[0])],
    ids=str,
)
def test_jacobians_at_every_angle(group, dtype, path):
    v, g, back = exact_jacobians(group, dtype)
    bound = VALUES[dtype] * (3 if group.name in ("sl2", "sim3") else 1)
    # Inverting in float64 is exact enough only where the Jacobian is well conditioned.
    kept = torch.linalg.cond(back) < 10
    with backend.use(path):
        assert errors(group.right_jacobian(v, inverse=True), back, True).max() <= bound
        assert errors(group.left_jacobian(-v, inverse=True), back, True).max() <= bound
        assert errors(group.right_jacobian(v), back.inverse(), True)[kept].max() <= bound
        assert errors(group.exp(v), g, True).max() <= bound
        assert errors(group.exp(group.log(g.to(dtype))), g, True)[kept].max() <= 2 * bound
