"""From a user's function of tensors to a formula, which then runs as any built-in op does."""

from liefm.fusion.function import FusedFunction, fuse

__all__ = ["FusedFunction", "fuse"]
