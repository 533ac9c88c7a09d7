"""What users can choose about a report's figures. Importing this does not import matplotlib."""

from dataclasses import dataclass

from meshwb.workbench.render.raster import Camera

COLUMN_WIDTH = 3.25
TEXT_WIDTH = 6.875
"""In inches, as in a two-column paper for CVPR. Other templates are as wide, or a little wider."""
MIN_WIDTH = 1.5
MAX_WIDTH = 20.0
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
"""Okabe and Ito's colour-blind-safe palette. Dashes tell the lines apart in grey print."""


@dataclass(frozen=True)
class FigureStyle:
    """The size, colours, shapes and cameras of figures."""

    is_bare: bool = False
    """Whether the figure is for a paper: with a serif font, and with no caption drawn in."""
    width: float | None = None
    """In inches. By default, a bare figure takes one column if it fits, and otherwise two."""
    colours: tuple[str, ...] = COLOURS
    """The colours of lines, in any form that matplotlib knows."""
    colormap: str | None = None
    """A matplotlib colormap for heat maps and matrices, or one colour for plain surfaces."""
    heat_map: str = "displacement"
    shapes: tuple[str, ...] = ()
    """The names of the shapes in a gallery. By default, they are evenly spaced through the run."""
    cameras: tuple[Camera, ...] = (Camera(),)
    """The camera of each shape in a gallery. The last one serves any further shapes."""


DEFAULT_STYLE = FigureStyle()
