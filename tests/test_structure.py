"""Wrapped networks, nested spaces and tori."""

import math

import pytest
import torch
from flows import blobs, randomised, small, still
from torch.testing import assert_close

import liefm
from liefm import Euclidean, Power, Product, so2, so3, sphere, torus


class Wrapper(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x, t, context):
        return self.inner(x, t, context)


@pytest.mark.parametrize("wrap", [Wrapper, lambda model: torch.compile(model, backend="eager")])
def test_a_wrapped_network_trains_as_it_would_bare(wrap, tmp_path):
    points, context, results = blobs(sphere, 200, 0.01, 0.1), 100 + torch.randn(200, 1), []
    for around in (lambda model: model, wrap):
        torch.manual_seed(0)
        flow = liefm.Flow(sphere, model=around(liefm.FourierMLP(3, 16, 2, context=1)))
        losses = liefm.fit(flow, points, 3, context=context, batch_size=16).losses
        results.append((losses, flow.grid(4), flow.sample(5, 2, 0, context=context[:1])))
    assert_close(*results)
    flow.save(tmp_path / "model")
    model = Wrapper(liefm.FourierMLP(3, 16, 2, context=1)) if wrap is Wrapper else None
    loaded = liefm.load(tmp_path / "model", model)
    assert_close(loaded.sample(5, 2, 0, context=context[:1]), results[0][2])


def test_products_and_powers_nest(tmp_path):
    residue = Product(torus(3), so3, Power(Euclidean(1), 2))
    space, centres = Power(Power(residue, 2), 2), torch.arange(8.0).view(2, 2, 2, 1)
    parts = torus(3).uniform((4000, 2, 2)), so3.uniform((4000, 2, 2))
    points = residue.pack(*parts, 10 * centres + 3 * torch.randn(4000, 2, 2, 2, 1))
    flow = still(small(space).adapt(points))
    normal = torch.distributions.Normal(10 * centres, 3.0)
    want = normal.log_prob(residue.unpack(points[:4])[2]).sum((1, 2, 3, 4))
    want -= 4 * math.log(torus(3).volume * so3.volume)
    assert_close(flow.log_prob(points[:4], steps=1), want, atol=0.3, rtol=0)

    randomised(flow, 0.5).save(tmp_path / "model")
    samples, values = liefm.load(tmp_path / "model").sample_with_log_prob(3, 4, 0)
    assert space.contains(samples).all()
    assert_close(flow.log_prob(samples, steps=4), values, atol=1e-2, rtol=0)
    assert flow.velocity(samples, 0.5).shape == (3, 2, 2, 8)


@pytest.mark.parametrize("prediction", ["velocity", "endpoint"])
def test_a_density_on_a_torus_is_periodic_and_has_mass_one(prediction):
    flow = randomised(small(torus(2), prediction=prediction), 1.0)
    axis = (torch.arange(24) + 0.5) * (2 * math.pi / 24)
    grid = torch.cartesian_prod(axis, axis)
    if prediction == "velocity":
        values = flow.log_prob(grid, steps=4)
        assert values.exp().mean() * torus(2).volume == pytest.approx(1, abs=1e-3)
        assert_close(flow.log_prob(grid.double() + 2e6 * math.pi, steps=4), values)
    x0 = flow.noise(8, 0)
    solved = liefm.integrate(flow.velocity, x0, steps=4, t1=0.05)
    assert torus(2).distance(solved, flow.transport(x0, 0, 0.05)).max() < 1e-2
    assert flow.sample(50, 2).abs().max() <= math.pi


def test_a_torus_is_the_power_of_so2_in_angles():
    space, matrices = torus(3), Power(so2, 3)
    x, y = 4 * torch.randn(2, 5, 3, dtype=torch.float64)
    X, Y = so2.exp(x[..., None]), so2.exp(y[..., None])
    assert_close(space.distance(x, y), matrices.distance(X, Y))
    assert_close(space.pairwise_distance(x, y), matrices.pairwise_distance(X, Y))
    assert_close(space.difference(x, y), so2.difference(X, Y)[..., 0])
    assert_close(space.retract(x, space.difference(x, y)), so2.log(Y)[..., 0])
    assert_close(
        space.mean(torch.tensor([[3.0, 0, 1], [-3.1, 1, 1]])),
        torch.tensor([math.pi - 0.05, 0.5, 1]),
    )
