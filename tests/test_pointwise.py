"""A flow's parts, in the data's own units."""

import laws
import pytest
import torch
from flows import blobs, randomised, small
from torch.testing import assert_close

import liefm
from liefm import Euclidean, Power, Product, half_plane, se2, se3, sl2, so3, sphere


def adapted(space, shape="offset", **options):
    points = laws.Law(space, shape).data(300)
    flow = small(space, network=liefm.FourierMLP, **options).adapt(points)
    return randomised(flow, 0.5), points[:8]


@pytest.mark.parametrize("prediction", ["velocity", "endpoint"])
@pytest.mark.parametrize("space", [so3, se3, sl2, sphere, half_plane, Euclidean(2)], ids=str)
def test_the_velocity_is_that_of_the_flow(space, prediction):
    flow, _ = adapted(space, "offset" if space is se3 else "heavy tails", prediction=prediction)
    x0, group = flow.noise(8, 0), None if isinstance(space, Euclidean) else space
    solved = liefm.integrate(flow.velocity, x0, steps=4, method="rk4", t1=0.1, group=group)
    assert_close(solved, flow.transport(x0, 0.0, 0.1, steps=4, solver="rk4"), atol=2e-3, rtol=0)


@pytest.mark.parametrize("space", [sphere, Power(se2, 2), Product(sphere, Euclidean(1))], ids=str)
def test_transport_is_the_sampler_and_goes_both_ways(space):
    flow, _ = adapted(space)
    x0 = flow.noise(8, 3)
    path = flow.transport(x0, steps=6, trajectory=True)
    assert path.shape == (7, *x0.shape)
    assert_close((path[0], path[-1]), (x0, flow.sample(8, 6, 3)), atol=1e-4, rtol=0)
    there = flow.transport(x0, 0.2, 0.9, solver="rk4")
    assert_close(flow.transport(there, 0.9, 0.2, solver="rk4"), x0, atol=1e-3, rtol=0)


@pytest.mark.parametrize("method", ["ambient", "coordinates", "group"])
def test_a_lifted_method_transports_its_own_states(method):
    flow = randomised(small(sphere, method))
    x0, want = flow.noise(8, 3), flow.sample(8, 6, 3)
    assert_close(flow.transport(x0, steps=6, trajectory=True)[-1], want)
    assert_close(flow.transport(flow.transport(x0, 0, 0.5, steps=3), 0.5, steps=3), want)
    assert_close(flow.transport(flow.transport(want, 1, 0)), want, atol=1e-3, rtol=0)
    assert flow.loss(want, t=0.5, x0=x0) == flow.loss(want, t=0.5, x0=x0)


class Growth(torch.nn.Module):
    def forward(self, x, t):
        return x


def test_transport_has_gradients_and_the_endpoint_is_an_euler_step():
    flow, x = liefm.Flow(Euclidean(1), model=Growth()), torch.ones(2, 1, requires_grad=True)
    (gradient,) = torch.autograd.grad(flow.transport(x, solver="rk4").sum(), x)
    assert_close(gradient, torch.ones(2, 1).exp())
    assert_close(flow.endpoint(x, torch.tensor([0.25, 1.0])), torch.tensor([[1.75], [1.0]]))


def test_corruption_follows_the_exponential_curve_in_the_datas_units():
    points = blobs(se3, 64, 2.0)
    points[:, :3, 3] = 100 + 20 * points[:, :3, 3]
    flow = liefm.Flow(se3, model=torch.nn.Identity()).adapt(points)
    noisy = flow.corrupt(points)
    assert_close(
        (noisy.xt, noisy.velocity), se3.interpolate(noisy.x0, points, noisy.t), atol=2e-3, rtol=0
    )
    assert_close(flow.corrupt(points, 1.0, noisy.x0).xt, points, atol=1e-3, rtol=0)


def test_the_loss_is_the_error_of_the_velocity():
    flow, points = randomised(small(Power(so3, 3), context=2)), so3.uniform((5, 4, 3))
    context, mask = torch.randn(5, 2), torch.tensor([True, False, True]).expand(5, 3)
    points[:, :, 1] = torch.nan
    noisy = flow.corrupt(points, mask=mask)
    error = flow.velocity(noisy.xt, noisy.t, context=context, mask=mask) - noisy.velocity
    assert not error[:, :, 1].any()
    losses = flow.loss(points, context, mask, noisy.t, noisy.x0, "none")
    assert_close(losses, error.square().sum((-2, -1)) / 6, atol=1e-4, rtol=1e-4)
    weights = list(flow.parameters())
    gradients = [torch.autograd.grad(x, weights) for x in (losses.sum(), error.square().sum() / 6)]
    assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_bad_requests():
    flow, x = small(sphere), sphere.uniform(4)
    for call, message in (
        (lambda: small(sphere, "ambient").velocity(x, 0.5), "the state is not a point of sphere"),
        (lambda: flow.velocity(x, torch.rand(3)), r"t must be one time, or have shape \(4,\)"),
        (lambda: flow.loss(x, x0=x[:2]), "x0 must have the points' shape"),
        (lambda: flow.transport(x, 0, 2), r"times must lie in \[0, 1\]"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
