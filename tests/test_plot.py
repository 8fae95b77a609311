import math

import numpy as np
import pytest
import torch
from flows import randomised, small
from matplotlib.figure import Figure
from scipy import stats

import liefm
from liefm import half_plane, plot, se2, se3, sim3, sl2, so2, so3, sphere
from liefm.data import from_lat_lon
from liefm.flows.train.loop import History

TEX = r"$\not math$"


@pytest.fixture
def ax():
    """Drawing into it renders nothing, which keeps these tests quick."""
    return Figure().add_subplot()


def shown(ax):
    """The image's values, and the coordinates of its columns and of its rows."""
    (image,) = ax.images
    values, (left, right, bottom, top) = np.asarray(image.get_array()), image.get_extent()
    rows, columns = ((np.arange(n) + 0.5) / n for n in values.shape)
    return values, left + (right - left) * columns, bottom + (top - bottom) * rows


def on_the_map(ax):
    """The values inside Mollweide's ellipse, and their places as unit vectors."""
    values, x, y = shown(ax)
    x, theta = np.meshgrid(x, np.arcsin(y / 2**0.5))
    lat = np.arcsin((2 * theta + np.sin(2 * theta)) / math.pi)
    lon = math.pi * x / (8**0.5 * np.cos(theta))
    inside = np.abs(lon) < math.pi
    return values[inside], from_lat_lon(torch.tensor(np.stack([lat, lon], -1)[inside]).rad2deg())


@pytest.mark.parametrize("centre", [(30.0, -60), (0.0, 180), (-90.0, 0)], ids=str)
def test_the_map_is_the_density_by_equal_areas(centre, ax):
    law = stats.vonmises_fisher(from_lat_lon(torch.tensor(centre).double()).numpy(), 10, seed=0)
    assert plot.samples(sphere, law.rvs(20_000), ax=ax) is ax.figure
    values, places = on_the_map(ax)
    assert 4 * math.pi * values.mean() == pytest.approx(1, abs=0.03)
    assert 4 * math.pi * np.abs(values - law.pdf(places.numpy())).mean() < 0.1


def test_a_ramachandran_plot_wraps_round(ax):
    angles = torch.tensor([math.pi, -1.0]) + 0.4 * torch.randn(20_000, 2)
    plot.samples(liefm.torus(2), angles, ax=ax, labels=["phi", "psi"])
    values, phi, psi = shown(ax)
    assert (ax.get_xlim(), ax.get_ylabel()) == ((-180, 180), "psi (°)")
    normal = stats.norm(scale=0.4).pdf
    expected = np.outer(normal(np.radians(psi) + 1), normal(math.pi - np.abs(np.radians(phi))))
    assert np.abs(values - expected).max() < 0.15 * expected.max()


@pytest.mark.parametrize("space", [sphere, half_plane, liefm.torus(2)], ids=str)
def test_a_flows_density_is_its_log_prob_in_its_context(space, ax):
    flow, context = randomised(small(space, context=2, width=8), 1.0), torch.tensor([1.0, -2.0])
    plot.density(flow, rows=20 if space is sphere else 4, ax=ax, context=context)
    if space is sphere:
        values, places = (x[::997] for x in on_the_map(ax))
    else:
        values, x, y = shown(ax)
        places = torch.tensor(np.stack(np.meshgrid(x, y), -1))
        places = places if space is half_plane else places.deg2rad()
    expected = flow.log_prob(places[None], context[None])[0].exp().numpy()
    assert values == pytest.approx(expected, rel=0.05, abs=0.04 * float(expected.max()))
    with pytest.raises(ValueError, match="context must have one row"):
        plot.density(flow, ax=ax, context=torch.ones(2, 2))


@pytest.mark.parametrize("latitudes", [[-70, 0], [-90, 90], [90, 30, -30, -80]], ids=str)
def test_a_mode_of_rotations_has_one_colour(latitudes, ax):
    places = torch.tensor([[lat, 100.0 * i] for i, lat in enumerate(latitudes)])
    modes = so3.retract(sphere.lift(from_lat_lon(places)), 0.1 * torch.randn(300, len(places), 3))
    plot.samples(so3, modes, ax=ax)
    (dots,) = ax.collections
    hues = np.exp(1j * np.radians(np.asarray(dots.get_array())))
    heights = np.asarray(dots.get_offsets())[:, 1]
    lowest = hues[np.argsort(heights)[:300]]
    assert abs(lowest.mean()) > math.cos(0.25)


def test_poses_show_their_positions(ax):
    shift = torch.tensor([5e5, 5.4e6, 30.0], dtype=torch.float64) + torch.randn(500, 3)
    poses = se3.from_parts(so3.uniform(500, dtype=torch.float64), shift)
    figure = plot.samples(
        se3.quaternions("wxyz"), se3.quaternions("wxyz").from_matrix(poses), ax=ax
    )
    sides = {(a.get_xlabel(), a.get_ylabel()): a for a in figure.axes}
    values, x, z = shown(sides["x", "z"])
    assert np.average(x, weights=values.sum(0)) == pytest.approx(5e5, abs=0.2)
    assert np.average(z, weights=values.sum(1)) == pytest.approx(30, abs=0.2)

    planar = se2.from_parts(so2.exp(torch.ones(1)), shift[:, :2].float() % 100)
    plot.samples(se2, planar, ax=(ax := Figure().add_subplot()), data=planar[:3])
    dots, arrows, data = ax.collections
    assert sorted(dots.get_offsets().tolist()) == sorted(planar[:, :2, 2].tolist())
    assert np.arctan2(arrows.V, arrows.U) == pytest.approx(1, abs=1e-5)
    assert len(data.get_offsets()) == 3


@pytest.mark.parametrize(
    ("space", "panels"),
    [
        (so2, 1),
        (sim3, 5),
        (sl2, 10),
        (liefm.Power(so2, 3), 6),
        (liefm.torus(10), 10),
        (liefm.Power(so3.quaternions("xyzw"), 4), 1),
        (liefm.Product(se2, liefm.Euclidean(1), half_plane), 4),
    ],
    ids=str,
)
def test_other_spaces(space, panels, ax):
    flow = randomised(small(space, width=8), 0.1)
    figure = plot.density(flow, rows=2, ax=ax, data=flow.sample(5, 1))
    assert sum(a.has_data() and a.get_label() != "<colorbar>" for a in figure.axes) == panels


def test_spaces_of_any_dimension():
    def labels(space, points):
        figure = plot.samples(space, points, ax=Figure().add_subplot())
        return [a.get_xlabel() for a in figure.axes if a.get_xlabel()], figure

    x = sphere.uniform(40, dtype=torch.float64)
    assert labels(liefm.SPD(2), torch.diag_embed(x[:, :2].exp()))[0] == ["m00", "m01", "m11"]
    assert labels(liefm.SO(3), so3.uniform(40))[0] == ["direction of the z axis"]
    lines = torch.nn.functional.normalize(x[:, :2, None].abs())
    up, down = (labels(liefm.Grassmann(2, 1), sign * lines)[1] for sign in (1, -1))
    assert [a.get_xlim() for a in up.axes] == [a.get_xlim() for a in down.axes]
    with pytest.raises(ValueError, match=r"Stiefel\(20, 3\) has 60 numbers"):
        labels(liefm.Stiefel(20, 3), None)


def test_a_symmetric_mode_looks_the_same_in_any_representative(ax):
    cube = so3.modulo("O")
    mode = so3.retract(so3.uniform(), 0.02 * torch.randn(48, 3)).double()
    plot.samples(cube, mode @ cube.symmetries.repeat(2, 1, 1), ax=ax)
    (dots,) = ax.collections
    places, turns = torch.tensor(dots.get_offsets().data), np.radians(dots.get_array().data)
    together = (torch.cdist(places, places) < 0.05).numpy()
    assert len(places) == 48 * 6
    assert np.cos(4 * (turns[:, None] - turns))[together].min() > 0.7


def test_awkward_points(ax):
    points = torch.cat([torch.randn(100, 2), torch.tensor([[1e9, 0], [math.nan, 0]])])
    with pytest.warns(UserWarning, match="left out 1 of the 102 rows"):
        plot.samples(liefm.Euclidean(2), points, ax=ax)
    assert ax.get_xlim()[1] < 5
    assert ax.texts[0].get_text() == "1.0% lie outside"
    paris = from_lat_lon(torch.tensor([48.85, 2.35]).double() + 0.001 * torch.randn(100, 2))
    plot.samples(sphere, paris, ax=(ax := Figure().add_subplot()))
    assert ax.get_ylim() == pytest.approx((48.85, 48.85), abs=0.01)
    for space, points, message in (
        (sphere, torch.zeros(0, 3), "holds no point"),
        (so3, torch.ones(5, 3), "must have shape"),
        (liefm.torus(50), torch.ones(5, 50), "choose k of them"),
    ):
        with pytest.raises(ValueError, match=message):
            plot.samples(space, points, ax=ax)


def test_losses(ax):
    history = History([1 / step for step in range(1, 801)], [(400, 0.5), (800, 0.7)], 400)
    training, validation, kept = plot.losses(history, ax=ax).axes[0].lines
    assert training.get_xydata()[-1] == pytest.approx([795.5, 1 / 795.5], rel=1e-4)
    assert validation.get_xydata().tolist() == [[400, 0.5], [800, 0.7]]
    assert kept.get_xdata()[0] == 400


def test_text_stays_text_in_any_axes(tmp_path):
    plot.samples(liefm.torus(1), torch.randn(50, 1), tmp_path / "a.svg", TEX, labels=[TEX + "\0"])
    assert (tmp_path / "a.svg").read_text().count(TEX) == 2
    mollweide = Figure().add_subplot(projection="mollweide")
    plot.samples(so3, so3.uniform(50), tmp_path / "b.svg", TEX, ax=mollweide)
    assert TEX in (tmp_path / "b.svg").read_text()
