"""RoMa's functions, computed by liefm's kernels: `import liefm.interop.roma as roma`.

Quaternions are (x, y, z, w). As in RoMa, a wrong shape raises AssertionError, and input that is not
quite a rotation is taken as it is. RoMa's classes are not here.
"""

from liefm.interop.roma import euler, mappings, utils
from liefm.interop.roma.euler import *  # noqa: F403
from liefm.interop.roma.mappings import *  # noqa: F403
from liefm.interop.roma.utils import *  # noqa: F403

__all__ = [*euler.__all__, *mappings.__all__, *utils.__all__]
