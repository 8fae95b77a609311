"""Fused Lie-group ops for PyTorch, and flow matching on Lie groups and homogeneous spaces."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from liefm import data, interop, plot
    from liefm.flows.density.pushforward import Pushforward
    from liefm.flows.flow import Flow
    from liefm.flows.laws import IGSO3
    from liefm.flows.loading import load
    from liefm.flows.sample.guidance import Guidance, Tilt
    from liefm.flows.sample.restarts import Hold, Stochastic
    from liefm.flows.train.fit import fit
    from liefm.flows.train.reflow import reflow, straightness
    from liefm.fusion import fuse
    from liefm.geometry import (
        Euclidean,
        MatrixGroup,
        Power,
        Product,
        Quotient,
        half_plane,
        se2,
        se3,
        sim3,
        sl2,
        so2,
        so3,
        sphere,
        torus,
    )
    from liefm.kernels.indexed import at
    from liefm.nn.grid.network import GridMLP
    from liefm.nn.networks import MLP, FourierMLP
    from liefm.nn.traits import Traits
    from liefm.solvers import integrate, midpoint_step
    from liefm.spaces import SO, SPD, Grassmann, Hyperbolic, Sphere, Stiefel

__version__ = "0.1.0"

__all__ = [
    "IGSO3",
    "MLP",
    "SO",
    "SPD",
    "Euclidean",
    "Flow",
    "FourierMLP",
    "Grassmann",
    "GridMLP",
    "Guidance",
    "Hold",
    "Hyperbolic",
    "MatrixGroup",
    "Power",
    "Product",
    "Pushforward",
    "Quotient",
    "Sphere",
    "Stiefel",
    "Stochastic",
    "Tilt",
    "Traits",
    "at",
    "data",
    "fit",
    "fuse",
    "half_plane",
    "integrate",
    "interop",
    "load",
    "midpoint_step",
    "plot",
    "reflow",
    "se2",
    "se3",
    "sim3",
    "sl2",
    "so2",
    "so3",
    "sphere",
    "straightness",
    "torus",
]

# Names load on first use: the build and `liefm --help` import this package without torch.
_HOMES = {
    "Flow": "flows.flow",
    "IGSO3": "flows.laws",
    "Guidance": "flows.sample.guidance",
    "Tilt": "flows.sample.guidance",
    "Hold": "flows.sample.restarts",
    "Stochastic": "flows.sample.restarts",
    "Traits": "nn.traits",
    "MLP": "nn.networks",
    "FourierMLP": "nn.networks",
    "GridMLP": "nn.grid.network",
    "Pushforward": "flows.density.pushforward",
    "reflow": "flows.train.reflow",
    "straightness": "flows.train.reflow",
    "integrate": "solvers",
    "midpoint_step": "solvers",
    "load": "flows.loading",
    "fit": "flows.train.fit",
    "fuse": "fusion",
    "at": "kernels.indexed",
    **dict.fromkeys(("SO", "SPD", "Grassmann", "Hyperbolic", "Sphere", "Stiefel"), "spaces"),
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'liefm' has no attribute {name!r}")
    if name in ("data", "interop", "plot"):
        return import_module(f"liefm.{name}")
    home = f"liefm.{_HOMES.get(name, 'geometry')}"
    return globals().setdefault(name, getattr(import_module(home), name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
