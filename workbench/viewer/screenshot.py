"""Render results to a PNG figure for a paper, with one camera and a white background.

One result gives three columns: the clean mesh, the attacked mesh and its heat map. Several results
give the clean mesh and a heat map for each.

The figure is composed with Pillow rather than matplotlib for two reasons. The sweep chart is the
same code that the window runs on ImGui, where matplotlib cannot draw. And importing matplotlib
would add about 0.3 s of CPU time to every screenshot, against 0.01 s for Pillow.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polyscope as ps
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from meshwb.core.errors import InputError
from meshwb.core.io.output_files import OutputFiles
from meshwb.workbench.render import captions, sweep_chart
from meshwb.workbench.render.colormaps import ColorScale, apply_colormap
from meshwb.workbench.render.raster import visible_vertices
from meshwb.workbench.render.scene import SceneData
from meshwb.workbench.render.sweep_chart import GREY, INK
from meshwb.workbench.viewer.collection import SceneCollection, collect_overlays
from meshwb.workbench.viewer.pillow_canvas import PillowCanvas
from meshwb.workbench.viewer.polyscope_scene import PolyscopeScene, camera_direction, overlay_colour
from meshwb.workbench.viewer.request import ViewOptions
from meshwb.workbench.workspace.results import StoredResult

PANEL = 680
"""The width of a column in pixels. Three make a 7-inch figure, and more share that width."""
DPI = 300
MARGIN = 30
HEADER = 150
LINE = 44
CAMERA_DISTANCE = 6.0
"""In radii of the meshes' bounding sphere."""
PROVENANCE = {"run", "seed", "mesh_digest", "victim_digest", "versions"}
"""Enough to trace a figure to its result. Paths would name the author of a blind submission."""


def write_figure(
    path: Path,
    collection: SceneCollection,
    index: int,
    options: ViewOptions,
    overwrite: bool = False,
) -> None:
    """Write the figure of one mesh, with the options and the provenance in the PNG's metadata."""
    scenes = collection.scenes(index)
    figure = _compose(scenes, options, collection.scale(index, options))
    metadata = PngInfo()
    metadata.add_text("Title", scenes[0].name.encode(errors="replace").decode())
    metadata.add_text("Look", options.model_dump_json())
    for number, result in enumerate(filter(None, (scene.result for scene in scenes)), 1):
        key = f"Provenance {number}" if number > 1 else "Provenance"
        metadata.add_text(key, result.provenance.model_dump_json(include=PROVENANCE))
    try:
        with OutputFiles(overwrite).open(path) as file:
            figure.save(file, "PNG", pnginfo=metadata, dpi=(DPI, DPI))
    except OSError as error:
        raise InputError(path, f"cannot be written: {error.strerror}") from error


def _render_meshes(
    scenes: Sequence[SceneData], options: ViewOptions, scale: ColorScale | None
) -> list[Image.Image]:
    """Render the clean mesh and each attacked one. A single one comes plain, then coloured."""
    clean = scenes[0].clean
    moved = (scene.attacked.with_vertices(scene.morph_vertices(options.morph)) for scene in scenes)
    shown = np.concatenate([visible_vertices(mesh) for mesh in (clean, *moved)])
    centre = (shown.min(axis=0) + shown.max(axis=0)) / 2
    radius = np.linalg.norm(shown - centre, axis=1).max() + 0.04  # with room for overlays
    ps.set_length_scale(radius)
    ps.set_window_size(2 * PANEL, 2 * PANEL)
    ps.look_at(centre + CAMERA_DISTANCE * radius * camera_direction(options), centre)
    ps.set_vertical_fov_degrees(2 * np.degrees(np.arcsin(1 / CAMERA_DISTANCE)))
    polyscope_scene = PolyscopeScene(scenes, edge_pixels=1.4)

    def render_group(group: int, options: ViewOptions, scale: ColorScale | None) -> Image.Image:
        polyscope_scene.apply_options(options, scale)
        for others in polyscope_scene.groups[:group] + polyscope_scene.groups[group + 1 :]:
            for structure in others:
                structure.set_enabled(False)
        return Image.fromarray(ps.screenshot_to_buffer())

    groups = range(len(polyscope_scene.groups))
    if len(scenes) > 1:
        return [render_group(group, options, scale) for group in groups]
    pictures = [render_group(group, options.replace(overlays=()), None) for group in groups]
    return [*pictures, render_group(1, options, scale)] if scale or options.overlays else pictures


def _crop_and_resize(pictures: list[Image.Image], pixels: int) -> list[Image.Image]:
    """Crop all pictures to one box, and downsample them to `pixels`, which smooths their edges."""
    boxes = np.array([picture.getbbox() or (0, 0, *picture.size) for picture in pictures])
    box = (*boxes[:, :2].min(axis=0).tolist(), *boxes[:, 2:].max(axis=0).tolist())
    size = np.subtract(box[2:], box[:2])
    width, height = np.ceil(size * pixels / size.max()).astype(int).tolist()
    return [
        picture.crop(box).resize((width, height), Image.Resampling.LANCZOS) for picture in pictures
    ]


def _compose(
    scenes: Sequence[SceneData], options: ViewOptions, scale: ColorScale | None
) -> Image.Image:
    pictures = _render_meshes(scenes, options, scale)
    column = min(PANEL, 3 * PANEL // len(pictures))
    width = column * len(pictures) + 2 * MARGIN
    middles = range(MARGIN + column // 2, width - MARGIN, column)
    headings = captions.headings(scenes, options.morph)
    if len(pictures) > len(headings):
        title = scale.heat_map[:1].upper() + scale.heat_map[1:] if scale else "On the shape"
        headings.append((title, scale.meaning if scale else ""))
    pictures = _crop_and_resize(pictures, column - 2 * MARGIN)
    top = PillowCanvas(width, HEADER + pictures[0].height + MARGIN)
    for middle, picture, (title, line) in zip(middles, pictures, headings, strict=True):
        top.image.paste(picture, (middle - picture.width // 2, HEADER), picture)
        top.centre((middle, 62), title, 42 if column == PANEL else 34, INK, column - MARGIN)
        top.centre((middle, 110), line, 34, GREY, column - MARGIN)

    strips = [top.image]
    legend = _draw_legend(scenes, options, scale, explained=len(scenes) == 1)
    results = [scene.result for scene in scenes if scene.result]
    if len(results) > 1:
        strips += [_draw_verdicts(results, middles[1:], width), legend]
    elif results:
        strips += [_draw_verdict(results[0], legend, width), _draw_caption(results[0], width)]
        if results[0].sweep and options.sweep:
            # Pillow does not antialias lines, so the chart is drawn at twice the size.
            fine = PillowCanvas(2 * width, 2 * 34 * sweep_chart.LINES, 2 * 34)
            sweep_chart.draw_sweep(fine, (0, 0), 2 * width, results[0].sweep, scenes[0].searched)
            strips.append(fine.image.reduce(2))
    return _stack(strips, width, MARGIN // 2 if results else 0)


def _stack(strips: Sequence[Image.Image], width: int, below: int) -> Image.Image:
    figure = PillowCanvas(width, sum(strip.height for strip in strips) + below).image
    y = 0
    for strip in strips:
        figure.paste(strip, ((width - strip.width) // 2, y))
        y += strip.height
    return figure


def _draw_verdict(result: StoredResult, legend: Image.Image, width: int) -> Image.Image:
    """Draw the outcome and distortion under the first two columns, the legend under the third."""
    canvas = PillowCanvas(width, max(legend.height, 160))
    room = 2 * PANEL - 2 * MARGIN
    canvas.centre((MARGIN + PANEL, 44), ": ".join(captions.verdict(result)), 36, INK, room)
    distortions = captions.distortion_rows(result)
    lengths = np.array([max(len(title), len(value)) + 3 for title, value in distortions])
    widths = room * lengths / lengths.sum()
    middles = 2 * MARGIN + np.cumsum(widths) - widths / 2
    for (title, value), middle, column in zip(distortions, middles, widths, strict=True):
        canvas.centre((round(middle), 104), title, 28, GREY, column)
        canvas.centre((round(middle), 144), value, 32, INK, column)
    canvas.image.paste(legend, (2 * PANEL + MARGIN, 0))
    return canvas.image


def _draw_verdicts(results: Sequence[StoredResult], middles: range, width: int) -> Image.Image:
    canvas = PillowCanvas(width, 2 * LINE + 10)
    room = middles.step - MARGIN
    for middle, result in zip(middles, results, strict=True):
        canvas.centre((middle, 30), captions.short_verdict(result), 32, INK, room)
        canvas.centre((middle, 30 + LINE), captions.short_distortion(result), 28, GREY, room)
    return canvas.image


def _draw_caption(result: StoredResult, width: int) -> Image.Image:
    lines = captions.caption_lines(result)
    canvas = PillowCanvas(width, LINE * len(lines))
    for row, line in enumerate(lines):
        canvas.centre((width // 2, 34 + LINE * row), line, 28, GREY, width - 2 * MARGIN)
    return canvas.image


def _draw_legend(
    scenes: Sequence[SceneData], options: ViewOptions, scale: ColorScale | None, explained: bool
) -> Image.Image:
    """Draw the legend, one column wide. `explained` means that a heading already names the map."""
    lines = [] if explained or not scale else [f"{scale.heat_map}: {scale.meaning}"]
    lines += [scale.extent] if scale else []
    top = 80 if scale else 18
    canvas = PillowCanvas(PANEL, top + LINE * (len(lines) + len(options.overlays)) + 10)
    left = 3 * MARGIN
    width = PANEL - 6 * MARGIN
    middle = PANEL // 2
    if scale:
        bar = (255 * apply_colormap(np.linspace(0, 1, width))).round().astype(np.uint8)
        canvas.image.paste(Image.fromarray(np.tile(bar, (28, 1, 1))), (left, 18))
        for index, tick in enumerate(scale.ticks):
            canvas.centre((left + index * width // 2, top), tick, 28, INK, 2 * left)
    baselines = range(top + 38, canvas.image.height, LINE)
    for baseline, line in zip(baselines, lines, strict=False):
        canvas.centre((middle, baseline), line, 28, GREY, PANEL)
    overlays = collect_overlays(scenes, options.walk)
    for baseline, name in zip(baselines[len(lines) :], options.overlays, strict=True):
        start = canvas.centre((middle, baseline), overlays[name].title, 28, INK, width)
        red, green, blue = (round(255 * channel) for channel in overlay_colour(overlays, name))
        canvas.dot((start - 22, baseline - 10), 10, (red, green, blue))
    return canvas.image
