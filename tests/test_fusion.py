"""Fused functions against `torch.vmap` of their bodies, and their Jacobians against `jacrev`."""

import copy
import math
import pickle
import re
from collections import namedtuple

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.func import jacrev, vmap
from torch.testing import assert_close

import liefm
from liefm import fuse, se3, so3, sphere
from liefm.kernels import backend


@pytest.fixture
def _no_compiling():
    """The PyTorch path runs the same program, and spares the compiler's half second."""
    with backend.use("torch"):
        yield


no_compiling = pytest.mark.usefixtures("_no_compiling")


@fuse(se3, se3, se3)
def residual(Z, Ti, Tj):
    return se3.difference(Z, se3.compose(se3.inverse(Ti), Tj))


def poses(*batch, dtype=torch.float64):
    return se3.exp(0.5 * torch.randn(*batch, 6, dtype=dtype))


def values_and_gradients(f, inputs):
    inputs = [x.detach().requires_grad_() for x in inputs]
    results = torch.utils._pytree.tree_leaves(f(*inputs))
    total = sum(
        (y * torch.arange(y.numel()).double().cos().view(y.shape).to(y)).sum()
        for y in results
        if y.is_floating_point()
    )
    total = total + 0 * inputs[0].flatten()[0]
    return results, torch.autograd.grad(total, inputs, materialize_grads=True)


def check(body, *inputs, tolerance=1e-11):
    """Each input has one batch dimension."""
    fused = fuse(*(x.shape[1:] for x in inputs))(body)
    got, want = (values_and_gradients(f, inputs) for f in (fused, vmap(body)))
    assert_close(got, want, rtol=tolerance, atol=tolerance, equal_nan=True)


def test_the_pose_residual_and_its_jacobians(device, dtype):
    inputs = [x.to(device) for x in (poses(dtype=dtype), *poses(2, 37, dtype=dtype))]
    wide = [x.double().cpu() for x in inputs]
    tolerance = 300 * torch.finfo(dtype).eps
    close = {"rtol": tolerance, "atol": tolerance, "check_dtype": False, "check_device": False}
    got = values_and_gradients(residual, inputs)
    r, jacobians = residual.jacobians(*inputs, argnums=(1, 2))
    with backend.use(backend.instruction_sets()[0]):
        assert_close(got, values_and_gradients(residual.__wrapped__, wide), **close)
        assert_close(r, got[0][0], **close)

        def moved(u, v, Ti, Tj):
            return residual.__wrapped__(wide[0], se3.retract(Ti, u), se3.retract(Tj, v))

        zeros = torch.zeros(2, 37, 6, dtype=torch.float64)
        assert_close(jacobians, vmap(jacrev(moved, (0, 1)))(*zeros, *wide[1:]), **close)


def _filled_in(x, m):
    out = torch.zeros(3, 3, dtype=x.dtype) + 0 * m
    out[0], out[1:, 2] = x, x[:2] * 2
    row = out[2]
    row += 1.0
    out[1, 1] = 5.0
    out.diagonal().mul_(x)
    return out


def _best_row(x, m):
    return m.gather(0, x.argmax().view(1, 1).expand(1, 3)), x.max(0), x.min(), m.argmin(1)


def _without_gradient(x, m):
    with torch.no_grad():
        size = x.norm()
    return x / size + m[0].detach() * x


BODIES = {
    "arithmetic": lambda x, m: (2 - x) / (1 + x * x) - x**3 + 1 / (m[0].abs() + 1) ** 1.7 + 2**x,
    "products": lambda x, m: (m @ m.T @ x, x @ m, x @ x, torch.outer(x, x), m.mm(m), m**-2),
    "einsum": lambda x, m: (
        torch.einsum("ij,j,ik->k", m, x, m),
        F.linear(x, m, x),
        torch.kron(m, m),
    ),
    "indexing": lambda x, m: (m[1, ::2], m[[2, 0]], m[..., None, -1], x.flip(0), m.roll(1, 1), *x),
    "joining": lambda x, m: (
        torch.stack([x, m[0]], -1),
        torch.cat([x, x.new_ones(1)]),
        x.repeat(2),
    ),
    "shapes": lambda x, m: (
        m.mT.reshape(9),
        x.diag(),
        m.tril(),
        F.pad(m, (0, 1), value=2.0),
        m.diag(),
    ),
    "writing": _filled_in,
    "where": lambda x, m: (
        torch.where((x > 0) & ~(m[0] <= 0.2) | (x == m[1]), x, 0.5),
        m.masked_fill(m < 0, 3.0),
        (x > 0).to(x.dtype) * x.sign(),
        x.clamp(-0.5, 0.3) + x.clamp(max=m[0]),
        torch.maximum(x, m[0]),
        (m > 0).any(0),
        (m > 0).all(),
        (m > 0).sum(),
    ),
    "reductions": lambda x, m: (
        *(m.sum(), m.sum(0, keepdim=True), m.mean(-1), m.prod(1), m.amax((0, 1)), m.trace()),
        *(m.var(0), m.std(), m.cumsum(1), x.logsumexp(0), m.softmax(0), x.log_softmax(-1)),
    ),
    "extremes": _best_row,
    "norms": lambda x, m: (
        *(x.norm(), m.norm(), torch.linalg.norm(m, dim=1), x.norm(1), x.norm(math.inf), x.norm(3)),
        *(F.normalize(x, dim=0), torch.linalg.matrix_norm(m), (0 * x).norm(), x.dist(m[0])),
        F.cosine_similarity(x, m[1], dim=0),
        F.layer_norm(m, (3,), x, x),
    ),
    "cross": lambda x, m: (torch.linalg.cross(x, m[0]), torch.cross(m, m.T, dim=0)),
    "determinants": lambda x, m: (
        *(m.det(), m[:2, :2].det(), torch.block_diag(m, m[1:, 1:]).det(), *m.slogdet()),
        (m @ m.T).logdet(),
    ),
    "inverses": lambda x, m: (
        *(
            m.inverse(),
            torch.linalg.inv(m[1:, :2]),
            torch.linalg.solve(m, x),
            torch.linalg.solve(m, m.T),
        ),
        torch.linalg.cholesky(m @ m.T + torch.eye(3, dtype=m.dtype)),
    ),
    "losses": lambda x, m: (
        *(F.mse_loss(x, m[0]), F.huber_loss(x, m[1], delta=0.7), F.l1_loss(x, m[2])),
        F.smooth_l1_loss(x, m[0], reduction="none"),
    ),
    "rarer ones": lambda x, m: (
        *(
            torch.addr(m, x, x),
            torch.cdist(m, m + 1),
            *m.detach().aminmax(dim=0),  # torch 2.11 has no derivative of it
            m.index_select(1, x.argmin()[None]),
        ),
        *(F.prelu(x, m[0, :1]), F.glu(m.repeat(2, 1), 0), F.softshrink(x), torch.fmax(x, m[0])),
        torch.linalg.solve_triangular(m, m.T, upper=False, left=False, unitriangular=True),
        vmap(torch.dot)(m, m),
    ),
    "no gradient": _without_gradient,
    "constants": lambda x, m: (
        x * torch.tensor([1.0, 0.1, 3]) + torch.arange(3),
        torch.ones(2).to(x),
    ),
    "liefm": lambda x, m: (
        so3.act(so3.exp(m), x),
        so3.exp(torch.stack([0 * x[0], x[1], 0 * x[0]])),
        se3.exp(F.pad(x, (0, 3))),
        so3.interpolate(so3.exp(x), so3.nearest(m), 0.3),
        sphere.distance(sphere.normalize(x), sphere.normalize(m)),
        so3.contains(m),
    ),
    "fused": lambda x, m: residual(*se3.exp(torch.cat([m, m.T], 1) / 3)) + x[0],
}


@no_compiling
@pytest.mark.parametrize("name", BODIES)
def test_ordinary_code(name):
    check(BODIES[name], torch.randn(9, 3).double(), torch.randn(9, 3, 3).double(), tolerance=1e-9)


ELEMENTARY = [
    *(getattr(torch, name) for name in ("exp", "expm1", "exp2", "log", "log1p", "log2", "sqrt")),
    *(
        getattr(torch, name)
        for name in ("sin", "cos", "tan", "asin", "acos", "atan", "sinc", "erf")
    ),
    *(getattr(torch, name) for name in ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "abs")),
    *(getattr(torch, name) for name in ("floor", "ceil", "round", "trunc", "rsqrt", "logit")),
    *(F.relu, F.relu6, F.leaky_relu, F.elu, F.selu, F.silu, F.gelu, F.mish, F.softplus, F.sigmoid),
    *(F.logsigmoid, F.softsign, F.hardswish),
    lambda x: F.gelu(x, approximate="tanh"),
    lambda x: x**2.5,
    lambda x: x % 0.75,
    lambda x: torch.atan2(x, 1 - x * x),
]


def test_elementary_functions_over_their_whole_range(dtype):
    sizes = torch.cat([torch.logspace(-30, 4, 200), torch.linspace(0.03, 7, 100)]).to(dtype)
    x = torch.cat([sizes, -sizes, torch.tensor([0, 0.5, 1, -1, 2.5, 88.5]).to(dtype)])
    got, slopes = fuse(())(lambda x: torch.stack([f(x) for f in ELEMENTARY])).jacobians(
        x, argnums=0
    )
    eps = torch.finfo(dtype).eps
    for f, y, slope in zip(ELEMENTARY, got.T, slopes.T, strict=True):
        wide = x.double().requires_grad_()
        want = f(wide)
        (want_slope,) = torch.autograd.grad(want.sum(), wide)
        # As close as a few roundings of the argument and of the result allow.
        room = 8 * eps * (want.abs() + (wide * want_slope).abs().nan_to_num(0, 0))
        room += eps * x.abs().clamp(max=1) * (f in (F.gelu, ELEMENTARY[-4])) * x.abs().clamp(min=1)
        room *= 1 + wide.abs().log().abs().nan_to_num(0, 0) * (f is ELEMENTARY[-3])  # exp(y log x)
        room += torch.finfo(dtype).tiny * 1e3
        same = (y == want.to(dtype)) | (y.isnan() & want.isnan()) | ((y - want).abs() <= room)
        assert same.all(), (f, x[~same], y[~same], want[~same])
        tame = (x.abs() < 7) & (x.abs() > 1e-4) & (want_slope.abs() < 100) & want.isfinite()
        assert_close(
            slope[tame].double(), want_slope[tame], rtol=3e3 * eps, atol=3e3 * eps, msg=str(f)
        )


@no_compiling
@pytest.mark.parametrize(
    "group", [*(g for g in liefm.geometry.BUILT_IN.values() if g.group is g), "own"], ids=str
)
def test_jacobians_in_every_group(group):
    if group == "own":
        group = liefm.MatrixGroup("own", so3.hat(torch.eye(3, dtype=torch.float64)))
        body = lambda g, h, v: (g @ h @ v, (g.T * h).sum())  # noqa: E731
    else:

        def body(g, h, v):
            k = group.compose(group.compose(group.exp(v), group.inverse(g)), h)
            return {
                "log": group.log(k),
                "moved": group.retract(k, v, 0.3) * g,
                "d": group.difference(g, k),
            }

    u, w, v = 0.2 * torch.randn(3, 5, group.dim, dtype=torch.float64)
    g, h, fused = group.exp(u), group.exp(w), fuse(group, group, (group.dim,))(body)

    def moved(a, b, v, g, h):
        return body(group.retract(g, a), group.retract(h, b), v)

    for argnums in ((0, 1, 2), 1):
        values, jacobians = fused.jacobians(g, h, v, argnums=argnums)
        assert_close(values, vmap(body)(g, h, v))
        assert_close(
            jacobians, vmap(jacrev(moved, argnums))(0 * u, 0 * w, v, g, h), atol=1e-11, rtol=1e-11
        )


@no_compiling
def test_jacobians_are_differentiable():
    def f(u):
        Z, Ti, Tj = se3.exp(u)
        return residual.jacobians(Z, Ti, Tj, argnums=2)[1]

    assert torch.autograd.gradcheck(
        f, (0.3 * torch.randn(3, 6).double()).requires_grad_(), fast_mode=True
    )


def test_a_long_body_compiles_in_parts():
    parents = [-1, *(k // 2 for k in range(19))]

    def joints(angles, offsets):
        frames = []
        for parent, angle, offset in zip(parents, angles, offsets, strict=True):
            R, t = frames[parent] if frames else (torch.eye(3).to(angle), 0 * offset)
            frames.append((R @ so3.exp(angle), t + R @ offset))
        return torch.stack([t for _, t in frames])

    check(joints, torch.randn(21, 20, 3), torch.randn(21, 20, 3), tolerance=1e-4)


def test_bad_elements():
    @fuse(so3, ())
    def f(R, x):
        return so3.log(R), x * 2

    R = torch.stack([torch.eye(3), -torch.eye(3), torch.eye(3)]).requires_grad_()
    x = torch.tensor([1.0, 1.0, math.inf], requires_grad=True)
    v, y = f(R, x)
    assert v.isnan().all(1).tolist() == y.isnan().tolist() == [False, True, True]
    assert torch.autograd.grad(y[:2].sum(), x)[0].nan_to_num(7).tolist() == [2, 7, 0]


@no_compiling
def test_where_may_discard_a_bad_input_to_a_call():
    R = torch.stack([so3.uniform(), -torch.eye(3), torch.zeros(3, 3)]).double()
    check(lambda R: torch.where(R.det() > 0.5, so3.log(R), R[0]), R)
    check(lambda R: so3.log(R).nan_to_num(), R)
    kept = fuse(so3)(lambda R: (torch.where(R[0, 0] < -0.99, so3.log(R), 0), R[0]))(R)[1]
    assert kept.isnan().all(1).tolist() == [False, True, False]


@no_compiling
def test_arguments_and_results_as_python_passes_them():
    Pair = namedtuple("Pair", "scaled positive")

    @fuse((), (3,), ())
    def f(gain, x, shift=1.0, unused=None):
        """Scales."""
        return Pair(gain * x + shift, x > 0)

    x = torch.randn(4, 3)
    assert_close(f(2, x), Pair(2 * x + 1, x > 0))
    assert_close(f(x=x, gain=torch.arange(4), shift=0.0).scaled, torch.arange(4)[:, None] * x)
    assert (f.__name__, f.__doc__) == ("f", "Scales.")
    masked = fuse((3,), (3,), ())(lambda keep, x, on: torch.where(keep & on, x, 0))
    assert_close(masked(x > 0, x.double(), x[:, 0] < 1), x.double().relu() * (x[:, :1] < 1))
    assert_close(fuse((), ())(torch.sub)(1.0, x), 1 - x)
    with pytest.raises(ValueError, match=r"f: x must have shape \(..., 3\), got \(4, 2\)"):
        f(1.0, x[:, :2])
    with pytest.raises(TypeError, match="gain, x, shift alone"):
        f(1.0, x, unused=3)
    with pytest.raises(ValueError, match="argnums"):
        f.jacobians(1.0, x, argnums=3)
    with pytest.raises(TypeError, match="does not take 1 arguments"):
        fuse(so3)(lambda a, b: a)
    with pytest.raises(TypeError, match=r"@liefm.fuse\(so3"):
        fuse(lambda a: a)


OFFSET = torch.zeros(3)


class Camera(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.zoom = torch.nn.Linear(3, 2), 2.0
        self.register_buffer("order", torch.tensor([2, 0, 1]))
        self.fused = fuse((3,))(self.project)

    def project(self, x):
        return self.zoom * self.layer(x[self.order] + OFFSET).tanh()


@no_compiling
@pytest.mark.parametrize("compiled", [False, True])
def test_nothing_that_it_closes_over_is_frozen(compiled, monkeypatch):
    camera, x = Camera(), torch.randn(5, 3)
    torch.compiler.reset()
    fused = (
        torch.compile(camera.fused, fullgraph=True, backend="aot_eager")
        if compiled
        else camera.fused
    )

    def agrees(x):
        got, want = fused(x), vmap(camera.project)(x)
        assert_close(got, want)
        assert_close(
            *(torch.autograd.grad(y.sum(), list(camera.parameters())) for y in (got, want))
        )

    agrees(x)
    camera.layer.weight.data.mul_(2)
    agrees(x)
    camera.layer = torch.nn.Linear(3, 2)
    monkeypatch.setitem(globals(), "OFFSET", torch.ones(3))
    agrees(x)
    camera.zoom, camera.layer = 3.0, torch.nn.Linear(3, 4)
    agrees(x)
    camera.double()
    agrees(x.double())
    camera.order[0] = 1
    if compiled:
        with pytest.raises(RuntimeError, match="have changed"):
            fused(x.double())
    else:
        agrees(x.double())


@no_compiling
def test_closures_of_other_kinds():
    table, weights, x = {"a": [torch.ones(3)]}, np.ones(3), torch.randn(4, 3)

    def helper(x):
        return x * table["a"][0] * torch.from_numpy(weights).float()

    fused = fuse((3,))(lambda x: helper(x))
    assert_close(fused(x), x)
    weights[:] = 2
    assert_close(fused(x), 2 * x)

    def total(w):
        table["a"] = [w]
        return fused(x).sum()

    assert_close(torch.func.grad(total)(torch.ones(3)), 2 * x.sum(0))
    hidden = iter([torch.ones(3)])
    with pytest.raises(NotImplementedError, match="Pass it as an argument"):
        fuse((3,))(lambda x: x * next(hidden))(x)


@no_compiling
def test_an_outer_tensor_keeps_its_digits_and_follows_the_arguments_dtype():
    focal, x = 1234.5, torch.full((4, 2), 1234.0)
    fused = fuse((2,))(lambda x: focal - x)
    assert_close(fused(x), torch.full((4, 2), 0.5))
    focal = torch.full((2,), 1234.5, requires_grad=True)
    for dtype in (torch.float16, torch.float64):
        assert_close(fused(x.to(dtype)), torch.full((4, 2), 0.5, dtype=dtype))
        assert torch.autograd.grad(fused(x.to(dtype)).sum(), focal)[0].tolist() == [4, 4]


@no_compiling
def test_a_first_call_inside_export_records_as_any_other():
    class Module(torch.nn.Module):
        def forward(self, v):
            return fused(v)

    fused, v = fuse((3,))(lambda v: 2 * so3.exp(v)), torch.randn(4, 3)
    assert_close(torch.export.export(Module(), (v,)).module()(v), 2 * so3.exp(v))
    assert len(fused._plan(False, ())[0].recording.steps) < 30


@no_compiling
def test_sequences_and_powers():
    body = liefm.Power(se3, 5)
    g, f = poses(3, 5), lambda g: (se3.chain(g, [-1, 0, 0, 1, 3]), body.distance(g, g.flip(0)))
    assert_close(fuse(body)(f)(g), vmap(f)(g))


class Doubled(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: 2 * x)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda m: m if m.sum() > 0 else -m, "branches on a value"),
        (lambda m: m * math.sin(m[0, 0]), "branches on a value"),
        (lambda m: m * m.tolist()[0][0], "tolist"),
        (lambda m: torch.tensor([m[0, 0], 1.0]), "torch.stack"),
        (lambda m: torch.from_numpy(np.sin(m)), "__array__"),
        (lambda m: torch.linalg.svd(m)[1], "linalg_svd"),
        (lambda m: m[m > 0], "mask that depend on a value"),
        (lambda m: m + torch.randn(3), "randn draws random numbers"),
        (lambda m: m.mul_(2), "changes an argument"),
        (lambda m: m.double(), "cannot change to torch.float64"),
        (lambda m: m.repeat(30, 30) @ m.repeat(30, 30).cumsum(0).cumsum(1), "too large"),
        (lambda m: so3.exp(m[0] * torch.arange(5000)[:, None]), "too large"),
    ],
)
def test_errors_name_the_operation_and_the_line(body, message):
    place = re.escape(f'test_fusion.py", line {body.__code__.co_firstlineno}')
    with pytest.raises(NotImplementedError, match=f"(?s){message}.*{place}"):
        fuse((3, 3))(body)(torch.randn(2, 3, 3))


def test_a_custom_derivative_is_not_dropped_in_silence():
    with pytest.raises(NotImplementedError, match=r"autograd\.Function"):
        fuse(())(Doubled.apply)(torch.ones(2))


@no_compiling
def test_pickling_and_copying():
    assert pickle.loads(pickle.dumps(residual)) is residual
    camera, x = Camera(), torch.randn(5, 3)
    want = camera.fused(x)
    for twin in (copy.deepcopy(camera), pickle.loads(pickle.dumps(camera))):
        assert_close(twin.fused(x), want)
        twin.zoom *= 2
        assert_close(twin.fused(x), 2 * want)
