"""Flows on the spaces of any dimension."""

import json
import math

import numpy as np
import pytest
import torch
from flows import randomised, small
from known_laws import LAWS
from scipy.spatial.transform import Rotation
from torch.testing import assert_close

import liefm
from liefm import SO, SPD, Grassmann, Hyperbolic, Power, Product, Sphere, Stiefel, so3
from liefm.cli import main
from liefm.flows.paths.choice import path_for
from liefm.paper import dimensions

WIDE = {"dtype": torch.float64}
CUBIC = so3.modulo("O")
SPACES = [Sphere(3), Hyperbolic(3), SO(3), Stiefel(3, 2), Grassmann(3, 2), SPD(2), CUBIC]
COMPACT = [space for space in SPACES if space.compact]


def cluster(space, n, width):
    """About a point far from the base point, with unlike widths."""
    v = width * torch.linspace(0.5, 1, space.dim) * torch.randn(n, space.dim, **WIDE)
    far = space.lift(space.from_coordinates(torch.linspace(0.4, 1.4, space.dim, **WIDE)))
    move = space.compose if space is space.group else space.act
    return move(far, space.from_coordinates(v))


def other_representatives(space, x):
    if space is CUBIC:
        return x @ CUBIC.symmetries[torch.randint(24, (len(x),))].to(x)
    return x @ torch.linalg.qr(torch.randn(len(x), 2, 2).to(x)).Q


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_a_curve_joins_its_ends_with_the_velocity_that_it_teaches(space):
    path = path_for(space, None, None).double()
    x0, x1 = path.noise(torch.randn(2, 30, path.normals, **WIDE))
    t = torch.rand(30, **WIDE)
    x, target = path.interpolate(x0, x1, t)
    ahead = path.interpolate(x0, x1, t + 1e-6)[0]
    assert_close((path.perturb(x, 1e-6 * target) - ahead) / 1e-6, 0 * x, atol=1e-4, rtol=0)
    for end in (
        path.interpolate(x0, x1, torch.ones_like(t))[0],
        path.perturb(x0, path.offset(x0, x1)),
    ):
        assert_close(path.observe(end), path.observe(x1))


@pytest.mark.parametrize("space", COMPACT, ids=str)
def test_a_random_field_keeps_the_mass_at_one(space):
    flow = randomised(small(space, width=16), 3.0)
    log_prob = flow.log_prob(space.uniform(3000), steps=3)
    assert log_prob.std() > 0.05
    error = log_prob.exp().std() * space.volume / 3000**0.5
    assert abs(log_prob.exp().mean() * space.volume - 1) < 4 * error < 0.2 * log_prob.std()


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_a_tight_cluster_gets_its_density_from_the_frame(space, tmp_path):
    """The frame alone makes normal data standard, and an untrained network barely moves it."""
    flow = small(space, network=liefm.FourierMLP).adapt(cluster(space, 1000, 1e-3))
    points = cluster(space, 200, 1e-3)
    entropy = (1e-3 * torch.linspace(0.5, 1, space.dim) * (2 * math.pi * math.e) ** 0.5).log().sum()
    log_prob = flow.log_prob(points, steps=2)
    assert log_prob.mean().item() == pytest.approx(-entropy.item(), abs=0.3)
    samples = flow.sample(200, 2, seed=0)
    assert space.contains(samples).all()
    assert flow.log_prob(samples, steps=2).mean().item() == pytest.approx(-entropy.item(), abs=0.3)
    flow.save(tmp_path / "flow")
    assert torch.equal(liefm.load(tmp_path / "flow").sample(200, 2, seed=0), samples)


@pytest.mark.parametrize("space", [Grassmann(3, 2), CUBIC], ids=str)
@pytest.mark.parametrize("width", [0.01, 1.0])
def test_the_density_is_the_same_at_every_representative(space, width):
    points = cluster(space, 300, width)
    flow = randomised(small(space, network=liefm.FourierMLP)).adapt(
        other_representatives(space, points)
    )
    here, there = (
        flow.log_prob(x, steps=2) for x in (points, other_representatives(space, points))
    )
    assert_close(here, there, atol=2e-3, rtol=0)


def test_rk4_keeps_its_order_off_the_space():
    flow, x = randomised(small(Stiefel(3, 2)), 3.0).double(), Stiefel(3, 2).uniform(20, **WIDE)
    coarse, fine, finest = (flow.log_prob(x, steps=steps) for steps in (8, 16, 48))
    assert (coarse - finest).abs().mean() > 12 * (fine - finest).abs().mean()


@pytest.mark.parametrize(("name", "steps"), [("S15", 400), ("Grassmann", 200), ("SPD3", 300)])
def test_a_brief_fit_comes_near_a_known_density(name, steps):
    """bench/spaces.py holds the default network to a tighter bound, on more laws."""
    law = LAWS[name]()
    flow, test = small(law.space, network=liefm.FourierMLP, width=96), law.sample(64)
    liefm.fit(flow, law.sample(4000).float(), steps, batch_size=256, validation=0.0, smoothing=0.0)
    excess = (law.log_prob(test) - flow.log_prob(test, steps=8)).mean()
    assert -0.2 < excess < 0.1 * law.space.dim


@pytest.mark.parametrize("space", SPACES, ids=str)
@pytest.mark.parametrize("method", ["ambient", "algebra", "coordinates"])
def test_the_papers_methods(space, method):
    flow, points = small(space, method), cluster(space, 200, 0.05)
    liefm.fit(flow, points, 2, batch_size=16)
    back, samples = flow.path.decode(flow.path.encode(points[:5])), flow.sample(50, 2, seed=0)
    assert space.distance(back, points[:5]).max() < 1e-6
    assert space.contains(samples).all()
    assert (samples - back[0]).abs().median() < 0.3 or space is CUBIC
    with pytest.raises(ValueError, match=r"has no density|cannot list its logarithms"):
        flow.log_prob(points)


def test_the_stiefel_flow_uses_no_geodesic(monkeypatch):
    space = Stiefel(3, 2)
    points = cluster(space, 64, 0.3).float()
    for op in ("exp", "log", "distance", "_moved", "_exp"):
        monkeypatch.setattr(Stiefel, op, None)
    flow = small(space, coupling="ot")
    liefm.fit(flow, points, 2, batch_size=16)
    assert flow.log_prob(flow.sample(4, 2), steps=2).isfinite().all()


@pytest.mark.parametrize("space", [Sphere(3000), Hyperbolic(3000), Stiefel(3000, 2)], ids=str)
def test_no_group_is_built_for_the_default_flow(space):
    z = torch.randn(40, space.dim)
    points, flow = space.from_coordinates(1e-3 * z), small(space, width=4)
    liefm.fit(flow, points, 1, batch_size=2)
    assert space.contains(flow.sample(2, 1)).all()
    assert "group" not in vars(space)


def test_products_powers_and_the_field_in_the_datas_units():
    space = Power(Product(Sphere(3), CUBIC, SPD(2)), 2)
    parts = [cluster(factor, 200, 0.02) for factor in space.factor.factors]
    flow = small(space)
    liefm.fit(flow, space.factor.pack(*parts).view(100, 2, -1), 2, batch_size=16)
    points, log_prob = flow.sample_with_log_prob(4, 4, seed=0)
    assert_close(flow.log_prob(points, steps=4), log_prob, atol=0.02, rtol=0)
    for space in (Sphere(3), SPD(2), Grassmann(3, 2)):
        flow = randomised(small(space)).double()
        x = space.from_coordinates(0.3 * torch.randn(5, space.dim, **WIDE))
        by_hand = liefm.integrate(flow.velocity, x, steps=8, group=space, method="rk4")
        assert space.distance(by_hand, flow.transport(x, steps=8, solver="rk4")).max() < 1e-3


def test_what_cannot_work_is_refused():
    with pytest.raises(MemoryError, match=r"Flow on Sphere\(1000000\).*default method"):
        liefm.Flow(Sphere(10**6), "ambient")
    with pytest.raises(ValueError, match='use prediction="velocity"'):
        liefm.Flow(CUBIC, prediction="endpoint")
    with pytest.raises(ValueError, match="logarithms that its group lacks"):
        liefm.Flow(SPD(2), "group")


@pytest.mark.parametrize(
    ("name", "space"),
    [
        ("sphere:15", Sphere(15)),
        ("Stiefel(7, 5)", Stiefel(7, 5)),
        ("spd3", SPD(3)),
        ("so3/O", CUBIC),
    ],
)
def test_from_a_file_to_a_file(name, space, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    points = cluster(space, 50, 0.01)
    rows, names = points.flatten(1).numpy(), [f"value {i}" for i in range(points[0].numel())]
    if space is CUBIC:
        rows, names = Rotation.from_matrix(points).as_quat(), ["qx", "qy", "qz", "qw"]
    table = np.column_stack([np.arange(50), rows])
    np.savetxt("in.csv", table, "%.5f", ",", header=",".join(["id", *names]), comments="")
    assert_close(liefm.data.read("in.csv", space.name), points.float(), atol=1e-4, rtol=0)
    assert main(["fit", "in.csv", "--space", name, "-o", "model", "--steps", "2"]) == 0
    for output in ("out.npy", "out.csv"):
        assert main(["sample", "model", "-n", "20", "-o", output, "--steps", "2"]) == 0
        assert_close(liefm.data.read(output, space), liefm.load("model").sample(20, 2, seed=0))
    capsys.readouterr()
    assert main(["score", "model", "out.csv", "--steps", "2", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["nll"] < -1.5 * space.dim


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("stiefel:3", "write stiefel:n,k"),
        ("grassmann:2,5", "k must be less than n"),
        ("sphere:5", "needs 6 columns of numbers, but found 4"),
        ("sphere:999999999", "needs 1000000000 columns"),
        ("spd:2", "symmetric and positive definite"),
        ("so3/cubic", '"O" (cubic)'),
    ],
)
def test_a_wrong_space_is_named(name, message, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("liefm.checks._host_memory", lambda: 2**40)
    np.savetxt(tmp_path / "in.txt", [[0.5, 0.5, -0.5, 0.5]] * 3)
    assert main(["fit", str(tmp_path / "in.txt"), "--space", name, "-o", str(tmp_path / "m")]) == 1
    assert message in capsys.readouterr().err


def test_the_experiment_in_high_dimensions(tmp_path, monkeypatch, capsys):
    law = dimensions.Clusters(9, 0)
    assert law.score(law.sample(4096)) == pytest.approx((0.035, 1), abs=0.015)
    assert law.score(law.space.uniform(4096))[0] > 0.95
    monkeypatch.setattr(dimensions, "DIMENSIONS", (3,))
    monkeypatch.setattr(dimensions, "SEEDS", 1)
    line = ["reproduce", "--high-dimensions", "--steps", "2", "--out", str(tmp_path), "--json"]
    assert main(line) == 0
    assert len(json.loads(capsys.readouterr().out)["results"]) == 8
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".md", ".png"]
