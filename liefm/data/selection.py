"""What was decided about a table before its rows are read."""

from dataclasses import dataclass

from torch import Tensor

from liefm.data.forms import Form
from liefm.data.layout import Layout, range_starts
from liefm.data.table import Table
from liefm.data.units import Column
from liefm.geometry import Euclidean, Space


@dataclass(frozen=True)
class Selection:
    """The `columns` that hold points of `space`, in this `form`.

    A torus and Euclidean space also have `names`, which are the file's own for their coordinates.
    """

    space: Space
    form: Form
    columns: list[Column]
    names: tuple[str, ...] = ()

    @property
    def collected_as(self) -> Space:
        """A torus's angles are wrapped only in `finish`, once their range in the file is known."""
        return Euclidean(self.space.dim) if self.names else self.space

    def finish(self, table: Table, collected: Tensor) -> tuple[Tensor, Layout | None]:
        if not self.names:
            return collected, None
        units = tuple(column.unit for column in self.columns if self.form.angles)
        starts = range_starts(collected, units) if units else ()
        positions = tuple(column.index for column in self.columns)
        layout = Layout(self.names, units, starts, positions, table.width)
        return self.space.normalize(collected), layout
