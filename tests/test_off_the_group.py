"""Input that is off its group or space gives NaN, and input that is only rounded does not."""

import catalog
import numpy as np
import oracle
import pytest
import torch
from catalog import DIFFERENTIABLE, outputs
from test_own_spaces import OWN_SPHERE, rebuilt
from torch.testing import assert_close

import liefm
from liefm import half_plane, se2, se3, sl2, so2, so3, sphere
from liefm.formulas.catalog import FORMULAS
from liefm.kernels import backend


def on_the_space(name):
    """The positions of an op's operands that must be elements or points."""
    kinds = ("element", "point") if name.startswith(("sphere", "half")) else ("element",)
    return [i for i, kind in enumerate(FORMULAS[name].takes) if kind in kinds]


def spoilt(name, x):
    """Six copies of an operand: four clearly off, a drifted one and a rounded one."""
    if x.dim() == 2:
        first_row, flipped = x.clone(), x.clone()
        first_row[0] *= 1.25
        flipped[0] *= -1
        off = [2 * x, x / 2, first_row, flipped]
    else:
        off = [-x, 0 * x] * 2 if name.startswith("half") else [2 * x, x / 2, 1.1 * x, 0 * x]
    return torch.stack([*off, 1.02 * x, x.round(decimals=2)])


@pytest.mark.parametrize("name", [name for name in DIFFERENTIABLE if on_the_space(name)])
def test_every_op_checks_every_element_and_point(name, device):
    if backend.current() == "triton" and not name.endswith("log"):
        pytest.skip("the interpreter is slow, and each family's ops share their check")
    check_operands(name, device)


@pytest.mark.parametrize("name", [name for name in catalog.ON_DEMAND if on_the_space(name)])
def test_so_does_every_op_that_is_compiled_on_demand(name):
    with backend.use("torch"):
        check_operands(name, "cpu")


def check_operands(name, device):
    inputs = catalog.operands(name, (), torch.float32, device)
    for i in on_the_space(name):
        given = [spoilt(name, x) if k == i else x for k, x in enumerate(inputs)]
        for y in outputs(catalog.function(name)(*given)):
            assert y[:4].isnan().all()
            assert y[4:].isfinite().all()


@pytest.mark.parametrize("group", [so2, so3, se2, se3], ids=str)
def test_the_limit_is_about_five_percent(group):
    g, n = group.exp(torch.randn(100, group.dim)), 3 if group.name.endswith("3") else 2
    for factor, bad in ((0.93, True), (0.96, False), (1.04, False), (1.06, True)):
        scaled = g.clone()
        scaled[:, :n, :n] *= factor
        assert group.log(scaled).isnan().flatten().tolist() == [bad] * (100 * group.dim)
    g[:, :n, 0] *= 1.1  # the determinant is still 1
    g[:, :n, 1] /= 1.1
    assert group.log(g).isnan().all()


@pytest.mark.parametrize("group", [se2, se3], ids=str)
def test_a_transposed_pose_however_short_its_translation(group, dtype, device):
    v = torch.randn(5, group.dim, dtype=dtype)
    v[:, ~torch.tensor(group.angular)] *= torch.logspace(-2.5, 3, 5)[:, None]
    g = group.exp(v.to(device))
    assert group.log(g.mT).isnan().all()
    assert group.log(g + 0.005 * torch.randn_like(g)).isfinite().all()


def test_sl2_elements_whose_determinant_is_lost_to_rounding(device):
    g = sl2.exp(torch.randn(400, 3).double() * torch.linspace(0.5, 12, 400)[:, None]).to(device)
    assert (torch.linalg.det(g.float()) - 1).abs().max() > 1e3
    turned = g.float() @ so2.uniform(400).to(device)
    for x in (g.float(), g.float().double(), g.bfloat16(), g.round(decimals=2), turned):
        assert torch.equal(sl2.inverse(x)[:, 0, 0], x[:, 1, 1])
    assert sl2.inverse(2 * g[g.abs().amax((1, 2)) < 30].float()).isnan().all()
    stretch = torch.tensor([[2.0, 0], [0, 1]], device=device)
    assert half_plane.act(stretch, torch.ones(2, device=device)).isnan().all()


@pytest.mark.parametrize("group", [so2, so3, se2, se3, sl2], ids=str)
def test_a_huge_angle_is_right_or_nan(group, dtype, device):
    sizes = torch.logspace(2, 16, 15, dtype=torch.float64)
    turn = torch.tensor([0, -1.0, 1] if group is sl2 else group.angular, dtype=torch.float64)
    v = (sizes[:, None] * turn).to(dtype)
    got = group.exp(v.to(device)).cpu().double()
    want = oracle.evaluate(f"{group}.exp", [v])[0]
    known = got.isfinite().flatten(1).all(1)
    assert known[: 3 if dtype == torch.float32 else 8].all()
    assert got[~known].isnan().all()
    assert_close(got[known], want[known], atol=2e-3 if dtype == torch.float32 else 1e-6, rtol=0)


def test_an_overflow_spoils_the_whole_element(device):
    def make(*values):
        return torch.tensor(values, device=device)

    large = make([1e30, 0], [0, 1e-30])
    for result in (
        sl2.exp(make(80.0, 1e10, 0)),
        sl2.compose(large, large),
        half_plane.project(large),
        half_plane.exp(make(0, 1e30), make(0, 8e31)),
        se3.exp(make(3e38, 3e38, 0, 0, 0, 1)),
        sphere.exp(make(0, 0, 1.0), make(1e7, 0, 0)),
    ):
        assert result.isnan().all()


@pytest.mark.parametrize("small", [(1e-3, 1e-3), (1e-6, 1e-6), (1e-5, -3e-6), (1e-5, 0)], ids=str)
def test_nearest_rotation_close_to_rank_one(small, dtype, device):
    scale = 1.0 if dtype == torch.float32 else 1e-7
    s = torch.tensor([1, *(scale * x for x in small)], dtype=torch.float64)
    u, w = so3.uniform((2, 200), dtype=torch.float64)
    m = (u * s @ w).to(dtype)
    left, _, right = torch.linalg.svd(m)
    left[..., 2] *= torch.linalg.det(left @ right).sign()[:, None]
    errors = so3.distance(so3.nearest(m.to(device)).cpu().double(), u @ w)
    by_svd = so3.distance((left @ right).double(), u @ w)
    assert errors.median() <= by_svd.median()
    assert errors.max() <= by_svd.max()


@pytest.mark.parametrize("group", [so2, so3, se3], ids=str)
def test_the_nearest_rotation_has_derivative_zero_at_zero(group, dtype):
    zero, u = torch.zeros(group.shape, dtype=dtype), 100 * torch.randn(group.shape, dtype=dtype)
    tangent = torch.func.jvp(group.normalize, (zero,), (u,))[1]
    assert not tangent[:3, :3].any()


@pytest.mark.parametrize("group", [so3, sl2, se3], ids=str)
def test_a_matrix_group_refuses_what_the_kernels_refuse(group):
    own, v = rebuilt(group), 0.4 * torch.randn(group.dim)
    g = group.exp(v)
    x = spoilt(group.name, g).requires_grad_()
    for y in (
        own.log(x),
        own.inverse(x),
        own.compose(g, x),
        own.retract(x, v, h=0.5),
        own.distance(x, x),
    ):
        assert y[:4].isnan().all()
        assert y[4:].isfinite().all()
    y = own.inverse(x)
    gradient = torch.autograd.grad(y[0, 0, 0] + y[4].sum(), x)[0]
    assert gradient[0].isnan().all()
    assert not gradient[1:4].any()
    assert gradient[4:].isfinite().all()
    assert rebuilt(se3).inverse(se3.exp(torch.ones(6)).mT).isnan().all()


def test_a_quotient_refuses_points_off_its_orbit():
    x, y = sphere.uniform(2)
    off = spoilt("sphere", x)
    for z in (OWN_SPHERE.log(off, y), OWN_SPHERE.distance(y, off), OWN_SPHERE.exp(off, y)):
        assert z[:4].isnan().all()
        assert z[4:].isfinite().all()
    assert_close(OWN_SPHERE.normalize(2 * x), x)


def test_own_spaces_keep_float32_accuracy_under_autocast():
    own, (g, h), (x, y) = OWN_SPHERE.group, so3.uniform((2, 20)), sphere.uniform((2, 20))

    def results():
        v = own.difference(g, h)
        return [
            *(own.compose(g, h), own.act(g, x), own.retract(g, v), own.vee(own.hat(v))),
            *(own.normalize(1.01 * g), own.contains(g), own.exp_volume(v)),
            own.uniform(5, generator=torch.Generator().manual_seed(0)),
            *(OWN_SPHERE.generator(x, y), OWN_SPHERE.project(g), OWN_SPHERE.frame(x)),
            *(OWN_SPHERE.distance(x, y), OWN_SPHERE.to_coordinates(x), OWN_SPHERE.contains(x)),
        ]

    want = results()
    assert_close(want[0], so3.compose(g, h))
    with torch.autocast("cpu", torch.bfloat16):
        got = results()
    assert_close(got, want, rtol=0, atol=0)


def test_numpy_integers_as_sizes():
    n = np.int64(3)
    assert so3.uniform(n).shape == so3.igso3(0.1, n).shape == (3, 3, 3)
    assert sphere.uniform(np.array([2, 4])).shape == sphere.uniform((np.int32(2), 4)).shape
    space = liefm.Power(liefm.Euclidean(n), n)
    assert [type(k) for k in (*space.shape, space.dim)] == [int] * 3
    with pytest.raises(TypeError, match=r"so3.uniform: size must be a whole number"):
        so3.uniform(2.5)
