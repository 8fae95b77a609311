import json
import math
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from flows import blobs, small
from torch.testing import assert_close

import liefm
from liefm import se3, so2, sphere
from liefm.cli import main
from liefm.flows.sample.sampler import Sampler
from liefm.paper.boards import BOARDS, Board

LIEFM = [sys.executable, "-m", "liefm"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    liefm.data.write("points.csv", sphere, blobs(sphere, 300))
    small(sphere).save("model")
    return tmp_path


@pytest.fixture
def run(capsys):
    def run(line):
        assert main([*line.split(), "--json"]) == 0
        out, err = capsys.readouterr()
        assert not err  # no progress bar, as this is not a terminal
        return json.loads(out)

    return run


def test_fit_sample_score_reflow(run, folder, monkeypatch):
    monkeypatch.setattr("liefm.cli.commands._PAIRS", 500)
    assert run("fit points.csv --space sphere -o $x$.st --steps 10")["steps"] == 10
    run("sample $x$.st -n 200 -o out.npy --plot out.png --seed 3")
    assert_close(torch.from_numpy(np.load("out.npy")), liefm.load("$x$.st").sample(200, seed=3))
    assert (folder / "out.png").read_bytes().startswith(b"\x89PNG")
    score = run("score $x$.st out.npy --steps 4")
    values = -liefm.load("$x$.st").log_prob(liefm.data.read("out.npy", sphere), steps=4)
    assert (score["nll"], score["standard_error"]) == pytest.approx(
        (values.mean().item(), values.std().item() / 200**0.5), abs=1e-4
    )
    run("reflow model -o fast --steps 3 --distill 2")
    assert liefm.load("fast").distilled == 2
    assert sorted(os.listdir()) == ["$x$.st", "fast", "model", "out.npy", "out.png", "points.csv"]


def test_info(run):
    assert run("info")["instruction_set"] == liefm.kernels.backend.current()


def test_reproduce(run, folder, monkeypatch):
    sample = Board.sample
    monkeypatch.setattr("liefm.paper.reproduce.MLP", partial(liefm.MLP, width=16))
    monkeypatch.setattr(Board, "sample", lambda board, n, seed: sample(board, min(n, 1000), seed))
    results = run("reproduce --steps 2 --out paper")["results"]
    assert len(results) == 6
    assert all((r["off_group"] < 1e-6) == (r["method"] == "coordinates") for r in results)
    assert sorted(os.listdir("paper")) == ["half_plane.png", "results.md", "sphere.png"]


@pytest.mark.parametrize("board", BOARDS.values(), ids=list(BOARDS))
def test_board_scores(board):
    assert board.score(board.sample(50_000)) == pytest.approx((1, 0), abs=0.01)
    everywhere = board.from_plane(2 * torch.rand(50_000, 2) + torch.tensor(board.corner))
    assert board.score(everywhere) == pytest.approx((0.5, 0.5), abs=0.01)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit missing.csv --space sphere -o m", "missing.csv: No such file"),
        ("fit points.csv --space so3 -o m", "so3 needs columns"),
        ("fit points.csv --space sphere -o nowhere/m", "nowhere/m: No such file"),
        ("fit points.csv --space sphere -o .", "Not a regular file"),
        ("fit points.csv --space sphere -o points.csv", "named twice"),
        ("fit points.csv --space cube -o m", "invalid choice"),
        ("fit points.csv --space sphere -o m --device gpu", "--device gpu cannot be used"),
        ("sample points.csv -n 1 -o x.npy", "points.csv is truncated, or not a safetensors file"),
        ("sample model -n 0 -o x.npy", "must be a whole number of at least 1"),
        ("sample model -n 1 -o x.txt", "must end in .npy or .csv or .tsv"),
        ("sample model -n 1 -o x.npy --plot x.doc", "a plot's name must end in"),
        ("sample model -n 1 -o x.npy --plot x.pgf", "a plot's name must end in"),
        ("fit points.csv --space sphere -o m --plot x.doc", "a plot's name must end in"),
        ("sample model -n 1 -o x.txt --format tum", "sphere has no format 'tum'"),
        ("sample model -n 1 -o x.npy --context 1", "takes no context"),
        ("score model points.csv --steps 1000000000", "must be at most"),
        ("score model points.csv --context x", "0 columns of context"),
        ("fit points.csv --space sphere -o m --euler xxy", "euler must be a sequence"),
        ("fit points.csv --space sphere -o m --steps 1__0", "must be a whole number"),
        (f"fit points.csv --space sphere -o {'m' * 300}", "too long"),
        ("sample model -n 10000000000000000 -o x.npy", "the disk has"),
        ("", "COMMAND"),
    ],
)
def test_mistakes_get_one_line(line, message, capsys):
    try:
        code = main(line.split())
    except SystemExit as stop:
        code = stop.code
    (error,) = capsys.readouterr().err.splitlines()
    assert code
    assert message in error
    assert sorted(os.listdir()) == ["model", "points.csv"]


@pytest.mark.parametrize(
    "line",
    [
        "fit loop.csv --space sphere -o m",
        "fit points.csv --space sphere -o loop.csv",
        "sample loop.csv -n 1 -o x.npy",
        "sample model -n 1 -o loop.csv",
    ],
)
def test_a_loop_of_links_gets_one_line(line, capsys):
    os.symlink("loop.csv", "loop.csv")
    assert main(line.split()) == 1
    assert capsys.readouterr().err == "liefm: error: loop.csv: Too many levels of symbolic links\n"


def test_an_unforeseen_error_gets_one_line(capsys, monkeypatch):
    def fails(*_, **__):
        raise RuntimeError("first\nsecond \x1b[2J")

    monkeypatch.setattr(liefm, "load", fails)
    assert main(["score", "model", "points.csv"]) == 1
    assert capsys.readouterr().err == "liefm: error: RuntimeError: first second ?[2J\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sample model -n 9 -o x.csv --plot x.png", "x.csv was not written"),
        ("score model points.csv --steps 2", "no finite log-density"),
        ("reflow model -o fast --steps 1", "finite"),
    ],
)
def test_no_command_succeeds_with_nan(line, message, capsys, monkeypatch):
    flow = small(sphere, width=8)
    next(flow.parameters()).data.fill_(math.nan)
    monkeypatch.setattr(liefm, "load", lambda *_, **__: flow)
    monkeypatch.setattr("liefm.cli.commands._PAIRS", 10)
    assert main([*line.split(), "--json"]) == 1
    out, err = capsys.readouterr()
    assert not out
    assert message in err
    assert sorted(os.listdir()) == ["model", "points.csv"]


def test_fit_says_what_it_read(folder, capsys):
    (folder / "in.csv").write_text("yaw,note\n90,a\n,b\n100,c\noops,d\n")
    line = "fit in.csv --space so2 -o m --steps 1 --angles deg --skip-bad-rows"
    assert main(line.split()) == 0
    out, err = capsys.readouterr()
    assert out.startswith("in.csv: read 2 points from column yaw, as an angle in degrees\n")
    assert err.splitlines() == [
        "liefm: warning: in.csv: left out 1 row without coordinates, first on line 3",
        "liefm: warning: in.csv: left out 1 bad row, first on line 5: "
        "angle is 'oops', not a finite number",
    ]
    assert main([*line.split(), "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["points"], facts["rows_without_coordinates"], facts["bad_rows"]) == (2, 1, 1)


def test_context(run, folder, capsys):
    side = torch.arange(400) % 2
    rows = zip((2 * side - 1 + 0.05 * torch.randn(400)).tolist(), side.tolist(), strict=True)
    (folder / "in.csv").write_text(
        "angle,Year,k\n" + "".join(f"{angle},{2000 + 20 * s},7\n" for angle, s in rows)
    )
    assert run("fit in.csv --space so2 -o m --steps 100 --context year,k")["context"] == [
        "Year",
        "k",
    ]
    (folder / "years.csv").write_text("k,year\n7,2020\n")
    run("sample m -n 50 -o out.csv --context 2000,7 --context years.csv --context k=7,year=2000")
    out = liefm.data.read_dataset("out.csv", so2, context="year")
    assert out.context[::50, 0].tolist() == [2000, 2020, 2000]
    medians = so2.log(out.points).view(3, 50).median(1).values
    assert_close(medians, torch.tensor([-1.0, 1, -1]), atol=0.2, rtol=0)
    assert run("score m out.csv --steps 8")["nll"] < 0.5  # the two modes together would give more
    (folder / "bare.csv").write_text("2020,7\n")
    (folder / "others.csv").write_text("k,depth\n7,2020\n")
    run("sample m -n 1 -o x.csv --context bare.csv")
    assert (folder / "x.csv").read_text().endswith(",2020,7\n")
    assert main(["sample", "m", "-n", "1", "-o", "x.npy", "--context", "others.csv"]) == 1
    assert main(["sample", "m", "-n", "1", "-o", "x.npy"]) == 1
    assert "--context 'Year=1.5,k=1.5'" in capsys.readouterr().err


def test_torsions_come_back_as_the_file_has_them(run, folder):
    angles = (torch.tensor([300.0, 2.0]) + 8 * torch.randn(300, 2)) % 360
    rows = (f"r{i}\t{phi}\t{psi}\n" for i, (phi, psi) in enumerate(angles.tolist()))
    (folder / "in.tsv").write_text("residue\t$phi\tpsi$\n" + "".join(rows))
    run("fit in.tsv --space torus -o m --steps 5 --plot loss.svg")
    run("sample m -n 300 --steps 2 -o out.tsv --plot out.svg")
    assert (folder / "out.tsv").read_text().startswith("$phi\tpsi$\n")
    phi, psi = np.loadtxt("out.tsv", skiprows=1).T
    assert np.median(phi) == pytest.approx(300, abs=3)
    assert 0 <= psi.min() < 5 < 355 < psi.max() <= 360
    assert "$phi (°)" in (folder / "out.svg").read_text()
    assert "Training of m" in (folder / "loss.svg").read_text()
    expected = -liefm.load("m").log_prob(angles.deg2rad(), steps=2).mean().item()
    assert run("score m in.tsv --steps 2")["nll"] == pytest.approx(expected, abs=1e-3)


def test_a_model_of_the_torus_of_matrices_still_works(run, folder):
    model = Path(__file__).parent / "fixtures" / "v1" / "torus.safetensors"
    flow = liefm.load(shutil.copy(model, "old"))
    run("sample old -n 20 --steps 2 -o out.csv")
    points = liefm.data.read("out.csv", flow.space)
    assert_close(points, flow.sample(20, 2, seed=0))
    np.savetxt("angles.txt", so2.log(points)[..., 0])
    expected = pytest.approx(-flow.log_prob(points, steps=2).mean().item(), abs=1e-4)
    assert run("score old out.csv --steps 2")["nll"] == expected
    assert run("score old angles.txt --steps 2")["nll"] == expected


def test_far_poses_keep_their_digits_from_file_to_file(run):
    poses = se3.exp(0.1 * torch.randn(300, 6, dtype=torch.float64))
    poses[:, :3, 3] += torch.tensor([5e5, 5.4e6, 0])
    liefm.data.write("in.tum", se3, poses)
    run("fit in.tum --space se3 -o m --steps 5")
    run("sample m -n 200 -o out.txt --format tum")
    northings = np.loadtxt("out.txt")[:, 2] - 5.4e6
    assert len(set(northings)) > 190
    assert 0.05 < northings.std() < 0.2


def _is_writing(folder):
    with suppress(FileNotFoundError):
        return any(path.stat().st_size for path in folder.glob(".*.partial"))


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGHUP], ids=lambda stop: stop.name)
def test_one_writer_at_a_time_and_nothing_left_behind(stop, folder, capsys):
    line = "sample model -n 20000000 --steps 2 -o out.npy"
    process = subprocess.Popen([*LIEFM, *line.split()])
    try:
        while process.poll() is None and not _is_writing(folder):
            time.sleep(0.02)
        assert main(["fit", "points.csv", "--space", "sphere", "--steps=1", "-o", "out.npy"]) == 1
        assert "Another liefm command is writing" in capsys.readouterr().err
        assert main(["sample", "model", "-n", "1", "-o", "other.npy"]) == 0
        assert len(list(folder.glob(".out.npy.*"))) == 2  # a live command's files are left alone
    finally:
        process.send_signal(stop)
        process.wait()
    assert len(list(folder.glob(".*"))) == (2 if stop == signal.SIGKILL else 0)
    assert main(["sample", "model", "-n", "1", "-o", "other.npy"]) == 0
    assert sorted(os.listdir()) == ["model", "other.npy", "points.csv"]


def test_interrupted_sampling_leaves_the_old_file(folder, monkeypatch):
    (folder / "out.npy").write_text("old")
    draw = Sampler.draw

    def second_fails(self, start, stop):
        if start:
            raise KeyboardInterrupt
        return draw(self, start, stop)

    monkeypatch.setattr(Sampler, "draw", second_fails)
    assert main(["sample", "model", "-n", "1000000", "--steps", "1", "-o", "out.npy"]) == 130
    assert (folder / "out.npy").read_text() == "old"
    assert len(os.listdir()) == 3


def test_help_does_not_import_torch():
    check = (
        "import sys, liefm.cli as c; c.parser().format_help(); assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_resume_after_kill(folder):
    fit = ["fit", "points.csv", "--space", "sphere", "--steps", "40", "-o"]
    process = subprocess.Popen([*LIEFM, *fit, "broken"])
    while process.poll() is None and not (folder / "broken.checkpoint").exists():
        time.sleep(0.02)
    process.kill()
    assert process.wait() == -9
    assert main([*fit, "broken", "--resume"]) == main([*fit, "whole"]) == 0
    assert_close(
        liefm.load("broken").state_dict(), liefm.load("whole").state_dict(), rtol=0, atol=0
    )


def test_two_processes(folder):
    (folder / "job.py").write_text("""
import os, torch, liefm
from liefm.cli import main
rank = os.environ["RANK"]
torch.manual_seed(int(rank))
flow = liefm.Flow(liefm.sphere, model=liefm.MLP(3, 16, 3))
losses = liefm.fit(flow, liefm.data.read("points.csv", "sphere"), 60, validation=0.1).losses
torch.save((flow.state_dict(), losses, liefm.load("model").sample(1001, 2, 5, shard=True)), rank)
assert main("sample model -n 200001 --steps 1 --seed 5 -o both.npy".split()) == 0
assert main("fit points.csv --space sphere --steps 3 -o fitted".split()) == 0
""")
    command = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
        "job.py",
    ]
    subprocess.run(
        [sys.executable, *command],
        check=True,
        timeout=300,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
    )
    first, second = torch.load("0"), torch.load("1")
    assert_close(first[0], second[0], rtol=0, atol=0)
    assert first[1] != second[1]
    flow = liefm.load("model")
    assert_close(torch.cat([first[2], second[2]]), flow.sample(1001, 2, 5))
    assert_close(torch.from_numpy(np.load("both.npy")), flow.sample(200_001, 1, 5))
    assert liefm.load("fitted").adapted
