import copy
import math
from functools import cache

import numpy as np
import pytest
import torch
from flows import blobs, randomised, small
from scipy.stats import qmc
from torch.distributions import Normal, Uniform
from torch.testing import assert_close

import liefm
from liefm import Euclidean, Product, half_plane, se2, se3, sl2, so2, so3, sphere
from liefm.flows.paths.curved import Invariant
from liefm.geometry import BUILT_IN
from liefm.solvers import SCHEMES


def sobol(n, dim):
    return torch.from_numpy(qmc.Sobol(dim, seed=0).random(n)).float()


def quadrature(space, n=4096):
    """Points and weights for the invariant measure, from its textbook coordinates."""
    if space is half_plane:  # polar coordinates about i, by way of the disc
        r, angle = (sobol(n, 2) * torch.tensor([3.0, 2 * math.pi])).T
        w = torch.polar((r / 2).tanh(), angle)
        return torch.view_as_real(1j * (1 + w) / (1 - w)), r.sinh() * 6 * math.pi / n
    u = sobol(n, 3)
    a, b, height = 2 * math.pi * u[:, 0], 2 * math.pi * u[:, 1], u[:, 2]
    if space is sphere:
        z = 2 * height - 1
        return torch.stack(
            [(1 - z * z).sqrt() * a.cos(), (1 - z * z).sqrt() * a.sin(), z], 1
        ), 4 * math.pi / n
    p, q = height.sqrt(), (1 - height).sqrt()
    quaternion = torch.stack([p * a.cos(), p * a.sin(), q * b.cos(), q * b.sin()], 1)
    return so3.from_quaternion(quaternion, order="wxyz"), 8 * math.pi**2 / n


@cache
def trained(space, method=None):
    torch.manual_seed(0)
    flow = small(space, method, liefm.FourierMLP)
    # On SO(3) the data straddles the half turn, so that coordinates wrap.
    points = blobs(space, 4000, 0.6, 2.6) if space is so3 else blobs(space, 4000, 0.3, 0.5)
    liefm.fit(flow, points, 250, batch_size=256, smoothing=0)
    return flow, points


CASES = [(sphere, None), (half_plane, None), (so3, None), (so3, "coordinates")]


@pytest.mark.parametrize(("space", "method"), CASES, ids=str)
def test_a_trained_density_integrates_to_1(space, method):
    points, weights = quadrature(space)
    mass = (trained(space, method)[0].log_prob(points, steps=8).exp() * weights).sum()
    assert mass.item() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(("space", "method"), CASES, ids=str)
def test_the_default_solver_is_within_a_hundredth_of_a_nat(space, method):
    flow, points = trained(space, method)
    assert_close(
        flow.log_prob(points[:64]), flow.log_prob(points[:64], steps=96), atol=0.01, rtol=0
    )


class Pulses(torch.nn.Module):
    def forward(self, x, t):
        first, second = ((-(((t - c) / 0.006) ** 2)).exp() for c in (9 / 64, 7 / 8))
        return (4 * first + 8.02 * second).unsqueeze(1) * x


def test_rough_values_that_agree_by_chance_are_refined():
    """16 and 32 steps err on the two pulses by different amounts with the same sum."""
    flow, x = liefm.Flow(Euclidean(1), model=Pulses()), torch.zeros(1)
    want = Normal(0, math.exp(12.02 * 0.006 * math.sqrt(math.pi))).log_prob(x)[0]
    rough, finer = (flow.log_prob(x, steps=n) for n in (16, 32))
    assert abs(rough - finer) < 0.004 < 0.02 < abs(finer - want)
    assert_close(flow.log_prob(x), want, atol=0.01, rtol=0)


@pytest.mark.parametrize("solver", ["euler", "midpoint", "rk4"])
@pytest.mark.parametrize("space", [so3, sphere, half_plane], ids=str)
def test_the_density_converges_at_the_solvers_order(space, solver):
    flow, points = randomised(small(space), 3.0).double(), blobs(space, 20).double()
    exact = flow.log_prob(points, steps=128)
    rough, fine = ((flow.log_prob(points, steps=n, solver=solver) - exact).norm() for n in (8, 16))
    assert math.log2(rough / fine) == pytest.approx(SCHEMES[solver].order, abs=0.3)


def test_points_far_out_in_the_half_plane():
    """At a distance of 14 the horizontal element's coordinates reach a million."""
    flow, points = small(half_plane), half_plane.from_coordinates(5 * torch.randn(2000, 2))
    liefm.fit(flow, points, 100, batch_size=256)
    samples = flow.sample(20_000, seed=0)
    assert half_plane.contains(samples).all()
    assert half_plane.to_coordinates(samples).std().item() == pytest.approx(5, rel=0.1)
    assert flow.log_prob(points[:50], steps=32).isfinite().all()


def test_the_half_planes_own_frame_solves_the_same_flow():
    flow = randomised(small(half_plane)).double()
    general, points = copy.deepcopy(flow), flow.sample(20, 100, 0, solver="rk4")
    general.path = Invariant(half_plane, flow.freedom, None).double()
    assert_close(general.sample(20, 100, 0, solver="rk4"), points)
    assert_close(general.log_prob(points, steps=100), flow.log_prob(points, steps=100))
    ends = (points[:10], points[10:], torch.rand(10, dtype=torch.float64))
    assert_close(general.path.interpolate(*ends), flow.path.interpolate(*ends))


@pytest.mark.parametrize(("space", "method"), CASES[:3], ids=str)
def test_samples_come_with_their_density(space, method):
    flow = trained(space, method)[0]
    points, values = flow.sample_with_log_prob(50, seed=1)
    assert_close(points, flow.sample(50, 64, 1, solver="rk4"), atol=1e-4, rtol=1e-4)
    assert_close(values, flow.log_prob(points), atol=0.01, rtol=0)


@pytest.mark.parametrize("count", [3, 1500])
@pytest.mark.parametrize("network", [liefm.MLP, liefm.FourierMLP])
def test_the_fused_divergence_agrees_with_autograd(network, count):
    flow = randomised(small(so3, network=network, context=2))
    points, context = so3.uniform(count), torch.randn(count, 2)
    want = flow.log_prob(points, context, steps=1, differentiable=True)
    assert_close(flow.log_prob(points, context, steps=1), want.detach(), atol=1e-4, rtol=1e-4)


def test_no_seam_at_the_pole():
    ring = sphere.normalize(
        torch.tensor([[1e-4, 0, -1], [0, 1e-4, -1], [-1e-4, -1e-4, -1], [0, 0, -1]])
    )
    flow = small(
        sphere, network=liefm.FourierMLP, noise="uniform"
    )  # a normal's antipode is singular
    liefm.fit(flow, blobs(sphere, 4000, 0.3, 0.5), 250, batch_size=256, smoothing=0)
    assert np.ptp(flow.log_prob(ring).numpy()) < 0.01


class Linear(torch.nn.Module):
    def forward(self, x, t):
        return x


class Cubic(torch.nn.Module):
    def forward(self, x, t):
        return -(x**3)


def test_the_gradient_passes_through_the_divergence():
    x = torch.ones(1, dtype=torch.float64, requires_grad=True)
    value = liefm.Flow(Euclidean(1), model=Linear()).double().log_prob(x)
    assert_close(value, Normal(0, math.e).log_prob(x)[0], atol=1e-6, rtol=0)
    assert torch.autograd.grad(value, x)[0].item() == pytest.approx(-math.exp(-2), abs=1e-6)
    # Here the divergence depends on x: the noise is x / sqrt(1 - 2 x^2).
    x = torch.tensor([0.4], dtype=torch.float64, requires_grad=True)
    want = Normal(0, 1).log_prob(x / (1 - 2 * x * x).sqrt()) - 1.5 * (1 - 2 * x * x).log()
    got = liefm.Flow(Euclidean(1), model=Cubic()).double().log_prob(x, steps=50)
    assert_close(torch.autograd.grad(got, x), torch.autograd.grad(want, x), atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    "space", [*BUILT_IN.values(), Product(sphere, so2, Euclidean(2)), liefm.torus(2)], ids=str
)
@pytest.mark.parametrize("noise", ["uniform", "normal"])
def test_densities_agree_with_each_other(space, noise):
    """E_q[p / q] = 1 for the densities of two flows, one of which samples."""
    p, q = (randomised(small(space, noise=n, width=16), 0.7) for n in ("normal", noise))
    for name, unit in p.named_buffers():
        unit.mul_(0.7 if name.endswith("noise.width") else 1)
    points, log_q = q.sample_with_log_prob(20_000, 2, 0)
    ratios = (p.log_prob(points, steps=2) - log_q).exp()
    assert abs(ratios.mean() - 1) < 0.01 + 4 * ratios.std() / math.sqrt(len(ratios)) < 0.2


def test_hutchinson_is_unbiased():
    flow, points = randomised(small(liefm.Power(so3, 3))), so3.uniform((1, 3))
    estimates = flow.log_prob(points.expand(2000, 3, 3, 3), steps=4, probes=1)
    assert estimates.std() > 0.01
    assert abs(estimates.mean() - flow.log_prob(points, steps=4)) < 4 * estimates.std() / math.sqrt(
        2000
    )


def test_maximum_likelihood_training():
    flow, points = small(sphere, width=24), blobs(sphere, 300, 0.3, 0.2)
    liefm.fit(flow, points, 25, objective="likelihood", batch_size=64, learning_rate=8e-3)
    assert -flow.log_prob(points).mean() < math.log(4 * math.pi) - 1.2


def test_a_cluster_three_kilometres_wide():
    width, flow = 3 / 6371, small(sphere, network=liefm.FourierMLP)
    points = sphere.act(so3.uniform(), sphere.from_coordinates(width * torch.randn(3000, 2)))
    liefm.fit(flow, points[500:], 200)
    assert -flow.log_prob(points[:500]).mean().item() == pytest.approx(
        math.log(2 * math.pi * math.e * width**2), abs=0.15
    )


def test_under_inference_mode():
    flow, points = trained(sphere)
    with torch.inference_mode():
        got = flow.log_prob(points[:5].clone(), steps=4)
        assert flow.sample_with_log_prob(3, 4)[1].isfinite().all()
    assert_close(got, flow.log_prob(points[:5], steps=4))


@pytest.mark.parametrize(
    ("space", "method", "better"),
    [
        (sphere, "coordinates", "invariant"),
        (half_plane, "group", "invariant"),
        (so3, "ambient", "group"),
        (liefm.torus(2), "coordinates", "group"),
    ],
    ids=str,
)
def test_no_density_names_the_method_to_use(space, method, better):
    flow = small(space, method)
    with pytest.raises(ValueError, match=f'use method="{better}"'):
        flow.log_prob(flow.sample(2))


@pytest.mark.parametrize("space", [sphere, half_plane, so3], ids=str)
def test_pushforward_integrates_to_1(space):
    law = liefm.Pushforward(
        Normal(torch.full((space.dim,), 0.3), 1.6 if space.compact else 0.6), space
    )
    points, weights = quadrature(space, 2**17)
    assert (law.log_prob(points).exp() * weights).sum().item() == pytest.approx(1, abs=0.01)
    assert space.contains(law.rsample((4, 2))).all()


@pytest.mark.parametrize("group", [so2, so3, se2, se3, sl2], ids=str)
def test_pushforward_counts_the_mass_that_wraps(group):
    """Importance sampling from a broad law, most of which wraps, finds a narrow one's mass."""
    zero = torch.zeros(group.dim, dtype=torch.float64)
    turning = torch.tensor([False, True, True] if group is sl2 else group.angular)
    broad = liefm.Pushforward(Normal(zero, torch.where(turning, 2.2, 1.0)), group)
    narrow = liefm.Pushforward(Normal(zero + 0.2, 0.7), group)
    points = broad.sample((200_000,))
    assert (narrow.log_prob(points) - broad.log_prob(points)).exp().mean().item() == pytest.approx(
        1, abs=0.04
    )


def test_pushforward_of_a_bounded_law():
    law = liefm.Pushforward(Uniform(torch.tensor([0.0]), torch.tensor([3 * math.pi])), so2)
    assert_close(
        law.log_prob(so2.exp(torch.tensor([[1.0], [-1.0]]))).exp(),
        torch.tensor([2.0, 1.0]) / (3 * math.pi),
    )


class Counting(torch.nn.Module):
    rows = 0

    def forward(self, x, t):
        self.rows = max(self.rows, len(x))
        return -x


def test_tiles_shrink_as_points_grow_and_steps_have_a_limit():
    flow = liefm.Flow(liefm.Power(Euclidean(1), 256), model=Counting())
    flow.log_prob(torch.randn(20, 256, 1), steps=1, probes=1)
    assert flow.model.rows == 3
    with pytest.raises(ValueError, match="log_prob: steps must be at most"):
        flow.log_prob(torch.randn(256, 1), steps=10**9)


def test_curves_on_sl2_have_the_velocity_that_is_learned():
    path = small(sl2).double().path
    x0, x1 = sl2.exp(torch.randn(2, 500, 3, dtype=torch.float64)).flatten(-2)
    states, velocities = zip(
        *(path.interpolate(x0, x1, x0.new_tensor(t)) for t in (0, 0.4, 0.4 + 1e-7, 1)), strict=True
    )
    assert_close((states[0], states[3]), (x0, x1))
    moved = sl2.difference(*(x.view(-1, 2, 2) for x in states[1:3])) / 1e-7
    assert_close(moved, velocities[1] * path.unit, atol=1e-3, rtol=1e-3)
