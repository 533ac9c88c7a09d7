"""The window's controls and captions."""

from typing import TYPE_CHECKING

import numpy as np
import polyscope as ps
import polyscope.imgui as gui

from meshwb.workbench.viewer import captions
from meshwb.workbench.viewer.exhibit import Exhibit
from meshwb.workbench.viewer.heat import STOPS, Scale, colours
from meshwb.workbench.viewer.request import LARGEST_MORPH, NO_MAP
from meshwb.workbench.workspace.results import Result

if TYPE_CHECKING:
    from meshwb.workbench.viewer.window import Window

Colour = tuple[float, float, float, float]
INK, GREY = (0.09, 0.1, 0.13, 1.0), (0.35, 0.37, 0.42, 1.0)
RULE, VEIL = (0.85, 0.86, 0.88, 1.0), (1.0, 1.0, 1.0, 0.88)
OUTCOME_COLOURS = {"fooled": (0.75, 0.13, 0.2, 1.0), "not fooled": (0.05, 0.45, 0.3, 1.0)}
WIDTH = 18
"""In heights of the font, which follows the screen's density."""
HINTS = {"sampled": " (p)", "decisive": " (d)"}


def set_style() -> None:
    gui.StyleColorsLight()
    style = gui.GetStyle()
    style.WindowRounding, style.WindowBorderSize = 0.0, 0.0
    style.FrameRounding, style.GrabRounding, style.FrameBorderSize = 3.0, 3.0, 1.0
    style.WindowPadding, style.SeparatorTextBorderSize = (14.0, 12.0), 1.0


def draw(window: "Window") -> float:
    """Draw the panel at the left, act on what was clicked, and return its width in pixels."""
    width = float(WIDTH * gui.GetFontSize())
    gui.SetNextWindowPos((0, 0))
    gui.SetNextWindowSize((width, gui.GetIO().DisplaySize[1]))
    fixed = gui.ImGuiWindowFlags_NoTitleBar | gui.ImGuiWindowFlags_NoResize
    gui.Begin("controls", fixed | gui.ImGuiWindowFlags_NoMove | gui.ImGuiWindowFlags_NoNav)
    gui.PushTextWrapPos()
    gui.PushItemWidth(-1)
    if len(window.gallery.names) > 1:
        _navigation(window)
    else:
        _text(window.gallery.names[0], INK)
    if window.stage:
        if result := window.stage.exhibit.result:
            _verdict(result)
            _morph(window)
            _maps(window, window.stage.exhibit)
        _extras(window, window.stage.exhibit)
    gui.PopItemWidth()
    gui.PopTextWrapPos()
    gui.End()
    return width


def draw_headings(exhibit: Exhibit, morph: float, left: float) -> None:
    """Caption each mesh, in the part of the window to the right of pixel `left`."""
    (width, height), canvas = gui.GetIO().DisplaySize, gui.GetBackgroundDrawList()
    headings, line = captions.headings(exhibit, morph), gui.GetFontSize()
    column = (width - left) / len(headings)
    canvas.AddRectFilled((left, 0), (width, 4 * line), gui.GetColorU32(VEIL))
    for place, heading in enumerate(headings):
        start = left + place * column
        canvas.AddLine((start, 0), (start, height), gui.GetColorU32(RULE))
        rows = zip(map(_printable, heading), (0.6, 2.2), (1.5, 1.2), (INK, GREY), strict=True)
        for text, top, size, colour in rows:
            at = (start + (column - size * gui.CalcTextSize(text)[0]) / 2, top * line)
            canvas.AddText(gui.GetFont(), size * line, at, gui.GetColorU32(colour), text)


def draw_status(message: str, left: float) -> None:
    """At the foot of the scene: the message, or else how to use the mouse."""
    (width, height), canvas = gui.GetIO().DisplaySize, gui.GetBackgroundDrawList()
    text = _printable(message) or "Drag to turn, right-drag to pan, scroll to zoom"
    line, colour = gui.GetFontSize(), gui.GetColorU32(INK if message else GREY)
    room = width - left - 2 * line
    top = height - line - gui.CalcTextSize(text, wrap_width=room)[1]
    canvas.AddRectFilled((left, top), (width, height), gui.GetColorU32(VEIL))
    canvas.AddText(gui.GetFont(), line, (left + line, top + line / 2), colour, text, room)


def _printable(text: str) -> str:
    """A file's name need not be valid UTF-8, which is all that ImGui takes."""
    return text.encode(errors="replace").decode()


def _text(text: str, colour: Colour) -> None:
    gui.PushStyleColor(gui.ImGuiCol_Text, colour)
    gui.TextUnformatted(_printable(text))
    gui.PopStyleColor()


def _navigation(window: "Window") -> None:
    names = window.gallery.names
    if gui.BeginCombo("##result", _printable(names[window.place]), gui.ImGuiComboFlags_HeightLarge):
        for place, name in enumerate(names):
            if gui.Selectable(
                f"{_printable(name)}##{place}", flags=0, selected=place == window.place
            ):
                window.go_to(place)
        gui.EndCombo()
    for label, step in (("< Previous", -1), ("Next >", 1)):
        if gui.Button(label):
            window.go_to(window.place + step)
        gui.SameLine()
    _text(f"{window.place + 1:,} of {len(names):,}", GREY)


def _verdict(result: Result) -> None:
    outcome, counts = captions.verdict(result)
    gui.SeparatorText("Verdict and cost")
    _text(outcome, OUTCOME_COLOURS.get(result.outcome, GREY))
    _text(counts, INK)
    for title, value in captions.costs(result):
        _text(title, GREY)
        gui.SameLine(WIDTH / 2 * gui.GetFontSize())
        _text(value, INK)


def _morph(window: "Window") -> None:
    gui.SeparatorText("Morph (up, down)")
    # The slider moves with the square root, which gives the way from 0 to 1 a third of its length.
    morph = window.look.morph
    label = {0.0: "clean", 1.0: "attacked"}.get(morph, f"{morph:.3g} x")
    moved, root = gui.SliderFloat(
        "##morph",
        morph**0.5,
        0,
        LARGEST_MORPH**0.5,
        label,
        gui.ImGuiSliderFlags_NoInput | gui.ImGuiSliderFlags_NoRoundToFormat,
    )
    if moved:
        window.look = window.look.but(morph=1.0 if abs(root - 1) < 0.04 else round(root**2, 2))
    window.playing = gui.Checkbox("Swing to and fro (space)", window.playing)[1]


def _maps(window: "Window", exhibit: Exhibit) -> None:
    gui.SeparatorText("Heat map (m)")
    names = [*exhibit.maps, NO_MAP]
    in_pairs = (
        max(gui.CalcTextSize(name)[0] for name in names) < (WIDTH / 2 - 2.5) * gui.GetFontSize()
    )
    for place, name in enumerate(names):
        if in_pairs and place % 2:
            gui.SameLine(WIDTH / 2 * gui.GetFontSize())
        if gui.RadioButton(f"{name}##map", name == window.look.heat_map):
            window.show_map(name)
    if window.scale:
        _legend(window.scale)
        if len(window.gallery.names) > 1:
            changed, shared = gui.Checkbox("One scale for the run", window.look.scale == "run")
            if changed:
                window.look = window.look.but(scale="run" if shared else "mesh")


def _legend(scale: Scale) -> None:
    (left, top), width = gui.GetCursorScreenPos(), gui.GetContentRegionAvail()[0]
    canvas, line = gui.GetWindowDrawList(), gui.GetFontSize()
    places = np.linspace(0, 1, len(STOPS))
    stops = [gui.GetColorU32((*colour, 1.0)) for colour in colours(places).tolist()]
    for start, end, first, last in zip(places, places[1:], stops, stops[1:], strict=False):
        corners = (left + start * width, top), (left + end * width, top + line)
        canvas.AddRectFilledMultiColor(*corners, first, last, last, first)
    for place, tick in enumerate(scale.ticks):
        x = left + (width - gui.CalcTextSize(tick)[0]) * place / 2
        canvas.AddText((x, top + line), gui.GetColorU32(INK), tick)
    gui.Dummy((width, 2 * line))
    _text(scale.meaning, GREY)


def _extras(window: "Window", exhibit: Exhibit) -> None:
    gui.SeparatorText("Show")
    for name, overlay in exhibit.overlays.items():
        label = f"{overlay.title}{HINTS.get(name, '')}###overlay {name}"
        if gui.Checkbox(label, name in window.look.overlays)[0]:
            window.toggle_overlay(name)
    if gui.Checkbox("Edges", window.look.edges)[0]:
        window.look = window.look.but(edges=not window.look.edges)
    gui.SeparatorText("View")
    if gui.Button("Save figure (s)"):
        window.save_figure()
    gui.SameLine()
    if gui.Button("Reset (r)"):
        window.reset_camera()
    gui.SameLine()
    if gui.Button("Quit (q)"):
        ps.unshow()
