"""Points in and out of files."""

# A text file passes through `text` (bytes to text), `records` (lines), `parsing` (cells), `header`
# (where the table starts), `columns` or `vectors` (which columns hold the points), `units`, `rows`
# (what each line is) and `collecting`.

from liefm.data.forms import from_lat_lon, to_lat_lon
from liefm.data.layout import Layout
from liefm.data.reading import Dataset, read, read_dataset
from liefm.data.writing import write

__all__ = ["Dataset", "Layout", "from_lat_lon", "read", "read_dataset", "to_lat_lon", "write"]
