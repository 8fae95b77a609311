"""Pictures of samples, densities and training."""

# `pictures` has the public calls. `views` chooses the panels for a space, `panels` draws them on
# the maps and planes of `charts`, and `canvas` places them in a figure and saves it.

from liefm.plot.pictures import density, losses, samples

__all__ = ["density", "losses", "samples"]
