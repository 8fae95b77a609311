"""User-defined groups and quotients, against the built-in ones that they can rebuild."""

import math

import pytest
import torch
from flows import blobs, randomised, small
from torch.testing import assert_close

import liefm
from liefm import se3, sl2, so3, sphere


def rebuilt(group):
    return liefm.MatrixGroup(f"my_{group}", group.hat(torch.eye(group.dim)), group.volume)


def twisted_lift(x):
    return sphere.lift(sphere.normalize(x)) @ so3.exp(torch.tensor([0, 0, 1.0]).to(x) * x[..., :1])


OWN_SPHERE = liefm.Quotient(
    "my_sphere", rebuilt(so3), torch.tensor([0, 0, 1.0]), twisted_lift, 4 * math.pi
)


@pytest.mark.parametrize("group", [so3, sl2, se3], ids=str)
def test_a_matrix_group_matches_the_kernels(group):
    own = rebuilt(group)
    v = torch.randn(50, group.dim, dtype=torch.float64) * (0.4 if group is sl2 else 1.2)
    v[0] = torch.eye(group.dim)[1]  # a shear, where the group has one
    g, t = group.exp(v), torch.rand(50, dtype=torch.float64)
    assert_close(own.exp(v), g)
    assert_close(own.log(g), group.log(g))
    assert_close(own.exp_volume(v), group.exp_volume(v))
    assert_close(own.interpolate(g, g.flip(0), t), group.interpolate(g, g.flip(0), t))
    assert own.contains(g).all()
    assert not own.contains(1.1 * g).any()


def test_no_logarithm_and_bad_bases():
    assert rebuilt(sl2).log(torch.tensor([[-2.0, 0], [0, -0.5]])).isnan().all()
    with pytest.raises(ValueError, match="closed under the commutator"):
        liefm.MatrixGroup("open", so3.hat(torch.eye(3))[:2])


def test_a_quotient_does_not_depend_on_its_lift():
    x, y = sphere.uniform((2, 100), dtype=torch.float64)
    v = sphere.log(x, y)
    assert_close(OWN_SPHERE.log(x, y), v, atol=1e-5, rtol=0)
    assert_close(OWN_SPHERE.generator(x, v), sphere.generator(x, v))
    assert_close(OWN_SPHERE.exp(x, v), y)
    assert_close(OWN_SPHERE.distance(x, y), sphere.distance(x, y), atol=1e-5, rtol=0)
    assert_close(OWN_SPHERE.exp_volume(v[:, :2]), sphere.exp_volume(v[:, :2]))
    assert OWN_SPHERE.uniform(20_000).mean(0).abs().max() < 0.02
    flow = randomised(small(sphere))
    own = liefm.Flow(OWN_SPHERE, model=flow.model)
    assert_close(own.log_prob(x[:9], steps=4), flow.log_prob(x[:9], steps=4), atol=1e-4, rtol=0)


def test_a_group_that_is_not_unimodular_has_a_normalised_density():
    affine = liefm.MatrixGroup("affine", torch.tensor([[[1.0, 0], [0, 0]], [[0, 1], [0, 0]]]))
    flow = randomised(small(affine, width=16), 1.5)
    flow.path.unit.fill_(0.4)
    s, b = torch.cartesian_prod(torch.linspace(-2.5, 2.5, 50), torch.linspace(-4, 4, 80)).T
    g = torch.stack([s.exp(), b, 0 * b, 0 * b + 1], 1).view(-1, 2, 2)
    mass = (
        (flow.log_prob(g, steps=2) - s).exp().sum() * (5 / 49) * (8 / 79)
    )  # left Haar: da db / a^2
    assert mass.item() == pytest.approx(1, abs=0.01)


def test_saving_needs_the_space_again(tmp_path):
    flow = small(OWN_SPHERE)
    liefm.fit(flow, blobs(sphere, 40), 2, batch_size=16)
    flow.save(tmp_path / "own")
    with pytest.raises(ValueError, match=r"load\(path, space=...\)"):
        liefm.load(tmp_path / "own")
    assert torch.equal(
        liefm.load(tmp_path / "own", space=OWN_SPHERE).sample(5, 2, 0), flow.sample(5, 2, 0)
    )
