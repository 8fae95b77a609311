"""Places panels in a figure, or within a user's axes, and saves the result."""

import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure, FigureBase
from matplotlib.gridspec import SubplotSpec
from matplotlib.text import Text

from liefm.files import FilePath, replacing, require_writable

_FORMATS = set(FigureCanvasBase.get_supported_filetypes()) - {"pgf"}  # which needs LaTeX
_LETTERS_AN_INCH, _LONGEST_LABEL = 10, 48


class Panel(Protocol):
    @property
    def inches(self) -> tuple[float, float]: ...

    def draw(self, ax: Axes, exact: Any) -> None: ...


@dataclass(frozen=True)
class Grid:
    """Rows of panels. A panel that is alone in its row spans it.

    A `triangle` is a pair plot: its short rows stay short, and only its outer axes are labelled.
    """

    rows: list[list["Panel | Grid"]]
    triangle: bool = False

    @property
    def heights(self) -> list[float]:
        return [max(panel.inches[1] for panel in row) for row in self.rows]

    @property
    def widths(self) -> list[float]:
        return [panel.inches[0] for panel in max(self.rows, key=len)]

    @property
    def inches(self) -> tuple[float, float]:
        width = max(sum(panel.inches[0] for panel in row) for row in self.rows)
        shrink = 0.6 + 0.8 / len(self.rows) if self.triangle else 1.0
        return shrink * width, shrink * sum(self.heights)


def plain(text: Text, words: str, width: int = _LONGEST_LABEL) -> None:
    """Sets a user's words as they are, with no dollar sign or backslash taken for TeX."""
    printable = "".join(c if c.isprintable() or c.isspace() else "?" for c in words)
    lines = (textwrap.fill(line, width, max_lines=3) for line in printable.splitlines())
    text.set(text="\n".join(lines), parse_math=False, usetex=False)


def require_format(path: FilePath) -> None:
    if Path(path).suffix.lower()[1:] not in _FORMATS:
        raise ValueError(
            f"{path}: a plot's name must end in .png, .svg, .pdf or another picture format"
        )
    require_writable(path)


def save(figure: Figure, path: FilePath, dpi: int = 200, trim: bool = False) -> None:
    with replacing(path) as file:
        kind = Path(path).suffix.lower()[1:]
        figure.savefig(file, format=kind, dpi=dpi, bbox_inches="tight" if trim else None)


def _fill(figure: FigureBase, place: SubplotSpec, view: Panel | Grid, exact: Any) -> None:
    if not isinstance(view, Grid):
        view.draw(figure.add_subplot(place), exact)
        return
    heights, widths = view.heights, view.widths
    cells = place.subgridspec(len(heights), len(widths), height_ratios=heights, width_ratios=widths)
    for i, row in enumerate(view.rows):
        for j, panel in enumerate(row):
            if isinstance(panel, Grid) or not view.triangle:
                _fill(figure, cells[i, :] if len(row) == 1 else cells[i, j], panel, None)
            else:
                panel.draw(ax := figure.add_subplot(cells[i, j]), None)
                ax.label_outer()


def _new_figure(inches: tuple[float, float], to_show: bool) -> Figure:
    if not to_show:  # pyplot would keep it alive
        return Figure(inches, layout="constrained")
    from matplotlib import pyplot

    return pyplot.figure(figsize=inches, layout="constrained")


def render(
    view: Panel | Grid, path: FilePath | None, title: str, ax: Axes | None, exact: Any = None
) -> Figure:
    """Draws in `ax`, or else in a new figure, and saves the figure if there is a `path`."""
    if not isinstance(ax, Axes | None):
        raise TypeError(f"plot: ax must be one Matplotlib Axes, got {type(ax).__name__}")
    width, height = view.inches
    own = ax is None
    if ax is None:
        ax = _new_figure((width, height + 0.3 * bool(title)), path is None).add_subplot()
    if not isinstance(view, Grid) and ax.name == "rectilinear":
        view.draw(ax, exact)
    elif place := ax.get_subplotspec():
        ax.set_axis_off()  # it keeps only the title
        _fill(ax.figure, place, view, exact)
    else:
        raise ValueError("this picture subdivides its axes, so ax must be a subplot")
    if title:
        plain(ax.title, title, round(_LETTERS_AN_INCH * max(width, 4)))
    figure = ax.figure.figure
    if path is not None:
        save(figure, path, trim=own)
    return figure
