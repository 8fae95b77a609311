"""The laws that every group obeys, in whatever form it keeps its elements."""

import copy
import inspect
import math
import pickle

import pytest
import torch
from catalog import GROUPS, IN_QUATERNIONS
from test_own_spaces import rebuilt
from torch.testing import assert_close

from liefm import se3, sim3, so3
from liefm.flows.paths.charts import chart_for
from liefm.flows.paths.wrapping import winding, wrapped_log_prob
from liefm.kernels import backend

EVERY = [*GROUPS, *IN_QUATERNIONS, sim3]


@pytest.fixture(autouse=True)
def _no_compiler():
    with backend.use("torch"):
        yield


def matvec(m, v):
    return (m @ v.unsqueeze(-1)).squeeze(-1)


@pytest.mark.parametrize("group", [*EVERY, rebuilt(sim3)], ids=str)
def test_identity_adjoint_and_jacobians(group):
    u, v, d = 0.5 * torch.randn(3, 4, group.dim, dtype=torch.float64)
    g, one = group.exp(u), group.identity(4, dtype=u.dtype)
    assert torch.equal(one, group.exp(0 * u))
    assert one.is_contiguous()
    conjugated = group.compose(group.retract(g, v), group.inverse(g))
    assert_close(conjugated, group.exp(matvec(group.adjoint(g), v)))
    ahead, small = group.exp(u + 1e-7 * d), {"atol": 1e-6, "rtol": 0}
    assert_close(group.difference(g, ahead) / 1e-7, matvec(group.right_jacobian(u), d), **small)
    left = group.log(group.compose(ahead, group.inverse(g))) / 1e-7
    assert_close(matvec(group.left_jacobian(u, inverse=True), left), d, **small)
    assert_close(group.exp_volume(u), torch.linalg.det(group.right_jacobian(u)))
    assert_close(group.parallel_transport(one, g, u), u)


@pytest.mark.parametrize("group", IN_QUATERNIONS, ids=str)
def test_a_quaternion_and_its_negative_are_one_element(group):
    v = torch.randn(6, group.dim, dtype=torch.float64)
    v[:, -3:] *= (torch.tensor([1e-9, 1e-3, 1, 3, math.pi - 1e-9, 2]) / v[:, -3:].norm(dim=1))[
        :, None
    ]
    v[4, -3:] *= 1 - 1e-7  # the angles above were rounded to float32
    g = group.exp(v)
    flipped = torch.cat([g[:, :-4], -g[:, -4:]], 1)
    assert_close(group.log(flipped), v, atol=0, rtol=1e-13)
    assert_close(group.to_matrix(flipped), group.matrices.exp(v))
    assert_close(group.from_matrix(group.matrices.exp(v)), g)
    assert group.distance(g, flipped).max() < 1e-15
    assert group.contains(flipped).all()
    assert group.log(1.1 * g).isnan().all()


@pytest.mark.parametrize("group", [IN_QUATERNIONS[0], se3, sim3], ids=str)
def test_noise_has_the_density_that_it_claims(group):
    """The mean of q / p under p is 1 for any density q: here a wrapped normal."""
    chart = chart_for(group)
    x = chart.scatter(torch.randn(100_000, chart.normals), scale := torch.tensor(1.0))
    assert group.contains(x).all()
    normal = torch.distributions.Normal(0.1, 0.7)
    log_q = wrapped_log_prob(group, lambda v: normal.log_prob(v).sum(-1), x, turns=0)
    assert (log_q - chart.scatter_log_prob(x, scale)).exp().mean() == pytest.approx(1, abs=0.04)
    v = torch.randn(20, group.dim, dtype=torch.float64)
    assert_close(group.difference(group.exp(v), group.exp(v + winding(group, v))), 0 * v)


def test_sim3_at_extreme_scales():
    v = torch.tensor([1.0, -2, 3, 0.3, -0.4, 1.2, 0]).repeat(5, 1)
    v[:, 6] = torch.tensor([-35.0, -8, 8, 35, 100])
    assert_close(sim3.log(sim3.exp(v))[:4], v[:4])
    assert sim3.exp(v)[4].isnan().all()
    stretched, mirrored = torch.diag_embed(torch.tensor([[2.0, 1, 1, 1], [-1, -1, -1, 1]]))
    assert sim3.log(torch.stack([stretched, mirrored])).isnan().all()


@pytest.mark.parametrize("group", EVERY, ids=str)
def test_methods_come_with_help_and_keywords_and_survive_pickling(group):
    assert list(inspect.signature(group.retract).parameters) == ["g", "v", "h"]
    assert f"v (..., {group.dim})" in group.exp.__doc__
    v = torch.ones(group.dim)
    assert_close(group.retract(v=v, g=group.identity()), pickle.loads(pickle.dumps(group.exp))(v))
    assert copy.deepcopy(group) is group


def test_bad_arguments():
    with pytest.raises(ValueError, match=r'se3.quaternions: order must be "xyzw" or "wxyz"'):
        se3.quaternions("zyxw")
    with pytest.raises(TypeError, match=r"so3.identity: dtype must be floating-point"):
        so3.identity(dtype=torch.int64)
    assert se3.from_parts(2 * so3.identity(), torch.zeros(3)).isnan().all()
