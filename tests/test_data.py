"""What a file's columns, names and units are taken to mean."""

import bz2
import gzip
import lzma
import zipfile

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from torch.testing import assert_close

import liefm
from liefm import half_plane, se2, se3, so2, so3, sphere

# A warning says that rows were left out, which no test here expects.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def read(tmp_path):
    def read(text, space=sphere, columns=None, name="in.csv", **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return liefm.data.read(tmp_path / name, space, columns, **options)

    return read


PLACES = torch.tensor([[0.75, -0.4330127, 0.5], [0.0, 0.7009093, -0.7132504]])
RADIANS = "0.52359878,-0.52359878\n-0.79412481,1.57079633\n"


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
        "lat,lon\r\r\n30,-30\r\r\n-45.5,90\r\r\n",
        "lat\tlon\r\n30\t-30\r\n-45.5\t90\r\n".encode("utf-16"),
        "\ufefflat;lon\n30;-30\n-45.5;90\n".encode("utf-16-be"),
        "Latitude (°N),Longitude (°W)\n30,30\n-45.5,-90\n".encode("cp1252"),
        "名前,lat,lon\n、東京,30,-30\nb,-45.5,90\n".encode("shift-jis"),
        "30,-30,\n-45.5,90\n",
        "lat,lon,\n30,-30\n-45.5,90\n",
        "lat,lon,depth\n30,-30,\n-45.5,90,3\n",
        "lat,lon,depth,note\n30,-30,1\n-45.5,90,3,deep\n",
        "La Paz,30,-30\nOslo,-45.5,90\n",
        "lat lon name\n30 -30 La Paz\n-45.5 90 Oslo\n",
        "30 -30\n-45.5 90 # far south\n",
        '"lat" "lon"\n"1" 30 -30\n"2" -45.5 90\n',
        ",0,1\n0,30.0,-30.0\n1,-45.5,90.0\n",
        'id, name, lat, lon\n1, "a, b", 30, -30\n2, c, -45.5, 90\n',
        "```csv\nlat,lon\n30,-30\n-45.5,90\n```\n",
        "| lat | lon |\n|---|---|\n| 30 | -30 |\n| -45.5 | 90 |\n",
        "lat,lon,2019,2020\n30,-30,1,2\n-45.5,90,3,4\n",
        'id,lat,lon\n"#1",30,-30\n"#2",-45.5,90\n',
        "lat,lon\n30,-30\n#10,20\n-45.5,90\n",
        "type,lat,lon\nTotal,30,-30\nTotal,-45.5,90\n",
        "Details,,Values\nid,lon,lat\n1,-30,30\n2,90,-45.5\n",
        "Floods\nlat,lon\n30,-30\nFloods\n\ufeffLat,Lon\n-45.5,90\n",
        "# a licence\n" * 500 + "lon,lat\n-30,30\n90,-45.5\n",
        "# lon, lat of each flood\nlat,lon\n30,-30\n-45.5,90\n",
        "# lon lat\n-30,30\n90,-45.5\n",
        "# Columns: longitude, latitude\n-30 30\n90 -45.5\n",
        "% lon lat in degrees\n-30 30\n90 -45.5\n",
        "longitude (deg) latitude (deg)\n-30 30\n90 -45.5\n",
        "SID,LAT,LON,USA_LAT,USA_LON\n ,degrees_north,degrees_east,,\nA,30,-30,,\nA,-45.5,90,1,2\n",
        "lat,lon\ndegrees_south,degrees_west\n-30,30\n45.5,-90\n",
        "lat lon\ndeg deg\n30 -30\n-45.5 90\n",
        "lat,lon\n[rad],[rad]\n" + RADIANS,
        "# coordinates are in radians\nlat,lon\n" + RADIANS,
        "# grid of 0.5 degrees, temperature in degrees C\nlat,lon\n30,-30\n-45.5,90\n",
        "# longitude is positive west\nlat,lon\n30,30\n-45.5,-90\n",
        "# West Africa, 10°W to 5°W; west is negative\nlat,lon\n30,-30\n-45.5,90\n",
        "# wind in m/s, positive westward\n# gyro in deg/s\nlat,lon\n30,-30\n-45.5,90\n",
        "# yaw is in radians\nlat,lon,yaw\n30,-30,1\n-45.5,90,1\n",
        "lat,lon,platform\n30,-30,S\n-45.5,90,S\n",
        "lat,lon,lat_ref,lon_ref\n30,30,North,West\n-45.5,90,South,East\n",
        "North Latitude,West Longitude\n30,30\n-45.5,-90\n",
        "lat,lon (-W)\n30,-30\n-45.5,90\n",
        "lat,lon,note\nrad,rad\n" + RADIANS,
        "lat_N,lon_W\n30,30\n-45.5,-90\n",
        "Latitude (WGS84),Longitude (E/W)\n30,-30\n-45.5,90\n",
        "lat,lon\n30N,30.0 W\nS45.5,90°E\n",
        "lat,lon (°W)\n30N,30W\n45.5S,90E\n",
        "30W,30N\n90E,45.5S\n",
        "lat,lon\n30°0'0\"N,30°00\u2032W\n45°30'S,90 0 0 E\n",
        "lat,NS,lon,EW\n30,N,30,W\n45.5,S,90,E\n",
        "30 N 30 W\n45.5 S 90 E\n",
        "lat;lon\n30,000;-30,000\n-45,500;90,000\n",
        "event-id,location-long,location-lat\n1,-30,30\n2,90,-45.5\n",
        "%time,field.latitude,field.longitude\n1,30,-30\n2,-45.5,90\n",
        # NASA FIRMS, USGS and GBIF
        "latitude,longitude,scan,acq_date,acq_time,satellite,confidence,version,daynight\n"
        "30,-30,0.4,2024-01-02,0042,N,n,2.0NRT,N\n-45.5,90,0.5,2024-01-02,0044,N,n,2.0NRT,N\n",
        'time,latitude,longitude,depth,place\n2024-01-02T03:04:05.060Z,30,-30,10,"9 km N of A, B"\n'
        '2024-01-02T04:04:05.060Z,-45.5,90,,"south of C"\n',
        "gbifID\tverbatimLatitude\tlocality\tdecimalLatitude\tdecimalLongitude\n"
        '1\t30N\t"Hill" top\t30\t-30\n2\t\t5" east, "by the\t-45.5\t90\n',
    ],
)
def test_files_as_people_save_them(read, text):
    assert_close(read(text), PLACES)


def test_compressed_files(read, tmp_path):
    text = b"lat,lon\n30,-30\n-45.5,90\n"
    for name, library in (("a [1].csv.gz", gzip), ("a.bz2", bz2), ("A.CSV.XZ", lzma)):
        assert_close(read(library.compress(text), name=name), PLACES)
        with pytest.raises(ValueError, match="damaged"):
            read(library.compress(text)[:-9], name=name)
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", text)
    assert_close(liefm.data.read(tmp_path / "a.zip", sphere), PLACES)
    with zipfile.ZipFile(tmp_path / "a.zip", "a") as archive:
        archive.writestr("b.csv", text)
    with pytest.raises(ValueError, match="holds 2 files"):
        liefm.data.read(tmp_path / "a.zip", sphere)


@pytest.mark.parametrize(
    "columns", ["_,lon,lat", "lat=north,lon=EAST", "lat=3,lon=2", "north,east", "3,2"]
)
@pytest.mark.parametrize("separator", ", ")
def test_naming_columns(read, columns, separator):
    text = "id,east,north\n1,-30,30\n2,90,-45.5\n".replace(",", separator)
    assert_close(read(text, columns=columns), PLACES)


def test_options_overrule_the_file(read):
    assert_close(read("lat,lon (W)\n30,-30\n-45.5,90\n", columns="lat,lon[E]"), PLACES)
    assert_close(read("lat [deg],lon [deg]\n" + RADIANS, angles="radians"), PLACES)
    both = "from_lat,from_lon,to_lat,to_lon\n0,0,30,-30\n0,0,-45.5,90\n"
    assert_close(read(both, columns="to"), PLACES)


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


TURN = Rotation.from_euler("xyz", [0.9, 0.5, 1.2])
POSE = torch.eye(4)
POSE[:3] = torch.tensor(np.c_[TURN.as_matrix(), [1, 2, 3]])
NUMBERS = {
    "xyzw": TURN.as_quat(),
    "wxyz": np.roll(TURN.as_quat(), 1),
    "vector": TURN.as_rotvec(),
    "vector_deg": TURN.as_rotvec(degrees=True),
    "axis": [*TURN.as_rotvec() / TURN.magnitude(), TURN.magnitude()],
    "rpy": [0.9, 0.5, 1.2],
    "rpy_deg": np.degrees([0.9, 0.5, 1.2]),
    "ypr": [1.2, 0.5, 0.9],
    "XYZ_deg": TURN.as_euler("XYZ", degrees=True),
    "ZXZ": TURN.as_euler("ZXZ"),
    "zyx": TURN.as_euler("zyx"),
    "matrix": POSE.flatten().tolist(),
    "top": POSE[:3].flatten().tolist(),
}


def filled(text):
    """Puts numbers for each {name}, with commas if the last line has any and blanks if not."""
    separator = "," if "," in text.splitlines()[-1] else " "
    return text.format(**{k: separator.join(f"{x:.8f}" for x in v) for k, v in NUMBERS.items()})


def optitrack(rotation, axes, names=("Box",)):
    count = len(axes.split(","))
    kinds = ["Rigid Body"] * (count + 4) + ["Rigid Body Marker"] * 3
    parts = ["Rotation"] * count + ["Position"] * 3 + ["Mean Marker Error"] + ["Position"] * 3
    owners = [owner for name in names for owner in [name] * (count + 4) + [f"{name}:Marker1"] * 3]
    rows = [
        ["Format Version", "1.23", "Rotation Type", rotation, "Length Units", "Meters"],
        [],
        ["", "Type", *kinds * len(names)],
        ["", "Name", *owners],
        ["", "ID", *["1"] * len(owners)],
        ["", "", *parts * len(names)],
        ["Frame", "Time (Seconds)", *[f"{axes},X,Y,Z,,X,Y,Z"] * len(names)],
    ]
    return "".join(",".join(row) + "\n" for row in rows)


ROS = "%time,field.header.frame_id," + ",".join(
    f"field.pose.pose.{part}.{axis}"
    for part, axes in (("position", "xyz"), ("orientation", "xyzw"))
    for axis in axes
)
VICON = "Objects\n100\n,,Global Angle Box:Box,,,,,\nFrame,Sub Frame,RX,RY,RZ,TX,TY,TZ\n"


@pytest.mark.parametrize(
    "text",
    [
        "Frame,RX,RY,RZ,RW,TX,TY,TZ\n1,{xyzw},1,2,3",
        VICON + ",,rad,rad,rad,mm,mm,mm\n1,0,{vector},1,2,3",
        VICON + ",,deg,deg,deg,mm,mm,mm\n1,0,{vector_deg},1,2,3",
        ROS + "\n1,map,1,2,3,{xyzw}",
        ROS + ",field.twist.twist.linear.x,field.twist.twist.angular.x\n1,map,1,2,3,{xyzw},0,0",
        "/tf/translation/x,/tf/translation/y,/tf/translation/z,"
        "/tf/rotation/w,/tf/rotation/x,/tf/rotation/y,/tf/rotation/z\n1,2,3,{wxyz}",
        optitrack("Quaternion", "X,Y,Z,W") + "0,0.0,{xyzw},1,2,3,0.001,7,8,9",
        optitrack("XYZ", "X,Y,Z") + "0,0.0,{XYZ_deg},1,2,3,0.001,7,8,9",
        "Survey\nImageFile, Camera Position [X Y Z W P Q R]\n\na.png 1 2 3 {wxyz}",
        "# time x y z qw qx qy qz\n0 1 2 3 {wxyz}",
        "# Format: timestamp qx qy qz qw tx ty tz\n0 {xyzw} 1 2 3",
        "# z up, x forward, quaternion as (x, y, z, w)\n0 1 2 3 {xyzw}",
        "# x y z roll pitch yaw\n1 2 3 {rpy}",
        "# Euler angles, ZYX\nx,y,z,yaw,pitch,roll\n1,2,3,{ypr}",
        "x,y,z,roll,pitch,yaw (deg)\n1,2,3,{rpy_deg}",
        "# all angles in degrees\nx,y,z,Roll,Pitch,Heading\n1,2,3,{rpy_deg}",
        "# Euler sequence: ZXZ\nx,y,z,alpha,beta,gamma\n1,2,3,{ZXZ}",
        "# extrinsic ZYX Euler angles\nx,y,z,e1,e2,e3\n1,2,3,{zyx}",
        "# Euler order ZYX\nx,y,z,rx,ry,rz\n1,2,3,{rpy}",
        "x,y,z,euler_ZXZ_1,euler_ZXZ_2,euler_ZXZ_3\n1,2,3,{ZXZ}",
        "x,y,z,axis_x,axis_y,axis_z,angle\n1,2,3,{axis}",
        "x [m],y [m],z [mm],qx,qy,qz,qw\n1,2,3000,{xyzw}",
        "7 {matrix}",
        "7 {top}",
        "a.png {matrix}",
        "VERTEX_SE3:QUAT 0 1 2 3 {xyzw}\nFIX 0\nEDGE_SE3:QUAT 0 0 0 0 0 0 0 0 1" + " 1" * 21,
        "# Image list with two lines of data per image:\n"
        "#   IMAGE_ID, QW, QX, QY, QZ, TX, TY, TZ, CAMERA_ID, NAME\n"
        "#   POINTS2D[] as (X, Y, POINT3D_ID)\n1 {wxyz} 1 2 3 1 my photo.png\n" + "1.5 2.5 -1 " * 4,
        "1 {wxyz} 1 2 3 1 a.jpg\n1.5 2.5 -1 1.5 2.5 7 1.5 2.5 8",
    ],
)
def test_poses_as_programs_export_them(read, text):
    assert_close(read(filled(text), se3), POSE[None])
    assert_close(read(filled(text), so3), POSE[None, :3, :3])


def test_one_body_among_several(read):
    header = optitrack("Quaternion", "X,Y,Z,W", ("Cart", "Box"))
    text = filled(header + "0,0.0,0,0,0,1,0,0,0,0,0,0,0,{xyzw},1,2,3,0.001,7,8,9")
    with pytest.raises(ValueError, match=r"several things.*cart.*box.*--columns"):
        read(text, se3)
    for columns in ("Box", "_," * 13 + "qx,qy,qz,qw,x,y,z"):
        assert_close(read(text, se3, columns), POSE[None])


@pytest.mark.parametrize("sequence", ["xyz", "ZYX", "ZXZ", "yxy", "YXZ", "zxy"])
def test_euler_option(read, sequence):
    angles = ",".join(map(str, TURN.as_euler(sequence, degrees=True)))
    for header in ("", "a,b,c\n"):
        got = read(header + angles, so3, euler=sequence, angles="degrees")
        assert_close(got[0], POSE[:3, :3])


@pytest.mark.parametrize(
    "text",
    [
        "x,y,yaw (°)\r\n1,2,90\r\n".encode("cp1252"),
        "x,y,yaw\n1,2,90°\n",
        "x,y,theta\nm,m,deg\n1,2,90\n",
        "easting,northing,headingDeg\n1,2,90\n",
        "# lat and lon are in degrees\nlat,lon,x,y,yaw\n0,0,1,2,1.5707963\n",
        "x,y,yaw [mrad]\n1,2,1570.7963\n",
        "# x y theta, with theta in degrees\n1 2 90\n",
        "%time,field.x,field.y,field.theta\n0,1,2,1.5707963\n",
        ROS + "\n1,map,1,2,0,0,0,0.7071068,0.7071068",
        "VERTEX_SE2 0 1 2 7.8539816\nEDGE_SE2 0 1 1 0 0 1 0 0 1 0 1\n",
    ],
)
def test_planar_poses(read, text):
    assert_close(read(text, se2), torch.tensor([[[0.0, -1, 1], [1, 0, 2], [0, 0, 1]]]))


def test_torsions_as_a_power_of_so2(read):
    got = read("1abc\tG\t90\t-180\n", liefm.Power(so2, 2), angles="degrees")
    assert_close(got, torch.tensor([[[[0.0, -1], [1, 0]], [[-1, 0], [0, -1]]]]))


@pytest.mark.parametrize(
    ("text", "space", "message"),
    [
        ("north,east\n1,2\n", sphere, "needs columns lat,lon or x,y,z, but found 'north,east'"),
        ("# east north\n1 2\n", sphere, "found 'east,north'.*--columns"),
        ("# x y\n1 2\n", sphere, "found 'x,y'.*--columns"),
        ("# given as lon/lat of each site\n1 2\n", sphere, "but the file says.*--columns"),
        ("lat_deg,lat_min,lon_deg,lon_min\n1,30,2,30\n", sphere, "'lat_min' seems to hold minutes"),
        ("lat,lat,lon\n1,2,3\n", sphere, "several columns could be lat"),
        ("lat,lon (°W)\n1,-2\n", sphere, r"always negative.*lon\[E\]"),
        ("lat (ddmm),lon (ddmm)\n30,45\n", sphere, "unit of lat.*--angles"),
        ("lat (deg),lon\nrad,rad\n1,1\n", sphere, "unit of lat.*--angles"),
        ("x,y,heading\n1,2,3\n1,2,270\n", se2, "line 3.*beyond 2 pi.*--angles"),
        ("x,y,yaw (grad)\n1,2,3\n", se2, "unit of angle.*--angles"),
        ("# the scanner's view is given in degrees\nx,y,yaw\n1,2,3\n", se2, "--angles"),
        ("rx,ry,rz\n0,90,0\n", so3, "beyond 2 pi"),
        ("0,0,0,1\n", so3, "ambiguous: set --columns .* to xyzw or wxyz"),
        ("3,1,3\n", so3, "ambiguous.*roll,pitch,yaw"),
        ("# roll and so on\n0.1,0.1,0.1\n", so3, "but the file says"),
        ("0.9,0.5,1.2,110.0,-330.0,320.0\n", se3, "ambiguous.*roll,pitch,yaw"),
        ("a.png 1 2 3 0.8 0.6 0 0\n", se3, "ambiguous"),
        ("0 0.8 0.6 0 0 1 2 3\n", se3, "ambiguous.*tum"),
        ("# the quaternion is scalar first\n0 1 2 3 0.8 0.6 0 0\n", se3, "but the file says"),
        ("# stamp, position, quat_wxyz\n0 1 2 3 0.8 0.6 0 0\n", se3, "but the file says"),
        ("# column-major\n0 1 0 -1 0 0 0 0 1\n", so3, "but the file says"),
        ("q0,q1,q2,q3\n1,0,0,0\n", so3, "needs columns"),
        ("alpha,beta,gamma\n1,2,3\n", so3, "sequence.*--euler"),
        ("# Euler angles\nrx,ry,rz\n1,2,3\n", so3, "sequence.*--euler"),
        ("# Euler XYZ\nroll,pitch,yaw\n1,2,3\n", so3, "sequence.*--euler"),
        ("vel_x,vel_y,yaw\n1,2,3\n", se2, "needs columns"),
        ("x,y\n1,2\n", so2, "needs columns"),
        ("", half_plane, "no rows of numbers"),
        ("lat,lon\n", sphere, "no rows of numbers"),
        (b"\x89PNG\r\n\x1a\n" + bytes(100), sphere, "not text"),
    ],
)
def test_what_is_not_clear_is_a_question(read, text, space, message):
    with pytest.raises(ValueError, match=f"in.csv: .*{message}"):
        read(text, space)


def test_arrays(tmp_path):
    def read(array, space, columns=None):
        np.save(tmp_path / "in.npy", array)
        return liefm.data.read(tmp_path / "in.npy", space, columns)

    assert_close(read([[30, -30], [-45.5, 90]], sphere), PLACES)
    assert_close(read([[-30, 30], [90, -45.5]], sphere, "lon,lat"), PLACES)
    assert_close(read(POSE[None, :3], se3), POSE[None])
    assert_close(read(np.asfortranarray(POSE[None], ">f8"), so3), POSE[None, :3, :3])
    assert_close(read([NUMBERS["wxyz"]], so3, "wxyz"), POSE[None, :3, :3])
    with pytest.warns(UserWarning, match="1 row without coordinates, first on row 1"):
        assert_close(read([[30, -30], [np.nan, np.nan], [-45.5, 90]], sphere), PLACES)
    for array, space, message in (
        (np.ones((4, 2, 2)), sphere, r"shape \(N, 3\)"),
        (np.ones((4, 3)), sphere, "row 0"),
        (np.ones((4, 3)), so3, "ambiguous"),
        (np.array([{}]), sphere, "not a whole"),
    ):
        with pytest.raises(ValueError, match=message):
            read(array, space)


def test_far_data_keeps_its_digits(read):
    northings = [5_400_000.123, 5_400_001.456, 5_400_000.789]
    poses = read("x,y,yaw\n" + "".join(f"500000.5,{y},1\n" for y in northings), se2)
    assert poses[:, 1, 2].tolist() == northings
    times = [1.7e9 + 0.25 * i for i in range(9)]
    assert read("".join(f"{t}\n" for t in times), liefm.Euclidean(1))[:, 0].tolist() == times
    metres_apart = read("lat,lon\n48.85661,2.35222\n48.85662,2.35223\n")
    assert liefm.data.to_lat_lon(metres_apart)[0].tolist() == pytest.approx(
        [48.85661, 2.35222], abs=1e-10
    )
    assert read("x,y\n1,1e-60\n2,1\n", half_plane)[0, 1] == 1e-60
    assert read("x,y,yaw\n500.1,20.2,1\n510.3,25.7,1\n", se2).dtype == torch.float32
    assert read("x,y,yaw\n0,5400000.123,1\n", se2, dtype=torch.float32).dtype == torch.float32


def test_context_and_summary(tmp_path):
    (tmp_path / "in.csv").write_text("Depth (km),lon,lat,t\n1.5,-30,30,1700000000.25\n3,90,-45.5,7")
    data = liefm.data.read_dataset(tmp_path / "in.csv", sphere, context="4,depth")
    assert data.context.tolist() == [[1700000000.25, 1.5], [7, 3]]
    assert data.summary == (
        "2 points from columns lat, lon, as latitude and longitude in degrees; "
        "the context is t, Depth (km)"
    )
    for context, message in (("mag", "names 'mag'"), ("lat", "themselves"), ("t,4", "twice")):
        with pytest.raises(ValueError, match=f"--context.*{message}"):
            liefm.data.read_dataset(tmp_path / "in.csv", sphere, context=context)
