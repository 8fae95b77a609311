"""liefm for the users of other libraries. `roma` and `pytorch3d` stand in for those modules."""

from importlib import import_module
from types import ModuleType

from liefm.interop.manifolds import as_manifold

__all__ = ["as_manifold"]


def __getattr__(name: str) -> ModuleType:
    if name not in ("roma", "pytorch3d"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.{name}")
