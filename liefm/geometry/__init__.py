"""Groups and spaces as objects whose methods take and return plain tensors."""

from liefm.geometry.base import Group, HomogeneousSpace, Space
from liefm.geometry.groups import se2, se3, sim3, sl2, so2, so3
from liefm.geometry.matrix import MatrixGroup
from liefm.geometry.products import Euclidean, Power, Product
from liefm.geometry.quotient import Quotient
from liefm.geometry.spaces import half_plane, sphere
from liefm.geometry.tori import Torus, torus

BUILT_IN: dict[str, Space] = {s.name: s for s in (so3, sl2, so2, se2, se3, sphere, half_plane)}

__all__ = [
    "BUILT_IN",
    "Euclidean",
    "Group",
    "HomogeneousSpace",
    "MatrixGroup",
    "Power",
    "Product",
    "Quotient",
    "Space",
    "Torus",
    "half_plane",
    "se2",
    "se3",
    "sim3",
    "sl2",
    "so2",
    "so3",
    "sphere",
    "torus",
]
