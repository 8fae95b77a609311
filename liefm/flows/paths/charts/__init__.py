"""What flows add to a space: coordinates to measure data in, broad noise, and a network's view."""

from liefm.flows.paths.charts.base import Chart
from liefm.flows.paths.charts.cayley import CayleyChart, ColumnsChart, GrassmannChart, SphereChart
from liefm.flows.paths.charts.motions import RigidChart, SimilarityChart
from liefm.flows.paths.charts.polar import PolarChart
from liefm.flows.paths.charts.symmetric import SymmetricChart
from liefm.flows.paths.charts.unbounded import DefiniteChart, HalfPlaneChart, HyperbolicChart
from liefm.geometry import HomogeneousSpace, half_plane, sim3, sl2
from liefm.geometry.poses import Motions
from liefm.geometry.symmetry import Modulo
from liefm.spaces import SO, SPD, Grassmann, Hyperbolic, Sphere, Stiefel

__all__ = ["CayleyChart", "Chart", "PolarChart", "RigidChart", "chart_for"]

_CHARTS: dict[type, type[Chart]] = {
    type(sim3): SimilarityChart,
    Motions: RigidChart,
    type(sl2): PolarChart,
    type(half_plane): HalfPlaneChart,
    Hyperbolic: HyperbolicChart,
    SPD: DefiniteChart,
    SO: CayleyChart,
    Stiefel: ColumnsChart,
    Sphere: SphereChart,
    Grassmann: GrassmannChart,
    Modulo: SymmetricChart,
}


def chart_for(space: HomogeneousSpace) -> Chart:
    return next((chart for kind, chart in _CHARTS.items() if isinstance(space, kind)), Chart)(space)
