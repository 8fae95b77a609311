"""Pictures of samples, densities and training."""

# `pictures` has the public calls. `spaces` chooses one of `views`, which is made of `panels`. Those
# draw on the maps and planes of `charts`, and `canvas` places them in a figure and saves it.

from liefm.plot.pictures import density, losses, samples

__all__ = ["density", "losses", "samples"]
