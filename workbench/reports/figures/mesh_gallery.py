"""Pictures of clean and attacked shapes under one colour scale."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from meshwb.core.mesh.mesh import Floats, Indices, Mesh
from meshwb.workbench.render.colormaps import (
    ColorScale,
    fit_color_scale,
    get_map_values,
)
from meshwb.workbench.render.point_marks import MARK_COLOURS, UNMARKED
from meshwb.workbench.render.raster import Camera, rasterise
from meshwb.workbench.render.scene import SceneData, load_result_scene
from meshwb.workbench.reports.figures.figure_data import Gallery
from meshwb.workbench.reports.figures.style import FigureStyle

Picture = tuple[Floats, list[str]]
"""An RGB image (pixels, pixels, 3), and the lines of its caption."""
Colormap = Callable[[Floats], Floats]
"""Maps heat (N,) from 0 to 1 to RGB colours (N, 3) from 0 to 1."""


def render_gallery(
    gallery: Gallery, pixels: int, style: FigureStyle, colormap: Colormap
) -> tuple[list[list[Picture]], ColorScale | None]:
    """Render a row for each mesh: the clean mesh, then each attacked one, at the same size.

    The scale is None if no mesh has the style's heat map.
    """
    rows = [[load_result_scene(folder) for folder in folders] for folders in gallery.folders]
    maps = (get_map_values(scene.maps, style.heat_map) for row in rows for scene in row)
    values = [each for each in maps if each is not None]
    scale = fit_color_scale(style.heat_map, np.concatenate([np.zeros(1), *values]), "")
    pictures = []
    for index, (scenes, folders) in enumerate(zip(rows, gallery.folders, strict=True)):
        place = style.shapes.index(folders[0].name) if style.shapes else index
        camera = style.cameras[min(place, len(style.cameras) - 1)]
        frame = np.concatenate([scenes[0].clean.vertices, *(s.attacked.vertices for s in scenes)])
        painter = _Painter(camera, frame, pixels, scale, colormap)
        pictures.append(list(_render_row(scenes, painter, style.is_bare)))
    return pictures, scale if values else None


@dataclass(frozen=True)
class _Painter:
    """Renders the pictures of one shape."""

    camera: Camera
    frame: Floats
    """(N, 3) the points that every picture must have room for."""
    pixels: int
    scale: ColorScale
    colormap: Colormap

    def render(self, mesh: Mesh, heat: Floats | None, marks: Indices | None = None) -> Floats:
        """Render an RGB image (pixels, pixels, 3), with 2 x 2 supersampling to smooth the edges."""
        side = 2 * self.pixels
        image = rasterise(mesh, self.camera, side, side, heat, self.frame, marks=marks)
        covered = image.covered
        shading = 0.4 + 0.6 * image.light[covered, None]
        fine = np.ones((side, side, 3), np.float32)
        mark = image.mark[covered]
        colours = self.colormap(
            (image.value[covered] - self.scale.low) / (self.scale.high - self.scale.low)
        )
        fine[covered] = np.where(mark[:, None] == UNMARKED, colours, MARK_COLOURS[mark]) * shading
        rows = fine[::2] + fine[1::2]
        return np.asarray((rows[:, ::2] + rows[:, 1::2]) / 4, np.float64)


def _render_row(scenes: Sequence[SceneData], painter: _Painter, is_bare: bool) -> Iterator[Picture]:
    """Yield a shape's pictures. A bare one is labelled only with its class or prediction."""
    results = [scene.result for scene in scenes if scene.result]
    goal = f"{results[0].label} → {results[0].target or 'any other'}"
    caption = [results[0].label] if is_bare else [results[0].name, goal]
    yield painter.render(scenes[0].clean, None), caption
    for scene, result in zip(scenes, results, strict=True):
        heat = get_map_values(scene.maps, painter.scale.heat_map)
        chamfer = f"Chamfer {result.verdict.distortion.chamfer:.2g}"
        caption = (
            [result.prediction] if is_bare else [f"{result.prediction} ({result.outcome})", chamfer]
        )
        if marked := scene.marked:
            heat = None if heat is None else marked.pad(heat)
            yield painter.render(marked.cloud, heat, marked.marks), [*caption, *marked.legend]
        else:
            yield painter.render(scene.attacked, heat), caption
