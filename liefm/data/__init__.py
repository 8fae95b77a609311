"""Points in and out of files."""

from liefm.data.forms import from_lat_lon, to_lat_lon
from liefm.data.reading import read
from liefm.data.writing import write

__all__ = ["from_lat_lon", "read", "to_lat_lon", "write"]
