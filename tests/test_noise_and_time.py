"""Noise laws, warps, time laws and grids."""

import math

import pytest
import torch
from flows import ToNormal, blobs, randomised, small, still
from torch.distributions import Beta, Normal, Uniform, VonMises
from torch.testing import assert_close

import liefm
from liefm import IGSO3, Euclidean, Power, Product, se3, so3, sphere, torus


@pytest.mark.parametrize("sigma", [0.05, 0.7, 1.5, 20.0])
def test_the_igso3_density_is_its_character_series(sigma):
    angle = torch.tensor([1e-7, 0.03, 0.2, 1.0, 3.1], dtype=torch.float64)[
        : 3 if sigma < 0.1 else 5
    ]
    k = torch.arange(400.0, dtype=torch.float64)[:, None]
    terms = (2 * k + 1) * (-k * (k + 1) * sigma**2 / 2).exp() * ((k + 0.5) * angle).sin()
    want = terms.sum(0) / (angle / 2).sin() / so3.volume
    rotations = so3.exp(angle[:, None] * torch.tensor([0.6, 0, 0.8], dtype=torch.float64))
    assert_close(IGSO3(sigma).log_prob(rotations), want.log(), atol=1e-6, rtol=0)


def test_a_flow_that_stands_still_has_the_law_of_its_noise():
    law, rotations = Normal(torch.tensor([50.0, 0, 0]), 3.0), IGSO3(0.5)
    data = se3.from_parts(so3.exp(0.01 * torch.randn(300, 2, 3)), 0.1 * torch.randn(300, 2, 3))
    flow = small(Power(se3, 2), network=liefm.FourierMLP, noise=(rotations, law))
    x = still(flow.adapt(data)).sample(3000, 1, 0)
    R, p = se3.to_parts(x)
    assert_close((p.mean((0, 1)), p.std((0, 1))), (law.mean, law.stddev), atol=0.15, rtol=0)
    assert so3.log(R).std().item() == pytest.approx(0.5, abs=0.02)
    want = rotations.log_prob(R[:5]) + law.log_prob(p[:5]).sum(-1)
    mask = torch.tensor([True, False]).expand(5, 2)
    assert_close(flow.log_prob(x[:5], steps=1), want.sum(1), atol=1e-3, rtol=0)
    assert_close(flow.log_prob(x[:5], mask=mask, steps=1), want[:, 0], atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("space", "law", "point", "value"),
    [
        (Euclidean(2), Uniform(0.0, 2.0), [1.0, 0.5], -math.log(4)),
        (Euclidean(2), Uniform(0.0, 2.0), [1.0, 2.5], -math.inf),
        (torus(2), VonMises(0.0, 1.0), [0.0, math.pi], -2 * math.log(2 * math.pi * 1.2660659)),
    ],
)
def test_a_law_of_single_numbers_serves_each_coordinate(space, law, point, value):
    got = still(small(space, noise=law)).log_prob(torch.tensor(point), steps=1)
    assert got.item() == pytest.approx(value, abs=1e-4)


def test_a_seed_and_an_index_fix_a_laws_sample():
    flow, state = randomised(small(so3, noise=IGSO3(1.0))), torch.get_rng_state()
    want = flow.sample(4000, 1, 5)
    assert_close(torch.cat(list(flow.sample_chunks(4000, 1, 5, chunk_size=701))), want)
    assert_close(flow.transport(flow.noise(3, 5), steps=1), want[:3])
    assert len(want.flatten(1).unique(dim=0)) == 4000
    assert flow.sample(0, seed=0).shape == (0, 3, 3)
    assert torch.equal(state, torch.get_rng_state())


def test_one_data_set_flows_to_another(tmp_path):
    source, target = 0.5 * torch.randn(2000, 1) + 20, 2 * torch.randn(2000, 1) + 30
    flow = small(Euclidean(1), noise=source.numpy())
    liefm.fit(flow, target, 400, batch_size=128)
    flow.save(tmp_path / "model")
    with pytest.raises(ValueError, match=r"load\(path, noise=...\)"):
        liefm.load(tmp_path / "model")
    x = liefm.load(tmp_path / "model", noise=source.numpy()).sample(1000, seed=0)
    assert (x.mean().item(), x.std().item()) == pytest.approx((30, 2), abs=0.6)
    with pytest.raises(ValueError, match="noise has no `log_prob`"):
        flow.log_prob(x)


def test_centred_noise_has_no_centroid_and_the_density_of_its_subspace(tmp_path):
    space, mask = Power(se3, 4), torch.arange(4) < torch.tensor([[4], [2]])
    shifts = 100 * torch.randn(2000, 1, 3)
    data = se3.from_parts(so3.uniform((2000, 4)), 5 * torch.randn(2000, 4, 3) + shifts)
    flow = small(space, noise=(IGSO3(1.5), "centred")).adapt(data)
    scale = flow.frame[1].scale[0].item()
    assert scale == pytest.approx(5 * 0.75**0.5, rel=0.03)

    randomised(flow, 0.5).save(tmp_path / "model")
    x, values = liefm.load(tmp_path / "model").sample_with_log_prob(3, 4, 0, mask=mask)
    R, p = se3.to_parts(x)
    p = p * mask[:, None, :, None]
    assert p.sum(2).abs().max() < 1e-4
    moved = se3.from_parts(R, p + 7)
    assert_close(flow.log_prob(moved, mask=mask, steps=4), values, atol=0.02, rtol=0)

    dimensions = 3 * (mask.sum(1, keepdim=True) - 1)
    want = (
        -p.square().sum((2, 3)) / (2 * scale**2) - dimensions * math.log(2 * math.pi * scale**2) / 2
    )
    want += (IGSO3(1.5).log_prob(R) * mask[:, None]).sum(2)
    assert_close(still(flow).log_prob(x, mask=mask, steps=1), want, atol=1e-3, rtol=0)


@pytest.mark.parametrize("warp", [3, lambda t: 1 - (1 - t) ** 3])
def test_rotation_and_translation_keep_their_own_times(warp):
    points, t = blobs(se3, 16), torch.rand(16)
    noisy = small(se3, warp=(warp, None), frame=False).corrupt(points, t)
    (R0, p0), (R1, p1) = se3.to_parts(noisy.x0), se3.to_parts(points)
    R, turn = so3.interpolate(R0, R1, 1 - (1 - t) ** 3)
    assert_close(noisy.xt, se3.from_parts(R, p0.lerp(p1, t[:, None])), atol=1e-4, rtol=0)
    want = torch.cat([so3.act(R.mT, p1 - p0), 3 * (1 - t[:, None]) ** 2 * turn], 1)
    assert_close(noisy.velocity, want, atol=1e-3, rtol=0)


def test_a_predicted_endpoint_is_approached_at_each_factors_pace():
    class Origin(torch.nn.Module):
        def forward(self, x, t):
            return 0 * x

    space = Power(Product(Euclidean(1), Euclidean(1)), 2)
    flow = liefm.Flow(space, model=Origin(), warp=(3, None), prediction="endpoint")
    halfway = flow.transport(torch.ones(1, 2, 2), 0, 0.5, solver="rk4")
    assert_close(halfway, torch.tensor([0.125, 0.5]).expand(1, 2, 2))
    assert_close(flow.endpoint(halfway, 0.5), 0 * halfway)


def test_time_laws_and_grids_reach_the_network():
    flow, times = small(sphere), []
    flow.model.register_forward_pre_hook(lambda module, given: times.append(given[1]))
    liefm.fit(flow, sphere.uniform(100), 2, times=Beta(9.0, 1.0))
    assert torch.cat(times).mean().item() == pytest.approx(0.9, abs=0.01)
    times.clear()
    flow.sample(1, [0, 0.75, 0.875, 1], solver="euler")
    assert torch.cat(times).tolist() == [0, 0.75, 0.875]

    exact = liefm.Flow(Euclidean(1), model=ToNormal(torch.ones(1), torch.eye(1)), frame=False)
    x = exact.transport(torch.ones(1, 1), 1, 0, steps=torch.linspace(1, 0, 9) ** 2, solver="rk4")
    assert x.item() == pytest.approx(0, abs=1e-3)


def test_bad_requests():
    for call, message in (
        (lambda: small(so3, noise=Normal(0.0, 1.0)), r"samples have shape \(\)"),
        (lambda: small(sphere, noise=Normal(torch.zeros(3), 1.0)), "not all points of sphere"),
        (lambda: small(so3, noise="gaussian"), "noise must be one of"),
        (lambda: small(so3, noise="centred"), "is for a Power"),
        (lambda: small(Power(so3, 2), noise="centred"), "no positions"),
        (lambda: small(se3, warp=(1, 2, 3)), "one entry for each factor"),
        (lambda: small(so3, warp=(1, 2)), "no factors"),
        (lambda: small(so3, warp=torch.cos), "must rise from 0"),
        (lambda: small(so3).sample(1, [0, 0.5, 0.4, 1]), "must lead from 0 to 1"),
        (lambda: liefm.fit(small(so3), so3.uniform(4), times=Normal(0.0, 1.0)), r"in \[0, 1\]"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
