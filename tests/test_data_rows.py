"""Every record of a file is a point, or is known not to be one, or is reported."""

import csv
import io
import warnings

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

import liefm
from liefm import half_plane, so3, sphere
from liefm.data import text as text_module


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("rows") / "in.csv"

    def read(text, space=half_plane, columns=None, **options):
        path.write_bytes(text.encode())
        return liefm.data.read_dataset(path, space, columns, torch.float64, **options)

    return read


@pytest.mark.parametrize(
    ("text", "absent"),
    [
        ('id\tplace\tx\ty\n1\tbay\t1\t9\n2\t"north shore\t2\t9\n3\t"old pier\t3\t9\n', 0),
        ('place\tx\ty\n"north\t1\t9\nbay\t2\t9\n6"\t3\t9\n', 0),
        ('x,y,note\n1,9,"rising\n2,9,dry\n3,9,wet', 0),
        ('x,y,note\n1,9,dry\n2,9,"\n3,9,"\n', 0),
        ('x,y,note\n1,9,"rising\n#flood"\n2,9,dry\n3,9,"shut\n7,9,#flood"\n', 0),
        ('x,y,note\n1,9,a\n# see,"the notes\n2,9,b\n3,9,12"\n', 0),
        ("id,name,x,y\na,x,1,9\nb,y,2,9\nid,name,x,y\nc,z,3,9\n", 0),
        ("x,y\nm,m\n1,9\nx,y\nm,m\n2,9\n3,9\n", 0),
        (f"x,y,note\n1,9,{'word, ' * 22_000!r}\n2,9,b\n3,9,c\n".replace("'", '"'), 0),
        ("x,y\n1,9\n#N/A,#N/A\n#VALUE!,#VALUE!\n2,9\n3,9\n", 2),
        ("x,y\nNaN,NaN\n1,9\n2,9\nnull,NA\n3,9\n", 2),
        ("NA NA\n1 9\n2 9\n3 9\n", 1),
        (
            '"Search"\t"Year"\t"x"\t"y"\n"[]"\t\t\t\n\t1900\t1\t9\n\t1901\t\t\n\t1\t2\t9\n\t2\t3\t9',
            2,
        ),
        ("Frame,Sub Frame,x,y\n" + "1,0\n" * 300 + "2,0,1,9\n3,0,2,9\n4,0,3,9\n", 300),
    ],
    ids=range(14),
)
def test_no_row_is_lost(read, text, absent):
    with warnings.catch_warnings(record=True, action="always") as caught:
        data = read(text)
    assert data.points.tolist() == [[1, 9], [2, 9], [3, 9]]
    assert data.rows_without_coordinates == absent
    assert [f"left out {absent} row" in str(w.message) for w in caught] == [True] * bool(absent)


@pytest.mark.parametrize(
    ("text", "space", "message"),
    [
        (
            "lat,lon\n1,2\n\n# note\n91,2\n95,2\n",
            sphere,
            r"line 5: \(91, 2\) is impossible.*2 of 3",
        ),
        ("lat,lon\n1,2\n3,\n", sphere, "line 3: lon is missing"),
        ("lat,lon\nNaN,4\n1,2\n", sphere, "line 2: lat is 'NaN', not a finite number"),
        ("lat,lon\n1,2\ninf,4\n", sphere, "line 3: lat is 'inf'"),
        ("lat,lon\n1,2\n3E,4N\n", sphere, "line 3: lat is '3E'"),
        ("1.x,2\n3,4\n", sphere, "line 1: lat is '1.x'"),
        ("5\n3.5,4\n3.5,4\n", sphere, "line 1: lon is missing"),
        ('name,lat,lon\n"a\nb",1,2\nc,x,2\n', sphere, "line 4: lat is 'x'"),
        ("lat,lon\n" + "1,2\n" * 300 + "35,8,5,2\n", sphere, "line 302 has 4 cells"),
        ("id lat lon depth\n1 10 20 5\n2 21 6\n3 12 22 7\n", sphere, "line 3 has 3 cells"),
        ("id,lat,lon,depth\n1,10,20,5\n2,21,6\n3,12,22,7\n", sphere, "line 3 has 3 cells"),
        ("id,lat,lon,depth,note\n1,1,2,5,a\n2,21,6,b\n3,1,2,7,c\n", sphere, "line 3 has 4 cells"),
        ("name,lat,lon\na,1,2\nb;3;4\nc,1,2\n", sphere, "line 3 has 1 cell"),
        ("id,lat,lon\n#1,3,4\n2,3,4\n", sphere, "line 2 could be a comment or a row"),
        ("1,2\nlat,lon\n3,4\n", sphere, "line 1 looks like a row"),
        ("0,1\n52.5,13.4\n", sphere, "line 1 could number the columns"),
        ("id,lat,lon\na,1,2\nTotal,1,2\n\n", sphere, "line 3 looks like a total"),
        ("x;y\n1.5;2\n1,234;2\n", half_plane, "line 3.*decimals or thousands"),
        ("x;y\n1,5;2\n1.234;2\n", half_plane, "line 3.*decimals or thousands"),
        ("qx,qy,qz,qw\n0,0,0,0\n0,0,0,1\n", so3, "line 2.*a quaternion has length 1"),
        ("1,0,0,0,1,0,0,0,-1\n1,0,0,0,1,0,0,0,1\n", so3, "line 1.*determinant 1"),
        ("x,y\n1,-1\n1,1\n", half_plane, "line 2.*y is positive"),
        (f"x,y,note\n1,2,{'a' * 140_000}\nb,2,c\n", half_plane, "line 3: x is 'b'"),
    ],
    ids=range(23),
)
def test_bad_rows_are_named_or_counted(read, text, space, message):
    with pytest.raises(ValueError, match=f"in.csv: {message}.*--skip-bad-rows"):
        read(text, space)
    with pytest.warns(UserWarning, match="left out [12] bad row"):
        assert read(text, space, skip_bad_rows=True).bad_rows


@pytest.mark.parametrize("second", ["lon,lat", "# lon,lat", "rad,rad"])
def test_another_table_below_is_never_read_as_the_first(read, second):
    with pytest.raises(ValueError, match="line 3 starts a table with other columns or units"):
        read(f"lat,lon\n1,2\n{second}\n1,2\n", sphere, skip_bad_rows=True)


def test_thousands(read):
    assert read('x,y\n"1,234.5",2\n').points.tolist() == [[1234.5, 2]]
    assert read("x;y\n1.234,5;1\u00a0234,5\n1,234;0,5\n").points.tolist() == [
        [1234.5, 1234.5],
        [1.234, 0.5],
    ]


PIECES = ['"', '""', "#", "\n", "\r\n", ",", ";", "\t", "|", " ", "a", "7", "x", "é", "\0", "1,2"]
NOTES = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
KINDS = st.sampled_from([*["point"] * 4, "absent", "bad", "blank", "comment", "header"])


@settings(max_examples=150)
@given(
    st.lists(st.tuples(KINDS, NOTES, NOTES), max_size=12),
    st.permutations(["x", "y", "name", "note"]),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
)
def test_every_record_is_accounted_for(read, records, order, separator, quoting, end, small_blocks):
    file = io.StringIO()

    def write(cells):
        row = [str(cells[name]) for name in order]
        # A bare # at the start of a row would make it ambiguous.
        how = csv.QUOTE_ALL if "#" in row[0] or "\0" in "".join(row) else quoting
        csv.writer(file, delimiter=separator, quoting=how, lineterminator=end).writerow(row)

    # With small blocks, all of the records come after the first block.
    lead = 20 if small_blocks else 1
    write({name: name for name in order})
    points, absent, bad = [], 0, []
    for i, (kind, name, note) in enumerate([("point", "a", "b")] * lead + records):
        cells = {"x": i + 0.5, "y": i + 1, "name": f"n{name}", "note": note}
        if kind == "point":
            points.append([cells["x"], cells["y"]])
        elif kind == "absent":
            cells, absent = cells | {"x": "", "y": "NA" * (i % 2)}, absent + 1
        elif kind == "bad":
            bad.append(file.getvalue().count("\n") + 1)
            cells |= [{"x": ""}, {"y": "oops"}, {"y": -1}][i % 3]
        elif kind == "header":
            cells = {name: name for name in order}
        else:
            remark = "# " + " ".join(note.replace(separator, " ").split())
            file.write((remark if kind == "comment" else separator * (i % 4)) + end)
            continue
        write(cells)

    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        if small_blocks:
            patch.setattr(text_module, "BLOCK", 40)
        if bad:
            with pytest.raises(ValueError, match=rf"line {bad[0]}\b.*--skip-bad-rows"):
                read(file.getvalue())
        data = read(file.getvalue(), skip_bad_rows=True)
    assert_close(data.points, torch.tensor(points, dtype=torch.float64), rtol=0, atol=0)
    assert (data.rows_without_coordinates, data.bad_rows) == (absent, len(bad))
