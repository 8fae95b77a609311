"""The one list of groups and spaces. Kernels, gradients, tests and benchmarks all follow it."""

from liefm.formulas.family import Family, Formula
from liefm.formulas.half_plane import HalfPlane
from liefm.formulas.quaternion_groups import ORDERS, Poses, Quaternions
from liefm.formulas.se2 import SE2
from liefm.formulas.se3 import SE3
from liefm.formulas.sim3 import Sim3
from liefm.formulas.sl2 import SL2
from liefm.formulas.so2 import SO2
from liefm.formulas.so3 import SO3
from liefm.formulas.sphere import Sphere

_NAMED: tuple[Family, ...] = (SO3(), SL2(), SO2(), SE2(), SE3(), Sphere(), HalfPlane())

# The spaces that files and commands know by name.
NAMED = tuple(family.name for family in _NAMED)

EVERY_FAMILY = (*_NAMED, *map(Quaternions, ORDERS), *map(Poses, ORDERS), Sim3())

FORMULAS: dict[str, Formula] = {
    formula.name: formula for family in EVERY_FAMILY for formula in family.formulas().values()
}

# Those that have kernels for an install to compile.
FAMILIES = tuple(family for family in EVERY_FAMILY if FORMULAS[f"{family.name}.exp"].prebuilt)
