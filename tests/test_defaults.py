"""The default flow, briefly trained, on every kind of space and shape of data."""

import laws
import pytest
import torch
from torch.distributions import Normal

import liefm
from liefm import Power, se3, sl2, so3


@pytest.mark.parametrize("shape", laws.SHAPES)
@pytest.mark.parametrize("space", laws.SPACES, ids=str)
def test_samples_match_the_data(space, shape):
    """So short a run still blurs the data, and most where it is peaked: bench/defaults.py has the
    full runs."""
    law, flow = laws.Law(space, shape), liefm.Flow(space)
    data, test = law.data(2000), law.sample(64)
    liefm.fit(flow, data, 250 if shape == "two modes" else 60, batch_size=128, validation=0)
    samples = flow.sample(500, 10, seed=0)
    assert space.contains(samples).all()
    median, spread, share = laws.mismatch(law, samples, data)
    assert median < 0.3
    assert spread < (2.5 if shape == "heavy tails" else 2.0)
    assert share < 0.1
    excess = law.log_prob(test) - flow.log_prob(test, steps=8)
    assert -0.2 < excess.mean() < 0.4 + 0.2 * space.dim


@pytest.mark.parametrize(("scale", "excess"), [(0.5, 0.2), (1.0, 0.2), (2.5, 0.8)])
def test_the_exponential_of_a_normal_on_sl2(scale, excess):
    flow, law = liefm.Flow(sl2), liefm.Pushforward(Normal(torch.zeros(3).double(), scale), sl2)
    liefm.fit(flow, law.sample((5000,)).float(), 300, batch_size=128)
    assert sl2.contains(flow.sample(2000, 10, seed=0)).all()
    test = law.sample((256,))
    assert abs((law.log_prob(test) - flow.log_prob(test, steps=12)).mean()) < excess


def test_many_rotations_about_a_template():
    template, flow = so3.uniform(128), liefm.Flow(Power(so3, 128))
    liefm.fit(flow, so3.retract(template, 0.15 * torch.randn(500, 128, 3)), 10, batch_size=32)
    distance = so3.distance(flow.sample(32, 5, seed=0), template).mean()
    assert distance.item() == pytest.approx(0.24, abs=0.03)


def test_the_default_network_grows_linearly_with_the_copies():
    sizes = [
        sum(x.nbytes for x in liefm.Flow(Power(se3, count)).state_dict().values())
        for count in (256, 512)
    ]
    assert sizes[1] < min(2 * sizes[0], 100e6)
