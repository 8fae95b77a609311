import numpy as np
import pytest
import torch
from flows import small
from scipy.spatial.transform import Rotation
from torch.testing import assert_close

import liefm
from liefm import half_plane, se2, se3, so3, sphere
from liefm.geometry import BUILT_IN


@pytest.fixture
def read(tmp_path):
    def read(text, space=sphere, columns=None):
        (tmp_path / "in.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return liefm.data.read(tmp_path / "in.csv", space, columns)

    return read


PLACES = torch.tensor([[0.75, -0.4330127, 0.5], [0.0, 0.7009093, -0.7132504]])


@pytest.mark.parametrize(
    "text",
    [
        "lat,lon\n30,-30\n-45.5,90\n",
        "30,-30\n-45.5,90",
        "\ufeffLATITUDE,LONGITUDE\r\n30,330\r\n-45.5,90\r\n",
        "lat,lon\r30,-30\r-45.5,90\r",
        "# removed events with missing lat or lon\nlat,long\n30,-30\n# a note\n-45.5,90\n",
        "# removed events with missing lat or lon\n30 -30\n-45.5 90\n",
        "# lon lat\n-30   30\n  90\t-45.5 \n",
        "Floods of 2020,,\n,,\nid,Longitude (deg),Latitude (deg)\n1,-30,30\n,,\n\n2,90,-45.5\n,,\n",
        "Floods in 1985 to 2020\n\n30,-30\n-45.5,90\n",
        "lat;lon\n30,0;-30,0\n-45,5;90\n",
        "30,0;-30,0\n-45,5;90,0\n",
        "place name\tlat\tlon\nLa Paz\t30\t-30\n\t-45.5\t90\n",
        '"name","lat","lon"\n"Flood #3, north\nside","30","-30"\n"b","-45.5","90"\n',
        'lat,lon\n"30,0","-30,0"\n"-45,5",90\n',
        " lat , lon ,\n 30 , \u221230 ,\n   \n-4.55e1 , +90 ,\n",
        "sep=;\nlat;lon\n30;-30\n-45.5;90\n",
        "lat (rad),lon_rad\n0.52359878,-0.52359878\n-0.79412481,1.57079633\n",
        "x,y,z\n0.7515,-0.4338787,0.501\n0,0.7009093,-0.7132504\n",
        "name,lat,lon\nCórdoba,30,-30\nb,-45.5,90\n".encode("latin-1"),
    ],
)
def test_files_as_people_save_them(read, text):
    assert_close(read(text), PLACES)


@pytest.mark.parametrize(
    "columns", ["_,lon,lat", "lat=north,lon=EAST", "lat=3,lon=2", "north,east"]
)
def test_naming_columns(read, columns):
    assert_close(read("id,east,north\n1,-30,30\n2,90,-45.5\n", columns=columns), PLACES)


def test_rotations_and_poses(read):
    rotations = Rotation.random(3, random_state=0)
    q, r, t = rotations.as_quat(), rotations.as_matrix(), np.arange(9.0).reshape(3, 3)
    top, time, wxyz = (
        np.concatenate([r, t[..., None]], 2),
        np.full((3, 1), 1.4e9),
        q[:, [3, 0, 1, 2]],
    )
    poses = torch.tensor(np.concatenate([top, np.tile([[[0, 0, 0, 1]]], (3, 1, 1))], 1)).float()

    def text(header, *parts, separator=","):
        return (
            header
            + "\n"
            + "\n".join(separator.join(f"{x:.4f}" for x in row) for row in np.hstack(parts))
        )

    euroc = "#timestamp [ns]," + ",".join(
        [*(f"p_RS_R_{c} [m]" for c in "xyz"), *(f"q_RS_{c} []" for c in "wxyz")]
    )
    files = [
        (text("# ground truth\n# timestamp tx ty tz qx qy qz qw", time, t, q, separator=" "), None),
        (text("", time, t, q, separator=" "), None),
        (text(euroc + ",v_RS_R_x", time, t, wxyz, time), None),
        (text("", time, t, wxyz, t, t, t), None),
        (text("", time, t, wxyz), "euroc"),
        (text("", top.reshape(3, 12), separator=" "), None),
        (text("", poses.view(3, 16)), None),
    ]
    for content, columns in files:
        assert_close(read(content, se3, columns), poses, atol=3e-4, rtol=0)
    files[-1:] = [
        (text("QW,qx,qy,qz", wxyz), None),
        (text("w,x,y,z", wxyz), None),
        (text("", wxyz), "wxyz"),
        (text("", rotations.as_rotvec()), None),
        (text("", r.reshape(3, 9)), None),
        (text("r11,r21,r31,r12,r22,r32,r13,r23,r33", r.transpose(0, 2, 1).reshape(3, 9)), None),
    ]
    for content, columns in files:
        got = read(content, so3, columns)
        assert_close(got, poses[:, :3, :3], atol=3e-4, rtol=0)
        assert so3.contains(got, 2e-6).all()
    assert_close(
        read("yaw [deg],y,x\n90,2,1\n", se2), torch.tensor([[[0.0, -1, 1], [1, 0, 2], [0, 0, 1]]])
    )


@pytest.mark.parametrize(
    ("text", "space", "message"),
    [
        (
            "lat,lon\n1,2\n\n# note\n91,2\n95,2\n",
            sphere,
            r"line 5: \(91, 2\) is impossible.*2 of 3 rows",
        ),
        ("lat,lon\n1,2\n3,\n", sphere, "line 3: lon is missing"),
        ("lat,lon\nNaN,NaN\n1,2\n", sphere, "line 2: lat is 'NaN', not a finite number"),
        ("1.x,2\n3,4\n", sphere, "line 1: lat is '1.x'"),
        ("5\n3.5,4\n3.5,4\n", sphere, "line 1: lon is missing"),
        ("name,lat,lon\na,1,2\nb,,\n", sphere, "line 3: lat is missing"),
        ('name,lat,lon\n"a\nb",1,2\nc,x,2\n', sphere, "line 4: lat is 'x'"),
        ("lat,lon\n35,8,5,2\n", sphere, "line 2 has 4 cells"),
        ("lat,lon\n" + "1,2\n" * 300 + "35,8,5,2\n", sphere, "line 302 has 4 cells"),
        ("id,lat,lon\n#1,3,4\n2,3,4\n", sphere, "line 2 could be a comment or a row"),
        (
            "north,east\n1,2\n",
            sphere,
            "needs columns lat,lon or x,y,z, but found 'north,east'.*--columns",
        ),
        ("id,lat,lon\na,1,2\nTotal,1,2\n\n", sphere, "line 3 looks like a total"),
        ("lat,lat,lon\n1,2,3\n", sphere, "several columns could be lat"),
        ("0,0,0,1\n", so3, "ambiguous: set --columns .* to xyzw or wxyz"),
        ("qx,qy,qz,qw\n0,0,0,0\n", so3, "line 2.*a quaternion has length 1"),
        ("1,0,0,0,1,0,0,0,-1\n", so3, "line 1.*determinant 1"),
        ("x,y\n1,-1\n", half_plane, "line 2.*y is positive"),
        ("", sphere, "no rows of numbers"),
        ("lat,lon\n", sphere, "no rows of numbers"),
        ("lat,lon\n1,2\n".encode("utf-16"), sphere, "not UTF-8"),
    ],
)
def test_bad_files_name_the_cause(read, text, space, message):
    with pytest.raises(ValueError, match=f"in.csv: .*{message}"):
        read(text, space)


@pytest.mark.parametrize("space", [*BUILT_IN.values(), liefm.torus(2)], ids=str)
@pytest.mark.parametrize("name", ["out.npy", "out.CSV"])
def test_what_is_written_reads_back(space, name, tmp_path):
    points = small(space).sample(50, 1, 0)
    liefm.data.write(tmp_path / name, space, points.split(16), 50)
    assert_close(liefm.data.read(tmp_path / name, space), points)


def test_bad_arrays(tmp_path):
    path = tmp_path / "in.npy"
    for array, message in (
        (np.ones((4, 2)), r"shape \(N, 3\)"),
        (np.ones((4, 3)), "row 0"),
        (np.array([{}]), "not a whole"),
    ):
        np.save(path, array)
        with pytest.raises(ValueError, match=message):
            liefm.data.read(path, "sphere")
