"""A figure for a paper: clean mesh, attacked mesh and heat map under one camera, on white."""

from pathlib import Path

import numpy as np
import polyscope as ps
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from meshwb.core.data.atomic import atomic_write
from meshwb.core.errors import InputError
from meshwb.workbench.viewer import captions
from meshwb.workbench.viewer.exhibit import Exhibit
from meshwb.workbench.viewer.gallery import Gallery
from meshwb.workbench.viewer.heat import Scale, colours
from meshwb.workbench.viewer.request import Look
from meshwb.workbench.viewer.stage import Stage, overlay_colour, towards_camera

PANEL = 680
"""Pixels across one mesh's column. Three make a figure 7 inches wide."""
DPI = 300
MARGIN, HEADER = 30, 150
CAMERA_DISTANCE = 6.0
"""In radii of what is shown."""
PROVENANCE = {"run", "seed", "mesh_digest", "victim_digest", "versions"}
"""Enough to trace a figure to its result. Paths would name the author of a blind submission."""
INK, GREY = (24, 26, 32), (88, 94, 106)


def write_figure(path: Path, gallery: Gallery, place: int, look: Look) -> None:
    """The PNG's text holds the look, and the result's provenance."""
    exhibit = gallery.exhibit(place)
    figure = _compose(exhibit, look, gallery.scale(place, look))
    notes = PngInfo()
    notes.add_text("Title", exhibit.name.encode(errors="replace").decode())
    notes.add_text("Look", look.model_dump_json())
    if exhibit.result:
        notes.add_text("Provenance", exhibit.result.provenance.model_dump_json(include=PROVENANCE))
    try:
        with atomic_write(path) as file:
            figure.save(file, "PNG", pnginfo=notes, dpi=(DPI, DPI))
    except OSError as error:
        raise InputError(path, f"cannot be written: {error.strerror}") from error


def _photograph(exhibit: Exhibit, look: Look, scale: Scale | None) -> list[Image.Image]:
    """Clean, attacked and annotated, as far as the exhibit has them, at one size."""
    used = np.unique(exhibit.clean.faces)
    shown = np.concatenate([exhibit.clean.vertices[used], exhibit.morphed(look.morph)[used]])
    centre = (shown.min(axis=0) + shown.max(axis=0)) / 2
    radius = np.linalg.norm(shown - centre, axis=1).max() + 0.04  # points stand proud of the mesh
    ps.set_length_scale(radius)
    ps.set_window_size(2 * PANEL, 2 * PANEL)
    ps.look_at(centre + CAMERA_DISTANCE * radius * towards_camera(look), centre)
    ps.set_vertical_fov_degrees(2 * np.degrees(np.arcsin(1 / CAMERA_DISTANCE)))

    stage, pictures = Stage(exhibit, edge_pixels=1.4), []
    stage.dress(look.but(overlays=()), None)
    for mesh in (stage.clean, stage.attacked) if exhibit.result else (stage.clean,):
        stage.clean.set_enabled(mesh is stage.clean)
        stage.attacked.set_enabled(mesh is stage.attacked)
        pictures.append(Image.fromarray(ps.screenshot_to_buffer()))
    if scale or look.overlays:
        stage.dress(look, scale)
        pictures.append(Image.fromarray(ps.screenshot_to_buffer()))
    return _trimmed(pictures)


def _trimmed(pictures: list[Image.Image]) -> list[Image.Image]:
    """All cropped alike, and shrunk to a column's width, which smooths their edges."""
    boxes = np.array([picture.getbbox() or (0, 0, *picture.size) for picture in pictures])
    box = (*boxes[:, :2].min(axis=0), *boxes[:, 2:].max(axis=0))
    size = np.subtract(box[2:], box[:2])
    width, height = np.ceil(size * (PANEL - 2 * MARGIN) / size.max()).astype(int)
    return [
        picture.crop(box).resize((width, height), Image.Resampling.LANCZOS) for picture in pictures
    ]


def _compose(exhibit: Exhibit, look: Look, scale: Scale | None) -> Image.Image:
    pictures = _photograph(exhibit, look, scale)
    headings = captions.headings(exhibit, look.morph)
    if len(pictures) > len(headings):
        title = scale.heat_map[:1].upper() + scale.heat_map[1:] if scale else "On the surface"
        headings.append((title, scale.meaning if scale else ""))
    floor = HEADER + pictures[0].height + MARGIN
    keys = (120 if scale else 0) + 44 * len(look.overlays)
    footer = max(keys, 160) + MARGIN // 2 if exhibit.result else 0
    figure = Image.new("RGB", (PANEL * len(pictures) + 2 * MARGIN, floor + footer), "white")
    draw = ImageDraw.Draw(figure)
    for column, (picture, (title, line)) in enumerate(zip(pictures, headings, strict=True)):
        middle = MARGIN + PANEL * column + PANEL // 2
        figure.paste(picture, (middle - picture.width // 2, HEADER), picture)
        _write(draw, (middle, 62), title, 42, INK)
        _write(draw, (middle, 110), line, 34, GREY)
    if exhibit.result:
        _write(
            draw,
            (MARGIN + PANEL, floor + 44),
            ": ".join(captions.verdict(exhibit.result)),
            36,
            INK,
            2,
        )
        for column, (title, value) in enumerate(costs := captions.costs(exhibit.result)):
            middle = round(2 * MARGIN + (2 * PANEL - 2 * MARGIN) * (column + 0.5) / len(costs))
            _write(draw, (middle, floor + 104), title, 28, GREY)
            _write(draw, (middle, floor + 144), value, 32, INK)
        _draw_keys(figure, (2 * PANEL + 4 * MARGIN, floor + 18), exhibit, look, scale)
    return figure


def _draw_keys(
    figure: Image.Image, corner: tuple[int, int], exhibit: Exhibit, look: Look, scale: Scale | None
) -> None:
    draw, (left, top), width = ImageDraw.Draw(figure), corner, PANEL - 6 * MARGIN
    middle = left + width // 2
    if scale:
        bar = (255 * colours(np.linspace(0, 1, width))).round().astype(np.uint8)
        figure.paste(Image.fromarray(np.tile(bar, (28, 1, 1))), corner)
        for place, tick in enumerate(scale.ticks):
            _write(draw, (left + place * width // 2, top + 62), tick, 28, INK)
        _write(draw, (middle, top + 100), scale.extent, 28, GREY)
        top += 120
    for row, name in enumerate(look.overlays):
        baseline, title = top + 24 + 44 * row, exhibit.overlays[name].title
        start = _write(draw, (middle, baseline), title, 28, INK)
        colour = tuple(round(255 * channel) for channel in overlay_colour(exhibit, name))
        draw.circle((start - 22, baseline - 10), 10, colour)


def _write(
    draw: ImageDraw.ImageDraw,
    at: tuple[int, int],
    text: str,
    size: int,
    colour: tuple[int, int, int],
    columns: int = 1,
) -> float:
    """Centre one line on its baseline, smaller if it would not fit; return where it starts."""
    text = " ".join(text.split())
    room = columns * PANEL - MARGIN
    font = _font(size * min(1, room / max(_font(size).getlength(text), 1)))
    draw.text(at, text, colour, font, anchor="ms")
    return at[0] - font.getlength(text) / 2


def _font(size: float) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    try:
        return ImageFont.truetype("DejaVuSans.ttf", size)
    except OSError:
        return ImageFont.load_default(size)  # Pillow's own, which has no accented letters
