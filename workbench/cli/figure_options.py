"""The options that choose the appearance of a report's figures."""

import math
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from meshwb.core.errors import InputError
from meshwb.core.names import suggest_name
from meshwb.workbench.render.colormaps import MEANINGS, NO_MAP
from meshwb.workbench.render.raster import Camera
from meshwb.workbench.reports.figures.style import (
    COLOURS,
    COLUMN_WIDTH,
    DEFAULT_STYLE,
    MAX_WIDTH,
    MIN_WIDTH,
    TEXT_WIDTH,
    FigureStyle,
)

_WIDTHS = {"column": COLUMN_WIDTH, "text": TEXT_WIDTH}
_X_AXIS = 90
"""The `Camera.azimuth` of the x axis, from which `--azimuth` counts, as in `meshwb view`."""


def _option(flag: str, metavar: str, meaning: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=meaning, rich_help_panel="Figures")


MeshOption = Annotated[
    list[str] | None, _option("--mesh", "NAME", "A shape to show in galleries. May be repeated.")
]
AzimuthOption = Annotated[
    str | None,
    _option("--azimuth", "DEGREES", "The camera's angle from the x axis, or one for each shape."),
]
ElevationOption = Annotated[
    str | None, _option("--elevation", "DEGREES", "The camera's angle above the horizon, likewise.")
]
MapOption = Annotated[
    str | None, _option("--map", "NAME", "displacement, curvature, stretch, bend or none.")
]
ColormapOption = Annotated[
    str | None,
    _option("--colormap", "NAME", "A matplotlib colormap, or one colour for plain surfaces."),
]
ColorsOption = Annotated[
    str | None, _option("--colors", "A,B", "The lines' colours, by name or as #RRGGBB.")
]
WidthOption = Annotated[
    str | None, _option("--width", "column|text|INCHES", "Default: what the figure needs.")
]


def parse_style(
    meshes: Sequence[str] | None,
    azimuth: str | None,
    elevation: str | None,
    heat_map: str | None,
    colormap: str | None,
    colors: str | None,
    width: str | None,
) -> FigureStyle:
    """Validate the options. An error names the flag that has the wrong value."""
    heat_map = (heat_map or DEFAULT_STYLE.heat_map).lower()
    if heat_map not in (known := [*MEANINGS, NO_MAP]):
        raise InputError("--map", f"no heat map {heat_map}; {suggest_name(heat_map, known)}")
    style = FigureStyle(
        width=_parse_width(width) if width else None,
        colours=tuple(part.strip() for part in colors.split(",")) if colors else COLOURS,
        colormap=colormap,
        heat_map=heat_map,
        shapes=tuple(dict.fromkeys(meshes or ())),
        cameras=_parse_cameras(azimuth, elevation),
    )
    if colors or colormap:
        from meshwb.workbench.reports.figures.drawing import check_colours

        check_colours(style)
    return style


def _parse_numbers(flag: str, text: str, low: float, high: float) -> list[float]:
    try:
        numbers = [float(part) for part in text.split(",")]
    except ValueError:
        numbers = [math.nan]
    if not all(low <= number <= high for number in numbers):
        raise InputError(f"{flag} {text}", f"takes numbers from {low:g} to {high:g}")
    return numbers


def _parse_width(text: str) -> float:
    if text.lower() in _WIDTHS:
        return _WIDTHS[text.lower()]
    inches, *others = _parse_numbers("--width", text.removesuffix("in"), MIN_WIDTH, MAX_WIDTH)
    if others:
        raise InputError(f"--width {text}", "takes one number, with a decimal point")
    return inches


def _parse_cameras(azimuth: str | None, elevation: str | None) -> tuple[Camera, ...]:
    turns = _parse_numbers("--azimuth", azimuth or str(Camera.azimuth - _X_AXIS), -360, 360)
    tilts = _parse_numbers("--elevation", elevation or str(Camera.elevation), -90, 90)
    return tuple(
        Camera(_X_AXIS + turns[min(index, len(turns) - 1)], tilts[min(index, len(tilts) - 1)])
        for index in range(max(len(turns), len(tilts)))
    )
