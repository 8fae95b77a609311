"""`mean`, `align` and `parallel_transport`."""

import pytest
import torch
from catalog import SPACES
from scipy.spatial.transform import Rotation
from test_own_spaces import OWN_SPHERE, rebuilt
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import liefm
from liefm import half_plane, se2, se3, sim3, so2, so3, sphere
from liefm.flows.paths.charts import chart_for
from liefm.geometry import Group
from liefm.kernels import backend

WIDE = {"dtype": torch.float64}


@pytest.fixture
def no_compiler():
    """Spares a test the kernels that are compiled at first use."""
    with backend.use("torch"):
        yield


def cluster(space, batch, spread):
    centre = space.group.exp(torch.randn(space.group.dim, **WIDE))
    x = space.from_coordinates(spread * torch.randn(*batch, space.dim, **WIDE))
    return space.compose(centre, x) if isinstance(space, Group) else space.act(centre, x)


def imbalance(space, mean, x, weights):
    """The weighted average of the points' logarithms at the mean, which defines it."""
    mean = mean.double().unsqueeze(-len(space.shape) - 1)
    logs = (
        space.difference(mean, x)
        if isinstance(space, Group)
        else space.log(mean, x) / chart_for(space).ruler(mean)
    )
    return ((logs * weights[..., None]).sum(-2) / weights.sum(-1, keepdim=True)).abs().max()


@pytest.mark.usefixtures("no_compiler")
@pytest.mark.parametrize("space", [*SPACES.values(), rebuilt(se2), OWN_SPHERE], ids=str)
def test_the_mean_balances_the_logarithms(space):
    x, weights = cluster(space, (2, 30), 0.4), torch.rand(2, 30, **WIDE)
    assert imbalance(space, space.mean(x, weights), x, weights) < 1e-12
    assert imbalance(space, space.mean(x.float(), weights), x, weights) < 2e-5


@pytest.mark.parametrize(
    ("space", "spread"), [(so3, 1.0), (sphere, 1.0), (half_plane, 5.0)], ids=str
)
def test_the_mean_of_broad_data_is_a_minimum(space, spread):
    x = cluster(space, (40, 100), spread)
    mean = space.mean(x)
    assert imbalance(space, mean, x, torch.ones(100)) < 1e-9

    def cost(m):
        return space.distance(m.unsqueeze(1), x).square().mean(1)

    for _ in range(5):
        nearby = space.retract(mean, 1e-5 * torch.randn(40, space.group.dim, **WIDE))
        assert (cost(nearby) >= cost(mean) - 1e-12).all()


@pytest.mark.usefixtures("no_compiler")
@pytest.mark.parametrize("space", [so3, se2, sphere, half_plane, OWN_SPHERE], ids=str)
def test_derivatives_of_the_mean(space):
    v, weights = 0.5 * torch.randn(4, space.dim, **WIDE), torch.rand(4, **WIDE) + 0.1

    def f(v, weights):
        return space.mean(space.from_coordinates(v), weights)

    assert gradcheck(f, (v.requires_grad_(), weights.requires_grad_()), fast_mode=True)


def test_means_of_awkward_data():
    g = so3.uniform(2, **WIDE)
    assert_close(so3.mean(g, torch.tensor([3, 1])), so3.interpolate(*g, 0.25)[0])
    assert_close(torch.vmap(so3.mean)(g[None]), so3.mean(g[None]))
    assert so3.mean(g, torch.tensor([2.0, -1])).isnan().all()
    assert so3.mean(torch.stack([g, 2 * g])).isnan().all((1, 2)).tolist() == [False, True]
    assert sphere.contains(sphere.mean(torch.tensor([[0, 0, 1.0], [0, 0, -1]])))
    group = so3.quaternions("xyzw")
    q = group.from_matrix(g) * torch.tensor([[1], [-1]])
    with backend.use("torch"):
        assert_close(group.to_matrix(group.mean(q)), so3.mean(g))
    space = liefm.Power(liefm.Product(so3, liefm.Euclidean(1)), 1)
    points = space.factor.pack(g, torch.tensor([[1.0], [3.0]], **WIDE))[:, None]
    assert_close(space.mean(points)[0], torch.cat([so3.mean(g).flatten(), g.new_tensor([2])]))
    with pytest.raises(ValueError, match=r"so3.mean: there are no points"):
        so3.mean(g[:0])
    with pytest.raises(ValueError, match=r"so3.mean: weights \(3,\) do not fit"):
        so3.mean(g, torch.ones(3))


@pytest.mark.usefixtures("no_compiler")
@pytest.mark.parametrize("group", [s for s in SPACES.values() if hasattr(s, "align")], ids=str)
def test_align_finds_the_least_squares_motion(group):
    n = 2 if group.name.endswith("2") else 3
    g, x = group.exp(torch.randn(3, 1, group.dim, **WIDE)), torch.randn(20, n, **WIDE)
    weights, y = torch.rand(3, 20, **WIDE), group.act(g, x)
    assert_close(group.act(group.align(x, y)[:, None], x), y)
    y = y + 0.3 * torch.randn_like(y)
    v = torch.zeros(3, group.dim, **WIDE, requires_grad=True)
    moved = group.act(group.retract(group.align(x, y, weights), v)[:, None], x)
    (slope,) = torch.autograd.grad(((moved - y).square().sum(-1) * weights).sum(), v)
    assert slope.abs().max() < 1e-11


def test_align_agrees_with_scipy_and_never_mirrors():
    x, weights = torch.randn(30, 3, **WIDE), torch.rand(30, **WIDE)
    y = x * torch.tensor([1, 1, -1]) + 0.1 * torch.randn_like(x)
    want = Rotation.align_vectors(y.numpy(), x.numpy(), weights.numpy())[0].as_matrix()
    assert_close(so3.align(x, y, weights), torch.from_numpy(want))
    inputs = [a[:5].clone().requires_grad_() for a in (x, y, weights)]
    assert gradcheck(sim3.align, inputs, fast_mode=True)
    assert gradgradcheck(se3.align, inputs, fast_mode=True)
    with pytest.raises(ValueError, match=r"se3.align: x has 30 points and y has 5"):
        se3.align(x, y[:5])


@pytest.mark.parametrize("width", [1e-2, 1e-4])
def test_align_on_a_nearly_straight_track_far_from_the_origin(width):
    track = torch.randn(500, 3, **WIDE) * torch.tensor([1, width, width])
    g = se3.exp(torch.randn(6, **WIDE))
    x = so3.act(so3.uniform(**WIDE), track) + 3
    with torch.autocast("cpu", torch.bfloat16):
        got = se3.align(x.float(), se3.act(g, x).float())
    assert got.dtype == torch.float32
    assert so3.distance(got[:3, :3].double(), g[:3, :3]) < 1e-7 / width


@pytest.mark.parametrize("space", [sphere, half_plane, OWN_SPHERE], ids=str)
def test_transport_keeps_lengths_and_follows_the_geodesic(space):
    x, y = space.from_coordinates(torch.randn(2, 50, 2, **WIDE))
    if space is sphere:
        y[:8] = sphere.normalize(-x[:8] + y[:8] * torch.logspace(-9, -2, 8, **WIDE)[:, None])
        y[8], y[9] = -x[8], x[9]
    v = space.log(x, x.roll(1, 0))
    moved = space.parallel_transport(x, y, v)
    assert_close(
        (moved / chart_for(space).ruler(y)).norm(dim=1), (v / chart_for(space).ruler(x)).norm(dim=1)
    )
    assert_close(space.velocity(y, space.generator(y, moved)), moved)
    assert_close(space.exp(y, -space.parallel_transport(x, y, space.log(x, y))), x)


def test_compiled_and_transformed():
    def f(x, y):
        g = sim3.align(x, y, y[..., 0].abs())
        return g.sin().sum() + so2.mean(so2.exp(0.3 * x[..., :1])).sin().sum()

    x, y = torch.randn(2, 2, 6, 3, **WIDE)
    with backend.use("torch"):
        want = torch.autograd.grad(f(x.requires_grad_(), y), x)[0]
        assert_close(torch.vmap(torch.func.grad(f))(x, y), want)
        compiled = torch.compile(f, fullgraph=True, backend="eager")
        assert_close(torch.autograd.grad(compiled(x, y), x)[0], want)
