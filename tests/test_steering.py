"""Guidance, inpainting and the stochastic sampler, on fields whose answers are known."""

import math

import pytest
import torch
from flows import ToNormal, randomised, small, still
from scipy import stats
from torch.testing import assert_close

import liefm
from liefm import Euclidean, Guidance, Hold, Power, Product, Stochastic, Tilt, se3, so3, torus

MEAN, COVARIANCE = torch.tensor([1.0, -0.5]), torch.tensor([[1.0, 0.9], [0.9, 1.0]])
NAN = math.nan


def normal_flow(space=None):
    return liefm.Flow(space or Euclidean(2), model=ToNormal(MEAN, COVARIANCE), frame=False)


def test_the_stochastic_sampler_keeps_a_normal_law():
    flow = normal_flow()
    x = flow.sample(6000, 10, 0, steer=Stochastic(3))
    assert_close((x.mean(0), x.T.cov()), (MEAN, COVARIANCE), atol=0.05, rtol=0)
    assert (x - flow.sample(6000, 10, 0)).std() > 0.5


class ToArcs(torch.nn.Module):
    """The field from the uniform law on the circle to a von Mises law, by quadrature."""

    def forward(self, x, t):
        here, t = torch.atan2(x[..., 1:], x[..., :1]), t[:, None, None]
        velocity = (torch.arange(200) + 0.5) / 100 * math.pi - math.pi
        weights = (2 * (here + (1 - t) * velocity).cos()).softmax(-1)
        return (weights * velocity).sum(-1, keepdim=True)


def test_the_stochastic_sampler_keeps_a_law_on_the_circle():
    x = liefm.Flow(torus(1), model=ToArcs()).sample(2000, 8, 0, steer=Stochastic(3, 0.6))
    assert stats.kstest(x[:, 0], stats.vonmises(2).cdf).pvalue > 0.01


@pytest.mark.parametrize(
    "space", [Euclidean(2), Power(Euclidean(1), 2), Product(Euclidean(1), Euclidean(1))], ids=str
)
def test_inpainting_approaches_the_conditional_of_a_correlated_normal(space):
    flow, held = normal_flow(space), torch.tensor([3.0, NAN]).view(space.shape)
    x = flow.sample(1500, seed=0, steer=Hold(held)).flatten(1)
    assert (x[:, 0] == 3).all()
    want = (-0.5 + 0.9 * 2, math.sqrt(1 - 0.9**2))
    assert (x[:, 1].mean().item(), x[:, 1].std().item()) == pytest.approx(want, abs=0.04)


class ToTwoPoints(torch.nn.Module):
    """The field to (-1, -1) with probability 0.1, and otherwise to (1, 1)."""

    def forward(self, x, t):
        t = t[:, None]
        odds = math.log(9) / 2 + t * x.sum(1, keepdim=True) / (1 - t) ** 2
        return (odds.tanh() - x) / (1 - t)


def test_inpainting_finds_a_rare_mode():
    flow, held = liefm.Flow(Euclidean(2), model=ToTwoPoints()), torch.tensor([-1.0, NAN])
    assert (flow.sample(1000, seed=0, steer=Hold(held))[:, 1] < -0.9).all()


def test_inpainting_through_a_frame_that_mixes_coordinates():
    data = torch.distributions.MultivariateNormal(100 + MEAN, 4 * COVARIANCE).sample((20_000,))
    flow = small(Euclidean(2), network=liefm.FourierMLP).adapt(data)
    flow.model = ToNormal(torch.zeros(2), torch.eye(2))
    x = flow.sample(1500, 8, 0, steer=Hold(torch.tensor([[105.0, NAN], [NAN, 99.5]])))
    want = torch.tensor([[105, 99.5 + 0.9 * 4], [101, 99.5]])
    assert_close(x.mean(1), want, atol=0.1, rtol=0)
    assert_close(x.std(1), 2 * math.sqrt(0.19) * (1 - torch.eye(2)), atol=0.08, rtol=0)


def test_factors_and_copies_are_held_in_the_datas_units():
    frame = Product(so3, Euclidean(3))
    points = frame.pack(so3.exp(0.1 * torch.randn(200, 3, 3)), 500 + 9 * torch.randn(200, 3, 3))
    flow = randomised(small(Power(frame, 3), network=liefm.FourierMLP).adapt(points), 0.5)
    motif = points[:2].clone()
    motif[:, 1], motif[0, 2, :9], motif[1, 2, 9:] = NAN, NAN, NAN
    steer = Hold(motif, rounds=2)
    x, known = flow.sample(5, 3, 0, steer=steer), ~motif[:, None].isnan().expand(-1, 5, -1, -1)
    assert torch.equal(x[known], motif[:, None].expand_as(x)[known])
    assert flow.space.contains(x).all()
    assert (x.std(1)[~known[:, 0]] > 0).all()
    chunks = flow.sample_chunks(5, 3, 0, steer=steer, chunk_size=3)
    assert_close(torch.cat(list(chunks)), x.flatten(0, 1), atol=1e-3, rtol=1e-5)


def test_a_motif_sets_the_length_and_is_put_on_its_space():
    flow, motifs = liefm.Flow(torus(1), model=ToArcs()), torch.tensor([[7.0, 0, 0], [-1.0, 0, 0]])
    x = flow.sample(2, 2, steer=Hold(motifs, torch.arange(3) == 0, rounds=1))
    assert_close(x[..., 0], torch.tensor([[7 - 2 * math.pi], [-1.0]]).expand(2, 2))


@pytest.mark.parametrize("warp", [None, 2])
def test_a_linear_tilt_of_a_normal_moves_its_mean_by_the_covariance(warp):
    class Warped(ToNormal):
        def forward(self, x, t):
            return super().forward(x, 1 - (1 - t) ** 2) * 2 * (1 - t[:, None])

    model = (Warped if warp else ToNormal)(MEAN, COVARIANCE)
    flow = liefm.Flow(Euclidean(2), model=model, warp=warp, frame=False)
    slopes = torch.tensor([[1.0, 0.5], [-2.0, 2.0]])
    with torch.inference_mode():
        x = flow.sample(4, seed=0, steer=Tilt(lambda x, a: (a * x).sum(-1), slopes))
    shift = x - flow.sample(8, seed=0).view(2, 4, 2)
    assert_close(shift, (slopes @ COVARIANCE)[:, None].expand_as(x), atol=0.01, rtol=0.04)


def test_a_tilt_of_the_uniform_sphere_is_within_twice_its_von_mises_fisher_mean():
    flow = still(small(liefm.sphere))
    height = flow.sample(1000, 8, 0, steer=Tilt(lambda x: 2 * x[:, 2]))[:, 2].mean()
    assert 1 < height / (1 / math.tanh(2) - 1 / 2) < 2


def test_guidance_mixes_the_two_fields():
    flow, context = normal_flow(), torch.tensor([[2.0, 1.0]])
    flow.loss(torch.randn(1, 2), context, context_dropout=0.1)

    def mixed(x, t):
        told, untold = (flow.velocity(x[None], t, context=c)[0] for c in (context, 0 * context))
        return untold + 3 * (told - untold)

    want = liefm.integrate(mixed, flow.noise(6, 0), steps=5)
    assert_close(flow.sample(6, 5, 0, context=context, steer=Guidance(3))[0], want)


def test_context_dropout_teaches_the_marginal():
    labels = (torch.arange(2000) % 2).float()
    flow = small(Euclidean(1), context=1)
    points = 4 * labels[:, None] + 0.5 * torch.randn(2000, 1)
    liefm.fit(flow, points, 400, context=labels, context_dropout=0.3, batch_size=256)
    right = [
        (flow.sample(1000, 10, 0, context=labels[:1], steer=Guidance(w)) < 2).float().mean()
        for w in (0, 1)
    ]
    assert right[0] == pytest.approx(0.5, abs=0.1)
    assert right[1] > 0.98


def test_bad_requests():
    flow, pose, zero = normal_flow(), se3.identity(), torch.zeros(1, 2)
    pose[:3, 3] = NAN
    for call, message in (
        (lambda: flow.sample(1, context=zero, steer=Guidance(2)), "trained with context_dropout"),
        (lambda: flow.loss(zero, zero, context_dropout=0.1), "equal the null context"),
        (lambda: flow.sample(1, steer=Tilt(lambda x: x)), "one differentiable value"),
        (lambda: small(se3).sample(1, steer=Hold(pose)), "whole factors or copies"),
        (lambda: small(so3).sample(1, steer=Hold(3 * torch.eye(3))), "whole factors or copies"),
        (lambda: small(so3, coupling="ot").sample(1, steer=Stochastic()), "cannot steer"),
        (
            lambda: flow.sample(1, context=zero, steer=Hold(torch.ones(3, 2))),
            "differ in their rows",
        ),
    ):
        with pytest.raises(ValueError, match=message):
            call()
