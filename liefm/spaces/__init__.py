"""Spaces of any dimension. Each op is written once in PyTorch, and small sizes run it fused."""

from liefm.spaces.grassmann import Grassmann
from liefm.spaces.hyperbolic import Hyperbolic
from liefm.spaces.orthogonal import SO
from liefm.spaces.spd import SPD
from liefm.spaces.sphere import Sphere
from liefm.spaces.stiefel import Stiefel

FAMILIES = {kind.__name__: kind for kind in (Sphere, Hyperbolic, SO, Stiefel, Grassmann, SPD)}

__all__ = ["FAMILIES", "SO", "SPD", "Grassmann", "Hyperbolic", "Sphere", "Stiefel"]
