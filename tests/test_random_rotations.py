import math

import numpy as np
import pytest
import torch
from scipy import stats
from torch.testing import assert_close

from liefm import so2, so3, sphere


def heat_kernel_cdf(angle, sigma):
    """The textbook series, integrated term by term."""
    degree = np.arange(int(12 / sigma) + 5)
    weights = (2 * degree + 1) * np.exp(-degree * (degree + 1) * sigma**2 / 2)
    w = angle[:, None]
    return (w * (np.sinc(degree * w / np.pi) - np.sinc((degree + 1) * w / np.pi))) @ weights / np.pi


@pytest.mark.parametrize("sigma", [0.01, 0.2, 0.44, 0.46, 1.0, 2.5, 30.0])
def test_igso3_inverts_the_distribution_of_the_angle(sigma, dtype, device):
    quantiles = torch.linspace(0.001, 0.999, 60, dtype=dtype, device=device)
    g = so3._ops.igso3(torch.ones(3).to(quantiles), quantiles, sigma)
    angles = so3.log(g.double()).norm(dim=1).cpu().numpy()
    tolerance = 2e-6 if dtype == torch.float32 else 1e-8
    assert np.abs(heat_kernel_cdf(angles, sigma) - quantiles.cpu().numpy()).max() < tolerance


def test_igso3_is_isotropic_seeded_and_takes_a_sigma_an_element():
    sigma = torch.tensor([0.0, 1e-4, 0.1], dtype=torch.float64)
    draw = lambda: so3.igso3(sigma, (20_000, 3), generator=torch.Generator().manual_seed(1))  # noqa: E731
    state = torch.get_rng_state()
    assert torch.equal(draw(), draw())
    assert torch.equal(state, torch.get_rng_state())
    assert_close(so3.log(draw()).std(0), sigma[:, None].expand(3, 3), rtol=0.02, atol=0)
    assert so3.igso3(-1.0).isnan().all()
    assert so3.igso3(0.5, 7).shape == (7, 3, 3)


def test_uniform():
    generator = torch.Generator().manual_seed(0)
    g = so3.uniform(20_000, generator=generator, dtype=torch.float64)
    assert stats.kstest(so3.log(g).norm(dim=1), lambda w: (w - np.sin(w)) / np.pi).pvalue > 0.01
    assert g.mean(0).abs().max() < 0.02
    assert (
        stats.kstest(sphere.uniform(20_000, generator=generator)[:, 0], "uniform", (-1, 2)).pvalue
        > 0.01
    )
    angles = so2.log(so2.uniform(20_000, generator=generator))[:, 0]
    assert stats.kstest(angles, "uniform", (-math.pi, 2 * math.pi)).pvalue > 0.01


def test_pairwise_distance():
    a, b = so3.uniform((2, 5)), so3.uniform(7)
    want = so3.log(a[:, :, None].mT @ b).norm(dim=-1)
    assert_close(so3.pairwise_distance(a, b), want)
