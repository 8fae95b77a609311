"""The one list of groups and spaces. Kernels, gradients, tests and benchmarks all follow it."""

from liefm.formulas.family import Family, Formula
from liefm.formulas.half_plane import HalfPlane
from liefm.formulas.se2 import SE2
from liefm.formulas.se3 import SE3
from liefm.formulas.sl2 import SL2
from liefm.formulas.so2 import SO2
from liefm.formulas.so3 import SO3
from liefm.formulas.sphere import Sphere

FAMILIES: tuple[Family, ...] = (SO3(), SL2(), SO2(), SE2(), SE3(), Sphere(), HalfPlane())

# The spaces that files and commands know by name.
NAMED = tuple(family.name for family in FAMILIES)

FORMULAS: dict[str, Formula] = {
    formula.name: formula for family in FAMILIES for formula in family.formulas().values()
}
