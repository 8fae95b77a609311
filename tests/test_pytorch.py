"""Every op under autograd, transforms, compilers and mixed precision."""

import copy
import io
import pickle
import subprocess
import sys

import catalog
import pytest
import torch
from catalog import DIFFERENTIABLE, NAMES, outputs
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.func import grad, hessian, jacfwd, jacrev, jvp, vmap
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

import liefm
from liefm import se3, so3
from liefm.formulas.catalog import FAMILIES, FORMULAS
from liefm.kernels import backend


def scalar(name):
    return lambda *x: sum(y.sin().sum() for y in outputs(catalog.function(name)(*x)))


def tracked(name, batch=(2,), dtype=torch.float64):
    return [
        x.requires_grad_(FORMULAS[name].differentiable)
        for x in catalog.operands(name, batch, dtype)
    ]


@pytest.fixture
def _compiling_few(name):
    """A forward derivative is compiled at first use. Most ops spare that, and run the same program
    on the PyTorch path."""
    compiled = name in ("so3.exp", "se3.interpolate", "sphere.log")
    with backend.use(backend.current() if compiled else "torch"):
        yield


@pytest.mark.usefixtures("_compiling_few")
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_forward_mode(name):
    f, inputs = catalog.function(name), tracked(name, [(2,), (1,), ()])
    assert gradcheck(f, inputs, check_forward_ad=True, check_backward_ad=False, fast_mode=True)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradcheck_and_gradgradcheck(name):
    f, inputs = catalog.function(name), tracked(name, [(2,), (1,), ()])
    assert gradcheck(f, inputs, check_batched_grad=True)
    assert gradgradcheck(f, inputs, fast_mode=True)


@pytest.mark.usefixtures("_compiling_few")
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_func_transforms(name):
    f, inputs = scalar(name), tracked(name)
    gradient = torch.autograd.grad(f(*inputs), inputs)[0]
    x, *rest = (x.detach() for x in inputs)
    u = torch.randn_like(x)
    assert_close(grad(f)(x, *rest), gradient)
    assert_close(vmap(grad(f))(x, *rest), gradient)
    assert_close(jvp(lambda x: f(x, *rest), (x,), (u,))[1], (gradient * u).sum())
    # The reference is a difference of the fused backward pass.
    ahead, behind = (
        torch.autograd.grad(f(y, *rest), y)[0] for y in (inputs[0] + 1e-6 * u, inputs[0] - 1e-6 * u)
    )
    second = (ahead - behind) / 2e-6
    assert_close(
        hessian(f)(x, *rest).view(x.numel(), -1) @ u.view(-1), second.view(-1), atol=1e-6, rtol=1e-6
    )
    twice = jvp(lambda x: jvp(lambda x: f(x, *rest), (x,), (u,))[1], (x,), (u,))[1]
    assert_close(twice, (second * u).sum(), atol=1e-5, rtol=1e-6)


def test_third_derivatives_of_the_nearest_rotation():
    m, u = catalog.operands("so3.normalize", (2,))[0]

    def by_svd(t):
        left, _, right = torch.linalg.svd(m + t * u)
        return left @ right

    t = torch.zeros((), dtype=m.dtype)
    assert_close(
        jacfwd(jacfwd(jacfwd(lambda t: so3.nearest(m + t * u))))(t),
        jacfwd(jacfwd(jacfwd(by_svd)))(t),
    )


@pytest.mark.parametrize("name", NAMES)
def test_vmap_over_any_dimension(name):
    f = catalog.function(name)
    first, *rest = catalog.operands(name, [(4,), (3,), ()])
    got = vmap(f, (-1, *[None] * len(rest)))(first.movedim(0, -1), *rest)
    want = zip(*(outputs(f(x, *rest)) for x in first), strict=True)
    assert_close(outputs(got), tuple(map(torch.stack, want)))


def test_backward_through_vmap_and_forward_over_reverse():
    v = torch.randn(4, 3, dtype=torch.float64, requires_grad=True)
    assert_close(*(torch.autograd.grad(f(v).sin().sum(), v) for f in (vmap(so3.exp), so3.exp)))
    u, f = torch.randn_like(v), scalar("so3.exp")
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(v, u)
        product = forward_ad.unpack_dual(torch.autograd.grad(f(dual), dual)[0]).tangent
    assert_close(product, jvp(grad(f), (v,), (u,))[1])
    assert_close(torch.autograd.functional.jacobian(so3.exp, v, vectorize=True), jacrev(so3.exp)(v))


@pytest.mark.parametrize("name", NAMES)
def test_opcheck(name):
    operator = getattr(torch.ops.liefm, FORMULAS[name].symbol).default
    results = torch.library.opcheck(
        operator, tuple(tracked(name, [(3,), (2, 1), ()], torch.float32))
    )
    assert set(results.values()) == {"SUCCESS"}


class Everything(torch.nn.Module):
    def __init__(self, names):
        super().__init__()
        self.functions = [catalog.function(name) for name in names]

    def forward(self, inputs):
        return [y for f, x in zip(self.functions, inputs, strict=True) for y in outputs(f(*x))]


def results_and_gradients(module, inputs):
    results = module(inputs)
    total = sum(y.sin().sum() for y in results if y.requires_grad)
    return results, torch.autograd.grad(
        total, [x for row in inputs for x in row if x.requires_grad]
    )


@pytest.mark.parametrize("family", [family.name for family in FAMILIES])
def test_compile_and_export_with_dynamic_shapes(family):
    names = [name for name in NAMES if name.startswith(f"{family}.")]
    module = Everything(names)
    small, large = ([tracked(name, (n,)) for name in names] for n in (7, 11))
    torch.compiler.reset()
    compiled = torch.compile(module, fullgraph=True, dynamic=True, backend="aot_eager")
    assert_close(results_and_gradients(compiled, small), results_and_gradients(module, small))
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_close(results_and_gradients(compiled, large), results_and_gradients(module, large))

    batch = torch.export.Dim("batch")
    shapes = ([[{0: batch} for _ in row] for row in small],)
    file = io.BytesIO()
    torch.export.save(torch.export.export(module, (small,), dynamic_shapes=shapes), file)
    exported = torch.export.load(io.BytesIO(file.getvalue())).module()
    assert_close(results_and_gradients(exported, large), results_and_gradients(module, large))


def test_inductor_with_a_changing_float():
    def f(v, h):
        g = liefm.se3.retract(liefm.se3.exp(2 * v), v, h)
        return so3.log(g[:, :3, :3]).sin().sum() + so3.contains(g[:, :3, :3]).sum()

    compiled = torch.compile(f, fullgraph=True, dynamic=True)
    for n, h in ((5, 0.1), (9, 0.7), (7, 0.3)):
        v = (0.3 * torch.randn(n, 6, dtype=torch.float64)).requires_grad_()
        got, want = compiled(v, h), f(v, h)
        assert_close(
            [got, *torch.autograd.grad(got, v)],
            [want, *torch.autograd.grad(want, v)],
            atol=1e-13,
            rtol=0,
        )


def test_compiled_transforms_and_tracers():
    v, f = torch.randn(4, 3), scalar("so3.exp")
    assert_close(torch.compile(vmap(grad(f)), fullgraph=True, backend="aot_eager")(v), grad(f)(v))
    tangent = torch.compile(lambda v: jvp(f, (v,), (v,))[1], fullgraph=True, backend="aot_eager")
    assert_close(tangent(v), (grad(f)(v) * v).sum())
    for traced in (
        make_fx(lambda v: so3.exp(v))(v),
        make_fx(lambda v: so3.exp(v), pre_dispatch=True)(v),
        torch.jit.trace(lambda v: so3.exp(v), v),
    ):
        assert_close(traced(2 * v), so3.exp(2 * v))
    v.requires_grad_()
    recomputed = torch.utils.checkpoint.checkpoint(f, v, use_reentrant=False)
    assert_close(torch.autograd.grad(recomputed, v)[0], grad(f)(v))


@pytest.mark.parametrize("traced_in", [torch.float32, torch.float16, torch.float64])
def test_a_trace_follows_its_inputs_dtype(traced_in, dtype):
    def f(v):
        return so3.retract(so3.exp(v), v, 0.1)

    v = torch.randn(4, 3, dtype=dtype)
    assert_close(torch.jit.trace(f, v.to(traced_in))(v), f(v), rtol=0, atol=0)


def test_function_modes_and_the_profiler_see_the_op():
    class Watcher(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **kwargs or {})

    v, seen = torch.randn(4, 3), []
    with Watcher():
        so3.exp(v)
    assert torch.ops.liefm.so3_exp.default in seen
    with torch.profiler.profile() as profile:
        so3.exp(v)
    assert "liefm::so3_exp" in [event.name for event in profile.events()]


def test_a_torch_that_has_renamed_the_private_names():
    """Each name is hidden while liefm looks for it, in a forked process of its own."""
    program = """
import os, re, sys, warnings, torch
import torch._dynamo
from functools import reduce
v = torch.randn(4, 3, dtype=torch.float64, requires_grad=True)

def check(path):
    *parents, name = path.split(".")
    owner = reduce(getattr, parents, torch)
    kept = getattr(owner, name)
    delattr(owner, name)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        from liefm import so3
    setattr(owner, name, kept)
    assert len(caught) == 1 and name in str(caught[0].message), caught
    f = lambda v: so3.exp(v).sin().sum()
    (want,) = torch.autograd.grad(torch.linalg.matrix_exp(so3.hat(v)).sin().sum(), v)
    (batched,) = torch.autograd.grad(f(v), v, torch.ones(1).double(), is_grads_batched=True)
    for got in (batched[0], torch.func.grad(f)(v), torch.func.jacfwd(f)(v)):
        torch.testing.assert_close(got, want)

for path in sys.argv[1:]:
    if not os.fork():
        check(path)
        os._exit(0)
    assert os.wait()[1] == 0, path
"""
    names = [
        "_C._dynamo.guards._empty_strided_cpu",
        "_C._AutoDispatchBelowAutograd",
        "_C._are_functorch_transforms_active",
        "_C._is_fwd_grad_enabled",
        "autograd.forward_ad._current_level",
        "_remove_batch_dim",
    ]
    assert subprocess.run([sys.executable, "-c", program, *names]).returncode == 0


@pytest.mark.parametrize("name", NAMES)
def test_precisions_and_modes(name):
    f, inputs = catalog.function(name), catalog.operands(name, dtype=torch.float32)
    want = f(*inputs)
    for mode in (
        torch.autocast("cpu", torch.bfloat16),
        torch.inference_mode(),
        torch.device("meta"),
    ):
        with mode:
            got = f(*inputs)
        assert_close(got, want, rtol=0, atol=0)
    for y, z in zip(outputs(f(*(x.to("meta") for x in inputs))), outputs(want), strict=True):
        assert (y.shape, y.dtype, y.device.type) == (z.shape, z.dtype, "meta")
    for half in (torch.float16, torch.bfloat16):
        rounded = [x.to(half) for x in inputs]
        once = [
            y.to(half) if y.is_floating_point() else y
            for y in outputs(f(*(x.float() for x in rounded)))
        ]
        assert_close(list(outputs(f(*rounded))), once, rtol=0, atol=0)


def test_autocast_mixes_a_half_tangent_with_a_float32_state():
    g, v = so3.uniform(4), torch.randn(4, 3).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(so3.retract(g, v), so3.retract(g, v.float()))


def test_an_input_changed_before_backward():
    v = torch.randn(4, 3, requires_grad=True).clone()
    g = so3.exp(v)
    v.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        g.sum().backward()


def test_a_subclass_stays_a_subclass():
    class Tagged(torch.Tensor):
        pass

    v = torch.randn(4, 3)
    got = so3.exp(v.as_subclass(Tagged))
    assert type(got) is Tagged
    assert torch.equal(got, so3.exp(v))


@pytest.mark.parametrize("space", liefm.geometry.BUILT_IN.values(), ids=str)
def test_a_module_that_holds_a_space_can_be_copied(space):
    module = torch.nn.Linear(1, 1)
    module.space = space
    assert copy.deepcopy(module).space is space
    assert pickle.loads(pickle.dumps(module)).space is space


G, V = torch.eye(3).expand(4, 3, 3), torch.zeros(4, 3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: so3.exp(torch.zeros(4, 2)),
            ValueError,
            r"so3.exp: v must have shape \(..., 3\), got \(4, 2\)",
        ),
        (lambda: se3.log(G), ValueError, r"se3.log: g must have shape \(..., 4, 4\)"),
        (lambda: so3.log(V[0]), ValueError, "so3.log: g must have shape"),
        (lambda: so3.exp(V.long()), TypeError, "so3.exp: v must be float16.*got torch.int64"),
        (lambda: so3.exp(V.cfloat()), TypeError, "so3.exp: v must be float16"),
        (lambda: so3.exp([0.0, 0, 0]), TypeError, "so3.exp: v must be a torch.Tensor, got list"),
        (lambda: so3.exp(V.to_sparse()), TypeError, "so3.exp: v must be a dense tensor"),
        (lambda: so3.contains(V.numpy()), TypeError, "so3.contains: g must be a torch.Tensor"),
        (lambda: so3.compose(G, G.double()), TypeError, "so3.compose: operands must share a dtype"),
        (
            lambda: so3.compose(G, G.to("meta")),
            ValueError,
            "so3.compose: operands must share a device",
        ),
        (
            lambda: so3.retract(G, V[:3]),
            ValueError,
            r"so3.retract: batch shapes.*g has \(4,\), v has \(3,\)",
        ),
        (
            lambda: so3.retract(G, V, "1"),
            TypeError,
            "so3.retract: h must be a float or a real tensor",
        ),
        (
            lambda: so3.to_quaternion(G, order="zyx"),
            ValueError,
            'so3.to_quaternion: order must be "xyzw"',
        ),
        (lambda: so3.to_quaternion(G), TypeError, "order"),
        (
            lambda: so3.from_quaternion(V, order="xyzw"),
            ValueError,
            r"so3.from_quaternion: q must have shape \(..., 4\)",
        ),
        (lambda: so3.nearest(V), ValueError, "so3.nearest: m must have shape"),
        (
            lambda: so3.pairwise_distance(G[0], G),
            ValueError,
            "so3.pairwise_distance: x must be a batch",
        ),
        (lambda: se3.uniform(3), ValueError, "se3.uniform: the space is unbounded"),
        (
            lambda: so3.igso3(torch.ones(2, requires_grad=True)),
            ValueError,
            "no derivative in sigma",
        ),
    ],
)
def test_errors_name_the_call(call, error, message):
    with pytest.raises(error, match=message):
        call()
