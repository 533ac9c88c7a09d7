"""Meshes as terminal cells: two coloured pixels a cell or, without colour, one shade character."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby

import numpy as np
from numpy.typing import NDArray
from rich.color import Color
from rich.segment import Segment
from rich.style import Style

from meshwb.core.geometry.mesh import Floats, Mesh
from meshwb.workbench.tui.drawing.raster import Camera, rasterise
from meshwb.workbench.viewer.heat import colours

Rgb = tuple[int, int, int]
Line = list[Segment]

SHADES = ".:-=+*#%@"
HOTTEST = 0.78
"""How far along the viewer's colours the heat goes: their dark end is lost on a dark screen."""
SAMPLES = 3
"""Along each side of a pixel. Thin legs and wires would fall between single samples."""
COLOUR_STEP = 6
"""Colours are rounded to this, so that neighbouring cells can share one escape code."""


@dataclass(frozen=True)
class Paint:
    """The colours of a picture."""

    clay: Rgb
    background: Rgb


@dataclass(frozen=True)
class Figure:
    """A mesh, perhaps under a heat map."""

    mesh: Mesh
    heat: Floats | None = None
    """(V,) from 0 to 1."""
    frame: Floats | None = None
    """(N, 3) points to fit the view to, where several figures share one camera."""


def draw_figure(
    figure: Figure, camera: Camera, width: int, height: int, paint: Paint | None
) -> list[Line]:
    """`height` lines of `width` cells. With no paint, characters show the heat, else the light."""
    size = (width * SAMPLES, 2 * height * SAMPLES)
    image = rasterise(figure.mesh, camera, *size, figure.heat, figure.frame)
    rows = 2 * height if paint else height

    def pooled(samples: Floats) -> Floats:
        return np.asarray(samples.reshape(rows, -1, width, SAMPLES).mean(axis=(1, 3)))

    cover = pooled(image.covered.astype(np.float64))
    light, heat = (pooled(part) / np.maximum(cover, 1e-9) for part in (image.light, image.value))
    if paint is None:
        level = light if figure.heat is None else heat
        cells = np.where(cover > 0.2, _shades(level), " ")
        return [[Segment("".join(row))] for row in cells]

    if figure.heat is None:
        colour = np.array(paint.clay) * (0.18 + 0.82 * light[..., None])
    else:
        colour = _heat_colours(heat) * (0.42 + 0.58 * light[..., None])
    opacity = np.minimum(1.4 * cover, 1)[..., None]
    packed = _pack(opacity * colour + (1 - opacity) * np.array(paint.background))
    pixels = np.where(cover > 0.15, packed, -1).tolist()
    return [_half_blocks(*pair) for pair in zip(pixels[::2], pixels[1::2], strict=True)]


def heat_bar(width: int, paint: Paint | None) -> Line:
    """The key to a heat map, from 0 to 1."""
    levels = (np.arange(width) + 0.5) / width
    if paint is None:
        return [Segment("".join(_shades(levels)))]
    return [Segment("━", _style(colour, -1)) for colour in _pack(_heat_colours(levels)).tolist()]


def _shades(level: Floats) -> NDArray[np.str_]:
    return np.array(list(SHADES)).take((level * len(SHADES)).astype(np.int64), mode="clip")


def _heat_colours(heat: Floats) -> Floats:
    return 255 * colours(HOTTEST * np.clip(heat, 0, 1).ravel()).reshape(*heat.shape, 3)


def _pack(rgb: Floats) -> NDArray[np.int64]:
    """(..., 3) channels as 0xRRGGBB."""
    return np.asarray((rgb // COLOUR_STEP * COLOUR_STEP) @ [65536, 256, 1], np.int64)


def _half_blocks(upper: list[int], lower: list[int]) -> Line:
    line = []
    for (top, bottom), cells in groupby(zip(upper, lower, strict=True)):
        count = len(list(cells))
        if top == bottom:
            line.append(Segment(" " * count, _style(-1, top)))
        elif top < 0:
            line.append(Segment("▄" * count, _style(bottom, -1)))
        else:
            line.append(Segment("▀" * count, _style(top, bottom)))
    return line


@lru_cache(maxsize=8192)
def _style(front: int, back: int) -> Style:
    return Style.from_color(
        *(Color.from_rgb(*rgb.to_bytes(3)) if rgb >= 0 else None for rgb in (front, back))
    )
