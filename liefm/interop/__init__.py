"""liefm for the users of other libraries."""

from liefm.interop.manifolds import as_manifold

__all__ = ["as_manifold"]
