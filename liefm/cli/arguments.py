"""The command line's grammar and help."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import liefm
from liefm.formulas.catalog import NAMED

_COLUMNS = (
    "which columns hold the points, if their headings do not say: roles in file order "
    "(lon,lat or _,qx,qy,qz,qw), role=heading or role=number pairs (lat=north,lon=3), "
    "the name of one body among several, or one of tum, euroc, kitti, xyzw, wxyz. "
    "For torus and euclidean: headings (phi,psi), numbers (3-9) or new names (_,_,phi,psi)"
)
_EULER = (
    "the sequence of Euler angles: capitals (ZYX) turn about the moving axes, "
    "and small letters (xyz) about the fixed ones"
)
_FORMAT = (
    "tum, quaternion (any position, then qx,qy,qz,qw) or latlon (degrees); "
    "by default a point's own entries"
)
_SPACES = (
    f"{', '.join(NAMED)}, torus, euclidean, sphere:n, hyperbolic:n, so:n, stiefel:n,k, "
    "grassmann:n,k, spd:n, or so3/NAME for rotations up to the symmetry T, O, I, Cn or Dn"
)
_MOST_TRAINING_STEPS, _MOST_SOLVER_STEPS = 10**8, 10**5


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


def _whole(least: int, most: int = 2**63 - 1) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not re.fullmatch(r"\d+(_\d+)*", text) or len(text) > 100 or int(text) < least:
            raise argparse.ArgumentTypeError(
                f"must be a whole number of at least {least}, got {text[:100]!r}"
            )
        if int(text) > most:
            raise argparse.ArgumentTypeError(f"must be at most {most:,}, got {text}")
        return int(text)

    return convert


def _space(text: str) -> str:
    """Only the first word is checked here, where torch is not yet imported."""
    name = text.strip().lower().replace("-", "_")
    sized = re.match(r"(?:sphere|hyperbolic|so|stiefel|grassmann|spd)(?![a-z])", name)
    if not (sized or name in (*NAMED, "torus", "euclidean")):
        raise argparse.ArgumentTypeError(f"invalid choice: {text[:100]!r} (choose from {_SPACES})")
    return text


def _unit(text: str) -> str:
    return {"deg": "degrees", "rad": "radians"}.get(text.lower(), text.lower())


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="liefm", description="Flow matching on Lie groups and homogeneous spaces.")
    top.add_argument("--version", action="version", version=f"liefm {liefm.__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(
        name: str, summary: str, steps: str = "", seed: bool = True
    ) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary.capitalize() + ".")
        sub.add_argument("--json", action="store_true", help="print the result as JSON")
        sub.add_argument("--device", default="cpu", help="cpu (default), cuda or cuda:N")
        if steps:
            most = _MOST_SOLVER_STEPS if name in ("sample", "score") else _MOST_TRAINING_STEPS
            sub.add_argument("--steps", type=_whole(1, most), metavar="N", help=steps)
        if seed:
            sub.add_argument("--seed", type=_whole(0), default=0, metavar="S", help="default 0")
        return sub

    def output(sub: argparse.ArgumentParser, metavar: str, text: str) -> None:
        sub.add_argument("-o", "--output", type=Path, required=True, metavar=metavar, help=text)

    def data(sub: argparse.ArgumentParser, context: str) -> None:
        sub.add_argument("data", type=Path, metavar="DATA", help=".npy, or delimited text")
        sub.add_argument("--columns", help=_COLUMNS)
        units = ["degrees", "radians"]
        sub.add_argument(
            "--angles", type=_unit, choices=units, help="the unit of the file's angles"
        )
        sub.add_argument("--euler", metavar="SEQUENCE", help=_EULER)
        sub.add_argument("--context", metavar="COLUMNS", help=context)
        sub.add_argument(
            "--skip-bad-rows", action="store_true", help="leave out and count rows that are bad"
        )

    def context_values(sub: argparse.ArgumentParser) -> None:
        sub.add_argument(
            "--context",
            action="append",
            metavar="VALUES",
            help="for a conditional model: depth=10,mag=6, or a file with those columns",
        )

    def model(sub: argparse.ArgumentParser) -> None:
        sub.add_argument("model", type=Path, metavar="MODEL", help="a file written by `liefm fit`")

    fit = command("fit", "train a flow on a file of points", "training steps")
    data(fit, "columns of numbers to condition on, by heading or by number from 1")
    fit.add_argument(
        "--space",
        required=True,
        type=_space,
        metavar="NAME",
        help=f"{_SPACES}. Torus and euclidean take their size from the file",
    )
    output(fit, "MODEL", "the model to write; MODEL.checkpoint holds the run until it ends")
    methods = ["invariant", "group", "coordinates", "algebra", "ambient"]
    fit.add_argument(
        "--method", choices=methods, help="default: invariant on a space, group on a group"
    )
    fit.add_argument(
        "--resume", action="store_true", help="continue from the checkpoint, if there is one"
    )
    fit.add_argument("--plot", type=Path, metavar="PICTURE", help="also draw the loss curves")

    sample = command("sample", "draw points from a model", "midpoint steps (default 20 to 38)")
    model(sample)
    sample.add_argument(
        "-n", type=_whole(1), required=True, help="how many points, for each context"
    )
    output(sample, "FILE", ".npy, .csv or .tsv; .txt or .tum for TUM poses")
    sample.add_argument("--format", choices=["tum", "quaternion", "latlon"], help=_FORMAT)
    context_values(sample)
    sample.add_argument(
        "--precision", choices=["full", "half"], default="full", help="of the network"
    )
    sample.add_argument("--plot", type=Path, metavar="PICTURE", help="also draw the first million")

    score = command(
        "score", "print a model's negative log-likelihood", "RK4 steps (default: as needed)", False
    )
    model(score)
    data(score, "the columns of the context; by default those that the model was trained with")

    reflow = command(
        "reflow", "straighten a model so that it samples in few steps", "training steps"
    )
    model(reflow)
    output(reflow, "MODEL", "the new model")
    context_values(reflow)
    reflow.add_argument(
        "--distill", type=_whole(1), metavar="K", help="then train it for exactly K evaluations"
    )

    reproduce = command("reproduce", "run the paper's six experiments", "training steps for each")
    reproduce.add_argument(
        "--high-dimensions",
        action="store_true",
        help="instead compare the methods on spheres of growing dimension, over three seeds",
    )
    reproduce.add_argument("--quick", action="store_true", help="train briefly")
    reproduce.add_argument(
        "--out",
        type=Path,
        default=Path("reproduction"),
        metavar="DIR",
        help="default: reproduction",
    )

    command("info", "print versions, and the back end in use", seed=False)
    return top
