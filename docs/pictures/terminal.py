"""A terminal's screen, with its escape codes, as an image. Needs the font DejaVu Sans Mono."""

from PIL import Image, ImageDraw, ImageFont
from rich.cells import cell_len
from rich.console import Console
from rich.style import Style
from rich.text import Text

from meshwb.workbench.tui.drawing.curves import BRAILLE, DOT_BITS

WIDTH, HEIGHT, MARGIN = 9, 18, 9
INK, PAPER = (218, 218, 218), (18, 18, 18)
BLOCKS = {"▀": (0, 0, 1, 0.5), "▄": (0, 0.5, 1, 1), "▐": (0.5, 0, 1, 1)} | {
    block: (0, 0, eighths / 8, 1) for eighths, block in enumerate("▏▎▍▌▋▊▉█", 1)
}
"""Drawn as rectangles, as terminals do, since a font's glyphs leave seams."""

Rgb = tuple[int, int, int]


def photograph(screen: str, columns: int) -> Image.Image:
    console = Console()
    lines = Text.from_ansi(screen.removesuffix("\n")).split("\n", allow_blank=True)
    size = (columns * WIDTH + 2 * MARGIN, len(lines) * HEIGHT + 2 * MARGIN)
    image = Image.new("RGB", size, _colours(lines[-1].get_style_at_offset(console, 0))[1])
    draw = ImageDraw.Draw(image)
    fonts = [ImageFont.truetype(f"DejaVuSansMono{face}.ttf", 15) for face in ("", "-Bold")]
    for row, line in enumerate(lines):
        x, y = MARGIN, MARGIN + row * HEIGHT
        for text, style, _ in line.render(console):
            style = style or Style()
            ink, paper = _colours(style)
            draw.rectangle((x, y, x + cell_len(text) * WIDTH - 1, y + HEIGHT - 1), paper)
            for letter in text:
                _draw_letter(draw, letter, x, y, ink, fonts[bool(style.bold) and letter.isascii()])
                x += cell_len(letter) * WIDTH
    return image


def _colours(style: Style) -> tuple[Rgb, Rgb]:
    ink, paper = (
        plain if colour is None or colour.is_default else colour.get_truecolor()
        for colour, plain in ((style.color, INK), (style.bgcolor, PAPER))
    )
    return (paper, ink) if style.reverse else (ink, paper)


def _draw_letter(
    draw: ImageDraw.ImageDraw, letter: str, x: int, y: int, ink: Rgb, font: ImageFont.FreeTypeFont
) -> None:
    if letter in BLOCKS:
        left, top, right, bottom = BLOCKS[letter]
        corner = (x + int(left * WIDTH), y + top * HEIGHT)
        draw.rectangle((*corner, x + round(right * WIDTH) - 1, y + bottom * HEIGHT - 1), ink)
    elif 0 <= (bits := ord(letter) - BRAILLE) < 256:
        for row, column in zip(*(DOT_BITS & bits).nonzero(), strict=True):
            left, top = x + 1 + column * 4, y + 1 + int(row * 4.5)
            draw.rectangle((left, top, left + 2, top + 2), ink)
    else:
        draw.text((x, y), letter, ink, font)
