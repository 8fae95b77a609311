"""Splits a rotation into the direction of its z axis, and a turn about that axis.

A turn is measured from a reference rotation that has the same z axis. No choice of references is
continuous over the whole sphere: around one direction, the seam, they spin through every angle.
A mode that lay there would show every colour, so the seam is put where the rotations are not.
"""

import torch
from torch import Tensor

from liefm.data.forms import from_lat_lon
from liefm.geometry import sphere
from liefm.plot.coordinates import Cloud, thinned

_CANDIDATES = 500
_GOLDEN_ANGLE = 137.50776


def _seam(directions: Tensor) -> Tensor:
    """The south pole, unless another place is much farther from these unit vectors."""
    steps = torch.arange(_CANDIDATES, dtype=torch.float64, device="cpu")
    latitudes = (2 * steps / (_CANDIDATES - 1) - 1).asin().rad2deg()
    candidates = from_lat_lon(torch.stack([latitudes, _GOLDEN_ANGLE * steps], 1))
    # The square of how fast the references spin at each direction, on average.
    spin = (1 / (1.001 - candidates @ directions.T)).mean(1)
    return candidates[0] if spin[0] < 2 * spin.min() else candidates[spin.argmin()]


def turns(rotations: Cloud) -> Cloud:
    """In degrees. With the seam at the south pole, 0 is the shortest rotation to each direction."""
    some = [thinned(r[:, :, 2].numpy(), 2000) for r in (rotations.points, rotations.data)]
    seam = _seam(torch.cat([torch.from_numpy(x) for x in some]))
    upright = sphere.lift(-seam).T  # takes the seam to the south pole

    def turn(r: Tensor) -> Tensor:
        m = upright @ r
        return torch.atan2(m[:, 1, 0] - m[:, 0, 1], m[:, 0, 0] + m[:, 1, 1]).rad2deg()

    return rotations.map(turn)
