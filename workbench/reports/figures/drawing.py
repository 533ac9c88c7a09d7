"""Draw a report's figures with matplotlib, without a display."""

import io
import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize, is_color_like, to_rgb
from matplotlib.figure import Figure as Canvas
from matplotlib.text import Text
from matplotlib.ticker import LogLocator, MaxNLocator

from meshwb.core.errors import InputError
from meshwb.core.names import suggest_name
from meshwb.workbench.render.colormaps import NO_MAP, apply_colormap
from meshwb.workbench.reports.figures.figure_data import Curve, Figure, Gallery, Plot
from meshwb.workbench.reports.figures.mesh_gallery import Colormap, render_gallery
from meshwb.workbench.reports.figures.style import (
    COLUMN_WIDTH,
    DEFAULT_STYLE,
    TEXT_WIDTH,
    FigureStyle,
)
from meshwb.workbench.reports.formats.text import printable
from meshwb.workbench.reports.tables.table_data import QUOTED, Table

PAGE_WIDTH = 7.0
"""In inches: the width of a figure with its caption drawn in."""
MIN_PANEL_WIDTH = 1.6
MIN_PICTURE_WIDTH = 0.75
LETTERS_PER_INCH = 14
FONT = "DejaVu Sans"
LUMA = (0.299, 0.587, 0.114)
"""How much red, green and blue add to a colour's brightness."""
DASHES = ("-", "--", "-.")
STYLE: dict[Any, Any] = {
    "font.family": FONT,
    "font.size": 8,
    "axes.titlesize": 7.5,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e4e4e4",
    "image.composite_image": False,  # PDF viewers draw lines at the gaps of a composite
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "text.usetex": False,
}
BARE_STYLE: dict[Any, Any] = {
    "font.family": "STIXGeneral",  # It matches Times, and comes with matplotlib.
    "font.size": 8.5,
    "axes.titlesize": 8.5,
    "axes.linewidth": 0.6,
    "figure.constrained_layout.h_pad": 0.02,
    "figure.constrained_layout.w_pad": 0.02,
}


def check_colours(style: FigureStyle) -> None:
    """Raise `InputError` if matplotlib does not know one of the style's colours."""
    for colour in style.colours:
        if not is_color_like(colour):
            raise InputError("--colors", f"'{colour}' is no colour: give a name or #RRGGBB")
    if (name := style.colormap) and name not in matplotlib.colormaps and not is_color_like(name):
        hint = suggest_name(name, list(matplotlib.colormaps))
        raise InputError("--colormap", f"'{name}' is no colormap or colour; {hint}")


def measure_width(figure: Figure, style: FigureStyle) -> float:
    """Return the width in inches at which the figure is drawn."""
    content = figure.content
    if isinstance(content, Table):
        needed = 1.2 + 0.6 * len(content.columns)
        page = max(PAGE_WIDTH, 3 + 1.1 * len(content.columns))
    elif isinstance(content, Gallery):
        needed = MIN_PICTURE_WIDTH * max(len(content.columns) + 1, len(content.folders))
        page = min(PAGE_WIDTH, max(4.5, 1.7 * (len(content.columns) + 1)))
    else:
        needed = COLUMN_WIDTH * len(content)
        page = PAGE_WIDTH if len(content) > 1 else 5.0
    bare = COLUMN_WIDTH if needed <= COLUMN_WIDTH else TEXT_WIDTH
    return style.width or (bare if style.is_bare else page)


def render(
    figure: Figure, formats: Sequence[str], dpi: int, style: FigureStyle = DEFAULT_STYLE
) -> list[bytes]:
    """Draw the figure, and return its file contents in each format, such as `pdf` and `png`."""
    with matplotlib.rc_context(STYLE | (BARE_STYLE if style.is_bare else {})):
        canvas = Canvas(layout="constrained")
        canvas.set_figwidth(measure_width(figure, style))
        if isinstance(figure.content, Table):
            _draw_matrix(canvas, figure.content, style)
        elif isinstance(figure.content, Gallery):
            _draw_gallery(canvas, figure.content, dpi, style)
        else:
            _draw_plots(canvas, figure.content, style)
        if not style.is_bare:
            _draw_caption(canvas, figure)
        for text in canvas.findobj(Text):
            _make_literal(text)
            text.set_linespacing(1.2)
        files = [io.BytesIO() for _ in formats]
        for file, form in zip(files, formats, strict=True):
            undated = {"CreationDate": None} if form == "pdf" else {}
            canvas.savefig(file, format=form, dpi=dpi, metadata=undated)
    return [file.getvalue() for file in files]


def _draw_caption(canvas: Canvas, figure: Figure) -> None:
    """Put the caption inside the picture, so that its caveats and credits stay with the file."""
    width, height = canvas.get_size_inches()
    lines = textwrap.wrap(f"{figure.title}. {figure.caption}", int(width * 19.5))
    room = 0.11 * len(lines) + 0.1
    canvas.set_size_inches(width, height + room)
    canvas.suptitle("\n".join(lines), x=0.01, ha="left", size=6.5, color="#444444")


def _wrap(text: str, width: int) -> str:
    return "\n".join(textwrap.wrap(printable(text), width, max_lines=4))


def _draw_plots(canvas: Canvas, plots: Sequence[Plot], style: FigureStyle) -> None:
    width = canvas.get_figwidth()
    across = min(len(plots), 2 if len(plots) == 4 else 3, max(1, int(width / MIN_PANEL_WIDTH)))
    down = math.ceil(len(plots) / across)
    handles: dict[str, Artist] = {}
    for place, plot in enumerate(plots):
        axes = canvas.add_subplot(down, across, place + 1)
        for curve in plot.curves:
            line = _draw_curve(axes, plot, curve, style.colours)
            handles.setdefault(f"{curve.label}, {QUOTED}" if curve.quoted else curve.label, line)
        counts = sorted(curve.meshes for curve in plot.curves if not curve.quoted)
        span = " to ".join(map(str, dict.fromkeys(counts[:1] + counts[-1:])))
        title = [_wrap(plot.title, int(width * LETTERS_PER_INCH / across))]
        if span and not style.is_bare:
            title.append(f"n={span}")
        axes.set(title="\n".join(filter(None, title)), xlabel=plot.x_title)
        if not (place % across and plots[place - 1].metric.heading == plot.metric.heading):
            axes.set_ylabel(_wrap(plot.metric.heading, 28))
        axes.set_xscale("log" if plot.log_x else "linear")
        axes.set_ylim(*((-3, 103) if plot.metric.is_share else (0, None)))
        axes.grid(axis="y")
        if plot.log_x:
            _share_log_axis(axes, plots)
        if plot.ticks:
            axes.set_xticks(range(len(plot.ticks)), plot.ticks)
    letters = int(width * LETTERS_PER_INCH)
    columns = max(1, min(len(handles), letters // (max(map(len, handles)) + 4)))
    labels = [_wrap(label, letters) for label in handles]
    lines = math.ceil(sum(label.count("\n") + 1 for label in labels) / columns)
    panel_height = min(2.8, max(1.75, 0.58 * width / across))
    canvas.set_figheight(panel_height * down + 0.18 * (lines + 1))
    canvas.legend(
        handles.values(),
        labels,
        loc="outside lower center",
        ncols=columns,
        frameon=False,
        columnspacing=1.2,
        handletextpad=0.5,
    )


def _share_log_axis(axes: Axes, plots: Sequence[Plot]) -> None:
    """Give the panel the range of all panels, with enough labels to read a short one."""
    every = np.concatenate([curve.x for plot in plots for curve in plot.curves])
    axes.set_xlim(every.min() / 1.1, every.max() * 1.1)
    if every.max() < 4 * every.min():
        axes.xaxis.set_major_locator(MaxNLocator(4))
    elif every.max() < 30 * every.min():
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")


def _draw_curve(axes: Axes, plot: Plot, curve: Curve, colours: Sequence[str]) -> Artist:
    style = curve.style
    unit = 100 if plot.metric.is_share else 1
    colour = colours[style % len(colours)]
    x = curve.x + (0.03 * (style % 5) if plot.ticks else 0)  # so that bars do not hide each other
    if curve.band is not None and plot.ticks:
        axes.vlines(x, *(unit * curve.band), color=colour, alpha=0.45, linewidth=1)
    elif curve.band is not None:
        alpha = 0.2 / (1 + len(plot.curves))
        axes.fill_between(x, *(unit * curve.band), color=colour, alpha=alpha, linewidth=0)
    [line] = axes.plot(
        x,
        unit * curve.y,
        color=colour,
        linestyle=":" if curve.quoted else DASHES[style % len(DASHES)],
        linewidth=1.4,
        marker="osD^v"[style % 5] if plot.ticks else "",
        markersize=4,
        markerfacecolor="white" if curve.quoted else colour,
    )
    return line


def _draw_matrix(canvas: Canvas, table: Table, style: FigureStyle) -> None:
    rows = table.rows
    values = np.array([[c.estimate.value if c.estimate else np.nan for c in r.cells] for r in rows])
    metric = table.columns[0].metric
    assert metric
    top = 100 if metric.is_share else np.nanmax(values, initial=1e-9)
    values *= 100 if metric.is_share else 1
    canvas.set_figheight(0.9 + (0.25 if style.is_bare else 0.36) * len(rows))
    letters = canvas.get_figwidth() * LETTERS_PER_INCH
    axes = canvas.add_subplot()
    colormap = matplotlib.colormaps.get(style.colormap or "", matplotlib.colormaps["Blues"])
    image = axes.imshow(values, colormap, vmin=0, vmax=top, aspect="auto")
    for down, row in enumerate(rows):
        for across, cell in enumerate(row.cells):
            lines = [cell.text + (" (flagged)" if cell.flagged else ""), cell.detail]
            if style.is_bare:
                lines = [cell.text + ("*" if cell.flagged else "")]
            is_dark = cell.estimate and np.dot(colormap(values[down, across] / top)[:3], LUMA) < 0.5
            axes.text(
                across,
                down,
                "\n".join(filter(None, lines)),
                color="white" if is_dark else "black",
                style="italic" if row.kind == "quoted" else "normal",
                ha="center",
                va="center",
                size="small",
            )
    headings = [
        _wrap(column.group, max(11, int(0.7 * letters / len(table.columns))))
        for column in table.columns
    ]
    axes.set_xticks(range(len(headings)), headings, size="small")
    labels = [_wrap(row.labels[0], int(0.4 * letters)) for row in rows]
    axes.set_yticks(range(len(rows)), labels, size="small")
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.spines[:].set_visible(False)
    canvas.colorbar(image, label=metric.heading, aspect=30)


def _draw_gallery(canvas: Canvas, gallery: Gallery, dpi: int, style: FigureStyle) -> None:
    """Draw all pictures in one `Axes`, each one unit wide, since many axes are slow to lay out.

    Shapes are rows, unless the figure is bare and is lower with shapes as columns.
    """
    titles = ["Clean" if style.is_bare else "clean", *gallery.columns]
    is_transposed = style.is_bare and len(gallery.folders) > len(titles)
    across = len(gallery.folders) if is_transposed else len(titles)
    margin = 0.3 if is_transposed else 0
    side = (canvas.get_figwidth() - margin) / across
    colormap = _choose_colormap(style.colormap)
    if style.colormap and style.colormap not in matplotlib.colormaps:
        style = replace(style, heat_map=NO_MAP)
    rows, scale = render_gallery(gallery, round(side * dpi), style, colormap)
    if is_transposed:
        rows = [list(row) for row in zip(*rows, strict=True)]
    titles = [_wrap(title, int(side * 16)) for title in titles]
    captions = [
        ["\n".join(_wrap(line, int(side * 19)) for line in words) for _, words in row]
        for row in rows
    ]
    pitch = 1 + _measure_text(text for row in captions for text in row) / side
    heading = 0 if is_transposed else _measure_text(titles) / side
    canvas.set_figheight(side * (pitch * len(rows) + heading) + (0.5 if scale else 0.05))
    axes = canvas.add_subplot()
    for down, pictures in enumerate(rows):
        top = down * pitch
        strip = np.hstack([picture for picture, _ in pictures])
        axes.imshow(strip, extent=(0, across, top + 1, top))
        for place, caption in enumerate(captions[down]):
            axes.text(place + 0.5, top + 1, caption, ha="center", va="top", size="small")
    for place, title in enumerate(titles):
        if is_transposed:
            axes.text(
                0, place * pitch + 0.5, title, rotation=90, ha="right", va="center", ma="center"
            )
        else:
            axes.text(place + 0.5, 0, title, ha="center", va="bottom")
    axes.set(xlim=(-margin / side, across), ylim=(pitch * len(rows), -heading))
    axes.set_axis_off()
    if scale:
        heat = ScalarMappable(
            Normalize(scale.low, scale.high), ListedColormap(colormap(np.linspace(0, 1, 256)))
        )
        bar = canvas.colorbar(
            heat, ax=axes, location="bottom", shrink=0.6, aspect=35, extend="max", pad=0.01
        )
        bar.set_label(f"{scale.heat_map.capitalize()} ({scale.meaning})")


def _measure_text(texts: Iterable[str]) -> float:
    """Return the height in inches of the text that has most lines."""
    return 0.05 + 0.13 * max(text.count("\n") + 1 for text in texts)


def _choose_colormap(name: str | None) -> Colormap:
    """Return matplotlib's colormap of this name, one that is all of this colour, or meshwb's."""
    if not name:
        return apply_colormap
    chosen = matplotlib.colormaps.get(name) or ListedColormap([to_rgb(name)])
    return lambda heat: np.asarray(chosen(heat))[:, :3]


def _make_literal(text: Text) -> None:
    """Turn off mathtext, and write a letter that no installed font has as its code point."""
    words = "\n".join(map(printable, text.get_text().split("\n")))
    fonts = {letter: _font_with(letter) for letter in words if not letter.isascii()}
    text.set_parse_math(False)
    text.set_fontfamily(
        list(dict.fromkeys([*text.get_fontfamily(), *filter(None, fonts.values())]))
    )
    text.set_text("".join(c if fonts.get(c, FONT) else f"[U+{ord(c):04X}]" for c in words))


@cache
def _font_with(letter: str) -> str | None:
    return next((name for name, path in _fonts() if _has_glyph(path, letter)), None)


def _fonts() -> Iterator[tuple[str, str]]:
    regular = (
        f for f in font_manager.fontManager.ttflist if f.style == "normal" and f.weight == 400
    )
    for font in sorted(regular, key=lambda font: font.name != FONT):
        if "Last Resort" not in font.name:  # it has a box for every letter
            yield font.name, font.fname


def _has_glyph(path: str, letter: str) -> bool:
    return bool(font_manager.get_font(path).get_char_index(ord(letter)))
