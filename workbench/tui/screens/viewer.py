"""Popping out the 3D viewer. It has a process of its own, so its failures are only messages."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from rich.text import Text

from meshwb.core.errors import InputError
from meshwb.workbench.tui.background import in_background
from meshwb.workbench.tui.screens.dialogs import Choices, Notice, Prompt, copy_command
from meshwb.workbench.tui.text import sections
from meshwb.workbench.viewer import launch
from meshwb.workbench.viewer.heat import MEANINGS

if TYPE_CHECKING:
    from meshwb.workbench.tui.app import Workbench


@dataclass(frozen=True)
class Sight:
    """A mesh file, or a run's folder and one of its results."""

    source: Path
    run: int | None = None
    mesh: str | None = None


def open_viewer(bench: "Workbench", sight: Sight) -> None:
    offer = partial(_offer_other_ways, bench, sight)
    if launch.has_display():
        bench.tell("Opening the viewer…")
        window = partial(launch.open_window, sight.source, sight.mesh)
        in_background(bench, window, lambda _: None, offer)
    else:
        offer("There is no display here, so no window can open.")


def _offer_other_ways(bench: "Workbench", sight: Sight, cause: str) -> None:
    choices: Choices = {"p": ("save a PNG", partial(save_picture, bench, sight))}
    command = ""
    if sight.run is not None:
        command = launch.desktop_command(sight.run, bench.workspace.root, sight.mesh)
        choices = {**choices, "y": ("copy the command", partial(copy_command, bench, command))}
    content = sections(
        ("", Text(cause)), ("On your own desktop, through ssh", Text(command, overflow="fold"))
    )
    bench.clear_notifications()
    bench.push_screen(Notice("3D viewer", content, choices))


def save_picture(bench: "Workbench", sight: Sight) -> None:
    chosen = bench.session.heat_map
    heat_map = chosen if chosen in MEANINGS else "displacement"

    def write(name: str) -> Path:
        out = Path(name).expanduser().absolute()
        if out.exists():
            raise InputError(out, "exists already: choose another name")
        launch.write_png(sight.source, out, sight.mesh, heat_map)
        return out

    def start(name: str) -> None:
        bench.tell("Drawing…")
        bench.attempt(partial(write, name), lambda out: bench.tell(f"Saved {out}"))

    parts = [f"run-{sight.run}", sight.mesh] if sight.run else [sight.source.stem]
    name = "-".join(filter(None, parts)) + ".png"
    bench.push_screen(Prompt("Save a picture", "The PNG file to write.", start, name))
