"""Inputs that broke other libraries."""

import math
from math import pi

import catalog
import pytest
import torch
from catalog import DIFFERENTIABLE, GROUPS
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from liefm import half_plane, se3, sl2, so3, sphere
from liefm.flows.paths.wrapping import winding
from liefm.formulas.catalog import FORMULAS


@pytest.fixture
def make(dtype, device):
    return lambda values, grad=False: torch.tensor(
        values, dtype=dtype, device=device, requires_grad=grad
    )


def close_up_to_sign(a, b):
    assert_close(a * (a * b).sum(-1, keepdim=True).sign(), b)


def test_half_turns_each_keep_their_axis(make):
    close_up_to_sign(
        so3.log(make([[-1, 0, 0], [0, 0, 1], [0, 1, 0]])), make([0, 1, 1]) * pi / 2**0.5
    )
    u = make([[1 / 3, 2 / 3, -2 / 3], [1, 0, 0], [0, 1, 0], [0, 0, 1], [0.6, -0.8, 0]])
    turns = 2 * u[:, :, None] * u[:, None] - torch.eye(3).to(u)
    close_up_to_sign(so3.log(turns), pi * u)
    assert torch.equal(so3.log(turns), torch.stack([so3.log(g) for g in turns]))


def test_noisy_near_half_turn(dtype, device):
    v = torch.nn.functional.normalize(torch.randn(500, 3, dtype=dtype)) * (pi - 1e-4)
    g = so3.exp(v.to(device)) + (torch.rand(500, 3, 3, dtype=dtype).to(device) * 2 - 1) * 1e-3
    assert so3.log(g).double().norm(dim=1).max() <= pi + 4 * torch.finfo(dtype).eps
    assert (so3.exp(so3.log(g)) - g).abs().max() < 4e-3


def test_gradients_at_zero_and_at_pi(make):
    v = make([0, 0, 0], grad=True)
    assert torch.equal(torch.autograd.grad(so3.exp(v)[2, 1], v)[0], make([1, 0, 0]))
    v = make([pi, 0, 0], grad=True)
    assert torch.autograd.grad(so3.log(so3.exp(v)).sum(), v)[0].isfinite().all()


@pytest.mark.parametrize("group", GROUPS, ids=str)
@pytest.mark.parametrize(
    "hessian", [lambda f, x: torch.func.hessian(f)(x), torch.autograd.functional.hessian]
)
def test_hessians_at_the_identity(group, dtype, hessian):
    zero, weights = torch.zeros(group.dim, dtype=dtype), torch.randn(group.shape, dtype=dtype)
    basis = group.hat(torch.eye(group.dim, dtype=dtype))
    products = (basis[:, None] @ basis * weights).sum((2, 3))
    assert_close(
        hessian(lambda v: (group.exp(v) * weights).sum(), zero), (products + products.T) / 2
    )
    assert_close(hessian(lambda v: group.log(group.exp(v)).sum(), zero), torch.zeros_like(products))


def test_no_added_epsilon(device):
    g = so3.exp(torch.tensor([0, 0, pi / 2], dtype=torch.float64, device=device))
    assert abs(torch.linalg.det(g) - 1) <= 1e-15


def test_small_angle_gradient_in_float16(device):
    v = torch.tensor([1e-4, 0, 0], dtype=torch.float16, device=device, requires_grad=True)
    so3.log(so3.exp(v)).sum().backward()
    assert_close(v.grad, torch.ones_like(v))


def test_a_reflection_has_no_logarithm(make):
    good, mirror = make([[1, 0, 0], [0, 1, 0], [0, 0, 1]]), make([[1, 0, 0], [0, 1, 0], [0, 0, -1]])
    g = torch.stack([good, mirror, 0 * good]).requires_grad_()
    for result in (
        so3.log(g),
        so3.difference(g, g),
        so3.retract(g, good[0]),
        so3.distance(good, g),
    ):
        assert result[1:].isnan().all()
        assert result[0].isfinite().all()
        assert not torch.autograd.grad(result[0].sum(), g)[0][1:].any()
    assert so3.contains(g).tolist() == [True, False, False]


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_a_bad_value_spoils_its_own_element_alone(name, device):
    """Row i has NaN or infinity in the operands' i-th entry, and the last row is good."""
    sizes = [math.prod(shape) for shape in FORMULAS[name].inputs]
    clean = catalog.operands(name, (sum(sizes) + 1,), torch.float32, device)
    bad = torch.cat([x.reshape(len(x), -1) for x in clean], 1)
    bad.diagonal().copy_(
        torch.tensor([math.nan, math.inf, -math.inf]).repeat(sum(sizes))[: sum(sizes)]
    )
    spoilt = [part.reshape(x.shape) for part, x in zip(bad.split(sizes, 1), clean, strict=True)]
    got, want = (catalog.values_and_gradients(name, x) for x in (spoilt, clean))
    for a, b in zip(got, want, strict=True):
        assert_close(a[-1], b[-1])
        assert a[:-1].isnan().all()


@pytest.mark.parametrize("direction", [0.0, -0.0, 1e-40, math.nan])
def test_a_bad_elements_derivatives_are_nan_unless_their_direction_is_zero(direction, make):
    v, f = make([[math.inf, 0, 0], [0.1, 0.2, 0.3]], grad=True), so3.exp
    cotangent, tangent = make([[[0.0] * 3] * 3] * 2), make([[0, 0, direction], [0, 0, 0]])
    cotangent[0, 2, 1] = direction
    for derivative in (
        torch.autograd.grad(f(v), v, cotangent)[0],
        torch.autograd.grad(f(v), v, cotangent, create_graph=True)[0],
        torch.func.vjp(f, v)[1](cotangent)[0],
        torch.func.jvp(f, (v,), (tangent,))[1],
        torch.autograd.functional.jvp(f, v, tangent)[1],
    ):
        assert not derivative[0].any() if direction == 0 else derivative[0].isnan().all()
        assert not derivative[1].any()


def test_an_overflow_stops_a_mixed_precision_step():
    weight = torch.nn.Parameter(torch.full((3,), 300.0))
    optimiser, scaler = torch.optim.SGD([weight], lr=1.0), torch.amp.GradScaler("cpu")
    scaler.scale(so3.exp(weight.half() * 300).float().sum()).backward()
    scaler.step(optimiser)
    scaler.update()
    assert weight.grad.isnan().all()
    assert scaler.get_scale() < 2.0**16


def test_a_bad_element_that_the_loss_uses_spoils_second_derivatives():
    v = torch.tensor([[0.1, 0.2, 0.3], [math.nan, 0, 0]], requires_grad=True)
    (gradient,) = torch.autograd.grad(so3.exp(v).sum(), v, create_graph=True)
    (second,) = torch.autograd.grad(gradient.square().sum(), v)
    assert second.isnan().all(1).tolist() == [False, True]


def test_a_masked_bad_element_has_no_higher_derivatives_either():
    v = torch.tensor([[0.1, 0.2, 0.3], [math.nan, 0, 0]])
    hessian = torch.func.hessian(lambda v: so3.log(so3.exp(v))[0].square().sum())(v)
    assert_close(hessian.view(6, 6), torch.diag(torch.tensor([2.0, 2, 2, 0, 0, 0])))


@pytest.mark.parametrize(
    "name", ["so3.distance", "so2.distance", "sphere.distance", "half_plane.distance"]
)
def test_distance_to_itself(name, dtype, device):
    x = catalog.operands(name, (100,), dtype, device)[0]
    distance, *gradients = catalog.values_and_gradients(name, [x, x])
    assert distance.max() <= 2 * torch.finfo(dtype).eps
    assert all(g.isfinite().all() for g in gradients)


def test_lift_at_and_near_both_poles(make):
    x = make(
        [[0, 0, -1], [0, 0, 1], [1e-6, 0, -1], [-6e-7, 8e-7, -1], [1e-30, 1e-30, -1], [1, 0, 0]],
        True,
    )
    g = sphere.lift(x)
    assert so3.contains(g, 1e-6).all()
    assert torch.equal(sphere.project(g), x)
    assert torch.autograd.grad(g.sum(), x)[0].isfinite().all()


def test_sphere_log_at_the_point_and_its_antipode(make):
    x = make([[0, 0, 1], [0, 0, -1], [0.6, 0.8, 0], [1 / 3, 2 / 3, -2 / 3]])
    assert_close(sphere.log(x, x), 0 * x)
    assert_close(sphere.exp(x, sphere.log(x, -x)), -x)
    assert sphere.lift(2 * x).isnan().all()


def test_sl2(make):
    assert torch.equal(sl2.exp(make([0, 1, 0])), make([[1, 1], [0, 1]]))
    assert_close(sl2.exp(make([10, 0, 0]))[1, 1].item(), math.exp(-10), rtol=2e-6, atol=0)
    assert_close(sl2.log(make([[0, 1], [-1, 0]])), make([0, pi / 2, -pi / 2]))
    assert_close(sl2.log(make([[-1, 0], [0, -1]])), make([0, -pi, pi]))
    none = make([[[-2, 0], [0, -0.5]], [[-1, 1], [0, -1]], [[-1, 0], [-1e-3, -1]]])
    assert sl2.log(none).isnan().all()
    assert_close(sl2.exp(sl2.log_up_to_sign(none)), -none)
    assert_close(half_plane.project(-none), half_plane.project(none))
    assert sl2.log(make([[[1, 0], [0, -1]], [[1, 1], [1, 1]], [[0, 0], [0, 0]]])).isnan().all()
    large = make([[9, 9, 9], [20, -3, 5]])
    assert_close(sl2.log(sl2.exp(large)), large)
    assert sl2.exp(make([1000, 0, 0])).isnan().all()


def test_conversions_take_any_scale(make):
    q, scales = make([0.1, -0.5, 0.7, 0.2]), make([[1e-30], [1], [1e30]])
    g = so3.from_quaternion(q, order="xyzw").expand(3, 3, 3)
    assert_close(so3.from_quaternion(q * scales, order="xyzw"), g)
    assert_close(so3.from_6d(so3.to_6d(g) * scales), g)
    assert_close(so3.nearest(g * scales[..., None]), g)
    assert so3.from_quaternion(0 * q, order="wxyz").isnan().all()
    assert so3.from_6d(make([1, 2, 3, 2, 4, 6])).isnan().all()


def test_nearest_rotation_of_awkward_matrices(dtype, device):
    values = [
        [1, 1, -1],
        [0, 0, 0],
        [1, 0, 0],
        [1, 1, 0],
        [3, 2, -1],
        [1, 1e-3, 1e-3],
        [2, 1, -0.999],
        [-1, -1, -1],
    ]
    s = torch.tensor(values, dtype=torch.float64).repeat(10, 1)
    m = (
        so3.uniform(len(s), dtype=s.dtype)
        @ torch.diag_embed(s)
        @ so3.uniform(len(s), dtype=s.dtype)
    )
    m = torch.cat([m, torch.diag_embed(s[:8]), torch.randn(160, 3, 3, dtype=s.dtype)])
    g, gradient = catalog.values_and_gradients("so3.normalize", [m.to(device, dtype)])
    best = torch.linalg.svdvals(m)
    best = best[:, 0] + best[:, 1] + best[:, 2] * torch.linalg.det(m).sign()
    assert so3.contains(g, 10 * torch.finfo(dtype).eps).all()
    assert_close((g.cpu() * m).sum((1, 2)), best, atol=50 * torch.finfo(dtype).eps, rtol=0)
    assert gradient.isfinite().all()


def test_nearby_poses_far_from_the_origin(device):
    g0 = se3.exp(torch.tensor([0, 0, 0, 0.3, -0.2, 0.9], device=device))
    g0[:3, 3] = 2.0**20
    g1 = g0.clone()
    g1[0, 3] += 0.25
    assert_close(se3.difference(g0, g1)[:3], 0.25 * g0[0, :3])


@pytest.mark.parametrize("group", GROUPS, ids=str)
@given(numbers=st.lists(st.floats(-1, 1), min_size=12, max_size=12), t=st.floats(0, 1))
def test_group_laws(group, numbers, t):
    u, v = torch.tensor(numbers, dtype=torch.float64).view(2, 6)[:, : group.dim]
    g = group.exp(u)
    h = group.retract(g, v)
    assert_close(group.compose(g, group.inverse(g)), torch.eye(group.shape[0], dtype=g.dtype))
    assert_close(group.vee(group.hat(v)), v)
    assert_close(group.difference(g, h), v)
    assert_close(group.interpolate(g, h, t)[0], g @ group.exp(t * v))
    assert_close(group.exp(v + winding(group, v) * (v.abs().min() > 0.05)), group.exp(v))
