"""Tori and Euclidean space, whose size, names and units a file decides."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import liefm

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def read(tmp_path):
    def read(text, space="torus", columns=None, **options):
        path = tmp_path / ("in.csv" if isinstance(text, str) else "in.npy")
        path.write_text(text) if isinstance(text, str) else np.save(path, text)
        return liefm.data.read_dataset(path, space, columns, **options)

    return read


@pytest.fixture
def written(tmp_path):
    def written(data, points=None):
        points = data.points if points is None else points
        liefm.data.write(tmp_path / "out.csv", data.space, points, layout=data.layout)
        header, *rows = (tmp_path / "out.csv").read_text().splitlines()
        return header, np.loadtxt(rows, delimiter=",", ndmin=2)

    return written


ANGLES = torch.tensor([[-60.0, 135.0], [90.0, -45.0]]).deg2rad()
RADIANS = "-1.04719755,2.35619449\n1.57079633,-0.78539816\n"


@pytest.mark.parametrize(
    ("text", "columns", "names"),
    [
        ("phi,psi\n-60,135\n90,-45\n", None, "phi psi"),
        ("φ;ψ\n300,0;135\n90;315,0\n", None, "φ ψ"),
        ("1e7k\tG\t-60\t135\n402d\tC\t90\t-45\n", None, "angle1 angle2"),
        (RADIANS, None, "angle1 angle2"),
        ("Run 7\n\nhip,knee\n" + RADIANS, None, "hip knee"),
        ("# hip knee\n" + RADIANS.replace(",", " "), None, "hip knee"),
        ("# in radians\n" + RADIANS.replace(",", " "), None, "angle1 angle2"),
        ("hip_deg,knee_rad\n-60,2.35619449\n90,-0.78539816\n", None, "hip_deg knee_rad"),
        ("hip,knee,load\ndeg,deg,N\n-60,135,3\n90,-45,4\n", None, "hip knee"),
        ("pdb,resid,phi,psi,bfactor\na,7,-60,135,3.5\na,8,90,-45,2.5\n", None, "phi psi"),
        (",hip,knee\n0,-60,135\n1,90,-45\n", None, "hip knee"),
        ("time (s),hip,knee\n0.5,-60,135\n1.5,90,-45\n", None, "hip knee"),
        ("psi,omega,phi\n135,180,-60\n-45,180,90\n", "PHI,psi", "phi psi"),
        ("7 -60 135 1\n8 90 -45 1\n", "2-3", "angle1 angle2"),
        ("7 135 -60\n8 -45 90\n", "3,2", "angle1 angle2"),
        ("7 -60 135\n8 90 -45\n", "_,phi,psi", "phi psi"),
        ("-60 135\n90 -45\n", "phi,psi", "phi psi"),
        ("7 135 -60\n8 -45 90\n", "phi=3,psi=2", "phi psi"),
        (np.degrees(ANGLES.numpy()), None, "angle1 angle2"),
        (ANGLES.numpy(), None, "angle1 angle2"),
    ],
    ids=repr,
)
def test_angles_as_people_save_them(read, text, columns, names):
    for space in ("torus", liefm.torus(2)):
        data = read(text, space, columns)
        assert_close(data.points, ANGLES)
        assert (data.space.name, data.layout.names) == ("torus(2)", tuple(names.split()))


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("height (cm),weight (kg)\n170,65.5\n182,90\n", ("height (cm)", "weight (kg)")),
        ("# height weight\n170 65.5\n182 90\n", ("height", "weight")),
        ("x [mm],y [m]\n170,65.5\n182,90\n", ("x [mm]", "y [m]")),
        ('id,name,"a, b",mass index\n9,u,170,65.5\n4,v,182,90\n', ("a, b", "mass index")),
        ("lat,lon\n170,65.5\n182,90\n", ("lat", "lon")),
        ("170;65,5\n182;90\n", ("x0", "x1")),
    ],
)
def test_euclidean_numbers_stay_as_they_are(read, tmp_path, text, names):
    data = read(text, "euclidean")
    assert (data.points.tolist(), data.layout.names) == ([[170, 65.5], [182, 90]], names)
    liefm.data.write(tmp_path / "out.tsv", data.space, data.points, layout=data.layout)
    again = liefm.data.read_dataset(tmp_path / "out.tsv", "euclidean")
    assert (again.points.tolist(), again.layout.names) == (data.points.tolist(), names)


def test_row_numbers_and_the_context_are_no_coordinates(read):
    text = "".join(f"{i} {i * i} 5 0.5\n" for i in range(1, 6))
    assert read(text, "euclidean", context="3").layout.positions == (1, 3)
    assert read(text, liefm.Euclidean(4)).points[:, 0].tolist() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("rows", "turn", "minus_a_third"),
    [
        ([[10, 20], [350, 100]], 360, [240, 240]),
        ([[-170, 20], [100, 100]], 360, [-120, -120]),
        ([[-170, 20], [100, 300]], 360, [-120, 240]),
        ([[-50, -10], [280, -350]], 360, [240, -120]),
        ([[0.1, -3], [6, 3]], 2 * math.pi, [4 * math.pi / 3, -2 * math.pi / 3]),
    ],
)
def test_each_angle_keeps_its_unit_and_range(read, written, rows, turn, minus_a_third):
    data = read("a (b),c\n" + "".join(f"{a},{b}\n" for a, b in rows), angles=_unit(turn))
    assert data.points.abs().max() <= math.pi
    header, numbers = written(data)
    assert header == "a (b),c"
    assert numbers == pytest.approx(np.array(rows), abs=1e-4)
    assert written(data, torch.full((1, 2), -2 * math.pi / 3))[1][0] == pytest.approx(minus_a_third)


def _unit(turn):
    return "degrees" if turn == 360 else "radians"


def test_a_second_file_is_read_as_the_first(read):
    named = read("phi,omega,psi\n-60,1,135\n", columns="phi,psi").layout
    assert liefm.data.Layout.from_notes(named.to_notes()) == named
    for text in (
        "psi,chi,phi\n135,1,-60\n90,1,-45\n",
        "Phi [rad],psi [rad]\n" + RADIANS,
        "-60 135",
    ):
        assert_close(read(text, layout=named).points[0], ANGLES[0])
    assert_close(read("20 30", layout=named).points[0], torch.tensor([20.0, 30.0]).deg2rad())
    numbered = read("1 135 2 -60", columns="4,2").layout
    assert_close(read("7 135 8 -60", layout=numbered).points[0], ANGLES[0])
    with pytest.raises(ValueError, match=r"look like radians.*--angles"):
        read("phi,psi\n" + RADIANS, layout=named)
    with pytest.raises(ValueError, match="phi,psi are needed, but found 'phi,chi'"):
        read("phi,chi\n-60,135\n", layout=named)
    with pytest.raises(ValueError, match="beyond 2 pi"):
        read("-60 135", layout=read(RADIANS).layout)


@pytest.mark.parametrize(
    ("text", "space", "columns", "message"),
    [
        ("a,b\n1,20\n", "torus", None, "line 2: the angle 20 is beyond 2 pi.*--angles"),
        ("a,b\n100,700\n", "torus", None, "700 is beyond a full turn in degrees.*--angles"),
        ("x,y,z,theta\n1,2,3,1\n", "torus", None, "only a few.*as in 'theta'"),
        ("17 -60.5\n23 70.5\n" * 10, "torus", None, "column 1 has only whole numbers"),
        ("1,2,3\n", liefm.torus(2), None, r"torus\(2\) needs 2 columns.*found 3"),
        ("a,b\n1,2\n", "euclidean", "a,c", "names 'c', which is not one heading"),
        ("a,b\n1,2\n", "euclidean", "a,1", "names a column twice"),
        ("1,2\n", "euclidean", "1-99999999999", "not one heading or a number from 1 to 2"),
        ("a,b\n1,2\n3,oops\n", "euclidean", None, r"line 3: column 2 \(b\) is 'oops'"),
        ("a,b\n1,(2.5)\n3,(4)\n", "euclidean", None, r"line 2: column 2 \(b\) is '\(2.5"),
        ("a,b\n1,2\nb,a\n3,4\n", "euclidean", None, "line 3 starts a table with other columns"),
        (np.ones((3, 2, 2)), "torus", None, r"shape \(N, columns\)"),
    ],
    ids=repr,
)
def test_what_is_not_clear_is_a_question(read, text, space, columns, message):
    with pytest.raises(ValueError, match=message):
        read(text, space, columns)
