"""The laws of the spaces of any dimension, against SciPy and closed forms.

Each family has one size that is fused and one that is not.
"""

import copy
import math
import pickle

import numpy as np
import pytest
import torch
from scipy import linalg
from scipy.spatial.transform import Rotation
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import liefm
from liefm import SO, SPD, Grassmann, Hyperbolic, Sphere, Stiefel, so2, so3, sphere
from liefm.kernels import backend

WIDE = {"dtype": torch.float64}
CUBIC = so3.modulo("O")
FUSED = [Sphere(4), Hyperbolic(3), Stiefel(3, 2), Grassmann(5, 2), SPD(2)]
BATCHED = [Sphere(70), Hyperbolic(70), Stiefel(14, 5), Grassmann(9, 7), SPD(7)]
QUOTIENTS = [*FUSED, *BATCHED, CUBIC]
GROUPS = [SO(4), SO(7), Hyperbolic(3).group, SPD(2).group]


@pytest.fixture(autouse=True)
def _no_compiler(request):
    """The kernels' programs, run op by op. One test compiles them."""
    with backend.use(backend.current() if "compiled" in request.node.name else "torch"):
        yield


def coordinates(space, count, length=1.0):
    v = torch.randn(count, space.dim, **WIDE)
    return length * v / v.norm(dim=1, keepdim=True) * torch.rand(count, 1, **WIDE)


def points(space, count):
    if isinstance(space, Stiefel):  # its logarithm takes hundreds of rounds between far points
        return space.act(
            space.group.uniform(**WIDE), space.from_coordinates(coordinates(space, count, 0.5))
        )
    if space.compact:
        return space.uniform(count, **WIDE)
    return space.from_coordinates(coordinates(space, count, 2.0))


def velocities(space, x, v):
    return torch.einsum("bd,bd...->b...", v, space.frame(x))


def by_scipy(function, *batches):
    return torch.tensor(
        np.array([function(*(x.numpy() for x in row)) for row in zip(*batches, strict=True)])
    )


def true_distance(space, x, y):
    if space is CUBIC:
        turns = Rotation.from_matrix(x.T @ y) * Rotation.create_group("O")
        return turns.magnitude().min()
    return {
        Sphere: lambda: np.arccos(x @ y),
        Hyperbolic: lambda: np.arccosh(x[0] * y[0] - x[1:] @ y[1:]),
        Grassmann: lambda: np.linalg.norm(linalg.subspace_angles(x, y)),
        SPD: lambda: np.linalg.norm(np.log(linalg.eigvalsh(x, y))),
    }[type(space)]()


def same_points(space, x, y, **tolerances):
    if isinstance(space, Grassmann):
        x, y = x @ x.mT, y @ y.mT
    assert_close(CUBIC.closest(x, y) if space is CUBIC else x, y, **tolerances)


@pytest.mark.parametrize("space", QUOTIENTS, ids=str)
def test_geodesics_are_the_horizontal_exponentials(space):
    x, u = points(space, 6), coordinates(space, 6, 0.7)
    v = velocities(space, x, u)
    xi = space.generator(x, v)
    y = space.exp(x, v)
    assert space.contains(torch.cat([x, y])).all()
    assert_close(y, space.act(by_scipy(linalg.expm, space.group.hat(xi)), x))
    assert_close(space.retract(x, 2 * xi, 0.5), y)
    assert_close(space.velocity(x, xi), v)
    assert_close(space.log(x, y), v)
    assert_close(space.distance(x, y), u.norm(dim=1))
    assert_close(space.to_coordinates(space.from_coordinates(u)), u)
    same_points(space, space.project(space.lift(x)), x)
    assert space.group.contains(space.lift(x)).all()
    assert_close(space.exp(x, 0 * v), x)


@pytest.mark.parametrize("space", QUOTIENTS, ids=str)
def test_far_points(space):
    x, y = points(space, 4), points(space, 4)
    v = space.log(x, y)
    same_points(space, space.exp(x, v), y)
    if not isinstance(space, Stiefel):
        truth = by_scipy(lambda a, b: true_distance(space, a, b), x, y)
        assert_close(space.distance(x, y), truth)
        assert_close(space.distance(x.float(), y.float()), truth.float(), atol=1e-5, rtol=1e-5)
    same_points(space, space.exp(y, -space.parallel_transport(x, y, v)), x)
    w = velocities(space, x, u := coordinates(space, 4, 0.5))
    assert_close(space.distance(y, space.exp(y, space.parallel_transport(x, y, w))), u.norm(dim=1))


def test_the_stiefel_logarithm_of_far_points_is_horizontal():
    space = Stiefel(11, 4)
    x, y = space.uniform((2, 2), **WIDE)
    assert_close(space.exp(x, space.log(x, y)), y)


@pytest.mark.parametrize(
    "space", [s for s in [*FUSED, CUBIC] if not isinstance(s, Stiefel)], ids=str
)
def test_transport_is_parallel(space):
    """Over a short step, the pole ladder's error is of third order; on these spaces it is exact."""
    x = points(space, 3)
    y = space.exp(x, velocities(space, x, coordinates(space, 3, 0.5)))
    v = velocities(space, x, coordinates(space, 3, 0.1))
    middle = space.exp(x, 0.5 * space.log(x, y))
    mirrored = space.exp(middle, -space.log(middle, space.exp(x, v)))
    assert_close(space.parallel_transport(x, y, v), -space.log(y, mirrored))


@pytest.mark.parametrize("space", [*FUSED, CUBIC, SO(4)], ids=str)
def test_exp_volume_is_the_determinant(space):
    v = coordinates(space, 1, 0.7)[0]
    g = space.group.inverse(space.lift(space.from_coordinates(v)))
    move = space.compose if space is space.group else space.act
    steps = 1e-5 * torch.eye(space.dim, **WIDE)
    ahead, behind = (
        space.to_coordinates(move(g, space.from_coordinates(v + s))) for s in (steps, -steps)
    )
    assert_close(space.exp_volume(v), ((ahead - behind) / 2e-5).det().abs())


def test_volumes_and_uniform_points():
    assert Sphere(2).volume == pytest.approx(4 * math.pi)
    assert SO(3).volume == Stiefel(3, 2).volume == pytest.approx(so3.volume)
    assert Grassmann(3, 1).volume == pytest.approx(2 * math.pi)
    assert Grassmann(4, 2).volume == pytest.approx(2 * math.pi**2)
    assert CUBIC.volume == pytest.approx(so3.volume / 24)
    for space in (Sphere(4), SO(5), Stiefel(5, 2), Grassmann(5, 2)):
        x = space.uniform(8000).flatten(1)
        assert x.mean(0).abs().max() < 0.025
        assert_close(x.T @ x / len(x), torch.eye(x.shape[1]) / 5, atol=0.015, rtol=0)
    assert SO(5).contains(SO(5).uniform(50)).all()


def test_small_sizes_have_the_conventions_of_the_built_in_spaces():
    for group, known in ((SO(2), so2), (SO(3), so3)):
        v = torch.randn(9, group.dim, **WIDE)
        assert_close(group.exp(v), known.exp(v))
        assert_close(group.log(known.exp(v)), known.log(known.exp(v)))
    x = torch.cat([sphere.uniform(9, **WIDE), torch.eye(3, **WIDE), -torch.eye(3, **WIDE)])
    assert_close(Sphere(2).lift(x), sphere.lift(x))
    assert_close(Sphere(2).log(x, -x), sphere.log(x, -x))
    assert_close(Sphere(2).generator(x, x.flip(0)), sphere.generator(x, x.flip(0)))


@pytest.mark.parametrize("group", GROUPS, ids=str)
def test_groups(group):
    u, v = coordinates(group, 4, 2.0), coordinates(group, 4)
    g = group.exp(u)
    assert_close(g, by_scipy(linalg.expm, group.hat(u)))
    assert_close(group.log(g), u)
    assert_close(group.difference(g, group.retract(g, v)), v)
    assert_close(group.compose(g, group.inverse(g)), group.identity(4, **WIDE))
    conjugated = group.compose(group.retract(g, v), group.inverse(g))
    assert_close(conjugated, group.exp((group.adjoint(g) @ v.unsqueeze(-1))[..., 0]))
    moved = group.difference(g, group.exp(u + 1e-7 * v)) / 1e-7
    assert_close(moved, (group.right_jacobian(u) @ v.unsqueeze(-1))[..., 0], atol=1e-6, rtol=0)
    assert_close(group.cumulative(g)[-1], torch.linalg.multi_dot(list(g)))
    assert_close(group.normalize(g), g)
    assert group.contains(group.normalize(torch.randn(20, *group.shape, **WIDE))).all()


@pytest.mark.parametrize("group", [SO(4), SO(5)], ids=str)
def test_the_logarithm_near_half_turns(group, dtype):
    gaps = [0, 1e-12, 1e-9, 1e-7, 1e-5, 1e-3, 1e-2, 1, math.pi]
    angles = math.pi - torch.cartesian_prod(*[torch.tensor(gaps, **WIDE)] * 2)
    g = group.identity(len(angles), **WIDE)
    g[:, :2, :2], g[:, 2:4, 2:4] = so2.exp(angles[..., None]).unbind(1)
    axes = group.uniform(len(g), **WIDE)
    g, angles = torch.cat([g, axes @ g @ axes.mT]), angles.repeat(2, 1)
    v, eps = group.log(g.to(dtype)).double(), torch.finfo(dtype).eps
    error = (group.exp(v) - g).abs().amax((1, 2))
    one_plane = angles.amin(1) < 3
    assert error[one_plane].max() < 50 * eps
    assert error.max() < 20 * eps**0.5
    assert_close(v.norm(dim=1), angles.norm(dim=1), atol=eps**0.5, rtol=0)


@pytest.mark.parametrize("space", [Stiefel(4, 2), Stiefel(14, 5), SO(4), SO(7)], ids=str)
def test_normalize_gives_the_nearest_point(space):
    m = torch.randn(10, *space.shape, **WIDE)
    u, _, vh = torch.linalg.svd(m, full_matrices=False)
    if isinstance(space, SO):
        u[..., -1] *= (u @ vh).det()[:, None]
    assert_close(space.normalize(m), u @ vh)
    assert_close(space.normalize(m.float()), (u @ vh).float(), atol=1e-4, rtol=0)


def test_a_representative_changes_nothing():
    space = Grassmann(5, 2)
    x, y = space.uniform((2, 8), **WIDE)
    other = y @ torch.linalg.qr(torch.randn(8, 2, 2, **WIDE)).Q
    assert_close(space.log(x, other), space.log(x, y))
    assert_close(space.lift(other), space.lift(y))
    axes = torch.eye(5, **WIDE)
    assert space.distance(axes[:, :2], axes[:, 2:4]).item() == pytest.approx(math.pi / 2**0.5)
    x, y = so3.uniform((2, 24), **WIDE)
    assert_close(CUBIC.log(x, y @ CUBIC.symmetries), CUBIC.log(x, y))
    assert so3.log(CUBIC.closest(so3.uniform(2000))).norm(dim=1).max() < math.radians(62.81)


@pytest.mark.parametrize(
    "space",
    [*FUSED[:2], *FUSED[3:], Stiefel(12, 5), Grassmann(7, 5), SPD(7), SO(3), SO(7)],
    ids=str,
)
def test_derivatives_where_eigenvalues_repeat(space):
    """At the base point they are all equal, and at the other point none are."""
    far = coordinates(space, 1, 2.0)
    start, heading = torch.cat([0 * far, far]), torch.randn(2, 1, space.dim, **WIDE)

    def through(s):
        x, y = (
            space.from_coordinates(s[0] * heading[0]),
            space.from_coordinates(start + s[1] * heading[1]),
        )
        v = space.difference(x, y) if space is space.group else space.log(x, y)
        parts = [v, space.normalize(1.1 * y + 0.1 * x), space.lift(y)]
        return torch.stack([(part * part.cos()).sum() for part in parts])

    s = torch.zeros(2, **WIDE, requires_grad=True)
    assert gradcheck(through, s, fast_mode=True)
    if not isinstance(space, Stiefel):
        assert gradgradcheck(through, s, fast_mode=True)
    x = space.from_coordinates(0 * far).requires_grad_()
    assert torch.autograd.grad(space.distance(x, x.detach()).sum(), x)[0].isfinite().all()


@pytest.mark.parametrize("space", [*FUSED, SPD(7), CUBIC, SO(4)], ids=str)
def test_the_mean_balances_the_logarithms(space):
    x = space.from_coordinates(coordinates(space, 12, 0.7 if space.compact else 4.0))
    weights = torch.rand(2, 12, **WIDE)
    mean = space.mean(x, weights).unsqueeze(1)
    logs = space.difference(mean, x) if space is space.group else space.log(mean, x)
    assert torch.einsum("bn,bn...->b...", weights, logs).abs().max() < 1e-8


def test_the_mean_has_a_gradient():
    space, v = SPD(7), 0.3 * torch.randn(4, 28, **WIDE)
    assert gradcheck(
        lambda s: space.mean(space.from_coordinates(s * v)).sum(),
        torch.ones(1, **WIDE).requires_grad_(),
    )


@pytest.mark.parametrize("space", QUOTIENTS, ids=str)
def test_a_bad_element_spoils_itself_alone(space):
    x, y = points(space, 4).float(), points(space, 1).float()[0]
    clean = space.distance(x, y)
    x[0], x[1] = math.nan, -1.5 * x[1]
    assert space.contains(x).tolist() == [False, False, True, True]
    found = space.distance(x.requires_grad_(), y)
    assert found[:2].isnan().all()
    assert_close(found[2:], clean[2:])
    (gradient,) = torch.autograd.grad(found[1:].sum(), x)
    assert gradient.isnan().flatten(1).any(1).tolist() == [False, True, False, False]
    assert space.distance(x[:0], y).shape == (0,)
    assert space.exp(y.bfloat16(), 0 * y.bfloat16()).dtype == torch.bfloat16
    with pytest.raises(ValueError, match=r"distance: y must have shape"):
        space.distance(x, y[..., 1:])


@pytest.mark.parametrize("space", [Sphere(70), SPD(7)], ids=str)
def test_large_sizes_under_transforms_and_autocast(space):
    x, y = points(space, 3).float(), points(space, 3).float()
    assert_close(torch.vmap(space.log)(x, y), v := space.log(x, y))
    forward, reverse = (
        f(space.distance)(x[0], y[0]) for f in (torch.func.jacfwd, torch.func.jacrev)
    )
    assert_close(forward, reverse)
    with torch.autocast("cpu"):
        assert_close(space.log(x, y), v)


def test_compiled_kernels_and_use_inside_a_fused_function():
    space = SPD(3)
    x, y = points(space, 40), points(space, 40)
    truth = by_scipy(lambda a, b: true_distance(space, a, b), x, y)
    assert_close(space.distance(x.float(), y.float()), truth.float())
    energy = liefm.fuse(Sphere(4), Sphere(4))(lambda a, b: Sphere(4).distance(a, b).square() / 2)
    a, b = Sphere(4).uniform((2, 40))
    (gradient,) = torch.autograd.grad(energy(a.requires_grad_(), b).sum(), a)
    a = a.detach()
    across = gradient - a * (a * gradient).sum(-1, keepdim=True)
    with backend.use("torch"):
        assert_close(across, -Sphere(4).log(a, b), atol=1e-4, rtol=0)


def test_sizes():
    for make, message in (
        (lambda: Sphere(0), "Sphere: n must be"),
        (lambda: SPD(2.5), "SPD: n must be"),
        (lambda: SO(1), "SO: n must be"),
        (lambda: Stiefel(3, 4), "Stiefel: k must be less than n"),
        (lambda: Grassmann(3, 0), "Grassmann: k must be"),
        (lambda: so3.modulo("cubic"), 'name must be "T", "O"'),
        (lambda: so3.modulo("C999999999"), "n from 1 to"),
    ):
        with pytest.raises(ValueError, match=message):
            make()
    for make in (lambda: Sphere(10**14), lambda: SO(10**7), lambda: Stiefel(10**9, 10**5)):
        with pytest.raises(MemoryError, match="Choose a smaller n"):
            make()
    for space in (Sphere(10**6), Hyperbolic(10**6)):  # their groups would not fit
        x = space.from_coordinates(1e-3 * torch.ones(10**6, **WIDE))
        assert space.distance(x, space.from_coordinates(0 * x[1:])).item() == pytest.approx(1.0)
    for space in (Stiefel(4, 2), SO(9), CUBIC):
        assert pickle.loads(pickle.dumps(space)) == copy.deepcopy(space) == space
