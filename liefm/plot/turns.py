"""Splits a rotation into the direction of its z axis, and a turn about that axis.

A turn is measured from a reference rotation that has the same z axis. No choice of references is
continuous over the whole sphere: around one direction, the seam, they spin through every angle.
A mode that lay there would show every colour, so the seam is put where the rotations are not. The
references still spin near it, so a cluster's turns are all measured at that cluster's centre.
"""

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from torch import Tensor

from liefm.data.forms import from_lat_lon
from liefm.geometry import so3, sphere
from liefm.plot.coordinates import Cloud, thinned

_CANDIDATES = 500
_GOLDEN_ANGLE = 137.50776
_LINK = 0.14  # directions within this many radians are in one cluster
_WIDEST = 0.5  # the cosine of the largest angle between a cluster's centre and its members


def _seam(directions: Tensor) -> Tensor:
    """The south pole, unless another place is much farther from these unit vectors."""
    steps = torch.arange(_CANDIDATES, dtype=torch.float64, device="cpu")
    latitudes = (2 * steps / (_CANDIDATES - 1) - 1).asin().rad2deg()
    candidates = from_lat_lon(torch.stack([latitudes, _GOLDEN_ANGLE * steps], 1))
    # The square of how fast the references spin at each direction, on average.
    spin = (1 / (1.001 - candidates @ directions.T)).mean(1)
    return candidates[0] if spin[0] < 2 * spin.min() else candidates[spin.argmin()]


def _centres(directions: Tensor) -> tuple[Tensor, Tensor]:
    """The unit vectors that lie in clusters, and for each its cluster's centre.

    A ring or a wide cloud has no useful centre, so its members get NaN. Stray ones are left out.
    """
    near = KDTree(directions.numpy()).query_pairs(_LINK, output_type="ndarray")
    links = coo_array((np.ones(len(near), bool), near.T), shape=(len(directions),) * 2)
    count, labels = connected_components(links, directed=False)
    cluster = torch.from_numpy(labels).long()
    centres = sphere.normalize(directions.new_zeros(count, 3).index_add(0, cluster, directions))
    far = (centres[cluster] * directions).sum(1) < _WIDEST
    centres[cluster[far]] = torch.nan
    sizes = np.bincount(labels)
    kept = torch.from_numpy(sizes[labels] >= min(5, sizes.max()))
    return directions[kept], centres[cluster[kept]]


def turns(rotations: Cloud) -> Cloud:
    """In degrees. With the seam at the south pole, 0 is the shortest rotation to each direction."""
    some = [thinned(r[:, :, 2].numpy(), 2000) for r in (rotations.points, rotations.data)]
    directions = sphere.normalize(torch.from_numpy(np.concatenate(some)))
    upright = sphere.lift(-_seam(directions)).T  # takes the seam to the south pole
    members, centres = _centres(directions)

    def turn(r: Tensor) -> Tensor:
        z = sphere.normalize(r[:, :, 2])
        centre = centres[KDTree(members.numpy()).query(z.numpy())[1]]
        centre = centre.where((centre * z).sum(1, keepdim=True) > _WIDEST, z)
        m = upright @ so3.exp(sphere.generator(z, sphere.log(z, centre))) @ r
        return torch.atan2(m[:, 1, 0] - m[:, 0, 1], m[:, 0, 0] + m[:, 1, 1]).rad2deg()

    return rotations.map(turn)
