"""Fused functions pass the tests that built-in ops do, and random programs match `torch.vmap`."""

import random
from functools import cache

import catalog
import pytest
import test_hard_cases
import test_layouts
import test_pytorch
import torch
from test_fusion import check
from torch.func import jacfwd, jacrev, vmap
from torch.testing import assert_close

from liefm import fuse, se3, so3
from liefm.formulas.catalog import FORMULAS
from liefm.kernels import backend

NAME = "so3.interpolate"


@fuse(*FORMULAS[NAME].inputs)
def interpolate(g0, g1, t):
    """The built-in op of this name, from smaller ones and plain PyTorch."""
    d = so3.log(g0.T @ g1)
    return g0 @ so3.exp(t * d), d


@pytest.fixture
def _in_place_of_the_op(monkeypatch):
    monkeypatch.setattr(catalog, "function", lambda name: interpolate)


in_place_of_the_op = pytest.mark.usefixtures("_in_place_of_the_op")


@in_place_of_the_op
@pytest.mark.parametrize(
    "test",
    [
        test_layouts.test_empty_and_unbatched,
        test_pytorch.test_forward_mode,
        test_pytorch.test_gradcheck_and_gradgradcheck,
        test_pytorch.test_func_transforms,
        test_pytorch.test_vmap_over_any_dimension,
        test_pytorch.test_precisions_and_modes,
    ],
    ids=lambda test: test.__name__,
)
def test_shared(test):
    test(NAME)


@in_place_of_the_op
def test_shared_on_every_back_end(device):
    test_hard_cases.test_a_bad_value_spoils_its_own_element_alone(NAME, device)
    test_layouts.test_layouts(NAME, test_layouts.sliced, torch.float32, device)
    test_layouts.test_broadcasting(NAME, [(3, 1), (3, 130), (130,)], torch.float32, device)


@in_place_of_the_op
def test_compile_and_export(monkeypatch):
    monkeypatch.setattr(test_pytorch, "NAMES", [NAME])
    test_pytorch.test_compile_and_export_with_dynamic_shapes("so3")


def test_first_calls_and_jacobians_inside_a_compiled_function():
    doubled, (g0, g1, t) = fuse((3,))(lambda v: 2 * v), catalog.operands(NAME)

    def f(g0, g1):
        (_, d), (_, slope) = interpolate.jacobians(g0, g1, 0.3, argnums=1)
        return doubled(d), slope, interpolate(g0, g1, t)

    torch.compiler.reset()
    with backend.use("torch"):
        assert_close(torch.compile(f, fullgraph=True, backend="aot_eager")(g0, g1), f(g0, g1))


def test_several_functions_each_compiled():
    torch.compiler.reset()
    with backend.use("torch"):
        for k in range(3):
            scaled = torch.compile(fuse(())(lambda x, k=k: k * x), fullgraph=True, backend="eager")
            assert scaled(torch.ones(())) == k


@pytest.mark.parametrize("transform", [jacrev, jacfwd])
def test_jacobians_by_vmap_compile_to_a_few_operators(transform):
    from torch._dynamo.backends.common import aot_autograd

    def counting(graph, inputs):
        sizes.append(len(graph.graph.nodes))
        return graph

    v, f, sizes = torch.randn(50, 3, dtype=torch.float64), vmap(transform(so3.exp)), []
    torch.compiler.reset()
    got = torch.compile(f, fullgraph=True, backend=aot_autograd(fw_compiler=counting))(v)
    assert_close(got, vmap(jacrev(lambda v: torch.linalg.matrix_exp(so3.hat(v))))(v))
    assert sum(sizes) < 60


def test_the_usual_routes_to_derivatives_run_as_kernels():
    v = torch.randn(50, 3, dtype=torch.float64, requires_grad=True)
    basis = torch.eye(9).to(v).view(9, 1, 3, 3).expand(9, 50, 3, 3)
    for route in (
        lambda: torch.func.jvp(so3.exp, (v,), (v,)),
        lambda: torch.func.grad(lambda v: so3.exp(v).sum())(v),
        lambda: vmap(jacrev(so3.exp))(v),
        lambda: vmap(jacfwd(so3.exp))(v),
        lambda: torch.autograd.grad(so3.exp(v), v, basis, is_grads_batched=True),
    ):
        with torch.profiler.profile() as profile:
            route()
        names = {event.name for event in profile.events()}
        assert "liefm::run" in names
        assert not names & {"aten::mul", "aten::where"}


# Each step makes a vector, a matrix or a number from two of each, and keeps sizes near 1.
STEPS = [
    lambda u, v, a, b, s, t: u * v - s,
    lambda u, v, a, b, s, t: (a @ u).tanh(),
    lambda u, v, a, b, s, t: torch.linalg.cross(u, v) / (1 + t * t),
    lambda u, v, a, b, s, t: torch.where(u > 0.1, v.sin(), torch.stack([s, t, a[0, 1]])),
    lambda u, v, a, b, s, t: torch.nn.functional.normalize(u + 0.3, dim=0),
    lambda u, v, a, b, s, t: so3.log(so3.compose(so3.exp(u.sin() / 2), so3.exp(v.cos() / 2))),
    lambda u, v, a, b, s, t: se3.act(se3.exp(torch.cat([u, v])), a[:, 1]).atan(),
    lambda u, v, a, b, s, t: torch.linalg.solve(a @ a.T + torch.eye(3).to(a), u),
    lambda u, v, a, b, s, t: b.softmax(0)[1] + u.clamp(-0.4, 0.6),
    lambda u, v, a, b, s, t: (a @ b.T).cos(),
    lambda u, v, a, b, s, t: torch.outer(u, v).sigmoid() - b.triu(),
    lambda u, v, a, b, s, t: torch.cat([a[1:], u[None]]).flip(1) * t.cos(),
    lambda u, v, a, b, s, t: so3.exp(u) + torch.nn.functional.silu(b) / 2,
    lambda u, v, a, b, s, t: a.det().asinh(),
    lambda u, v, a, b, s, t: (u @ v).erf() + b.mean(),
    lambda u, v, a, b, s, t: (u.norm() + 1).log() - (-s * s).exp(),
    lambda u, v, a, b, s, t: torch.atan2(s, 2 + a.trace().sin()),
]


@cache
def random_program(seed, length=10):
    def program(*inputs):
        generator, values = random.Random(seed), {x.dim(): [x] for x in inputs}
        for _ in range(length):
            chosen = [generator.choice(values[rank][-3:]) for rank in (1, 1, 2, 2, 0, 0)]
            result = generator.choice(STEPS)(*chosen)
            values[result.dim()].append(result)
        return [made[-1] for made in values.values()]

    return program


def random_inputs(dtype, device="cpu"):
    return [torch.randn(19, *shape, dtype=dtype).to(device) for shape in ((3,), (3, 3), ())]


@pytest.mark.parametrize("seed", range(25))
def test_random_programs(seed):
    program, inputs = random_program(seed), random_inputs(torch.float64)
    with backend.use("torch"):
        check(program, *inputs)
        jacobians = fuse((3,), (3, 3), ())(program).jacobians(*inputs)[1]
    assert_close(jacobians, vmap(jacrev(program, (0, 1, 2)))(*inputs))


def test_random_programs_on_every_back_end(device, dtype):
    """Several share one kernel, as compiling it is what takes the time."""
    programs = [random_program(seed + 10 * dtype.itemsize) for seed in range(2)]
    inputs, tolerance = random_inputs(dtype, device), 500 * torch.finfo(dtype).eps
    check(lambda *x: [f(*x) for f in programs], *inputs, tolerance=tolerance)
