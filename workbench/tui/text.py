"""Small pieces of styled text. Strings given to these are never read as markup."""

from collections.abc import Iterable

from rich.align import Align
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.segment import Segment
from rich.table import Table
from rich.text import Text

LONGEST_COMMAND = 1000


def with_keys(message: str, tone: str = "muted") -> Text:
    """A sentence in which keys and commands stand between backticks."""
    parts = message.split("`")
    if len(parts) % 2 == 0:
        return Text(message, tone)
    return Text.assemble(*((part, "key" if at % 2 else tone) for at, part in enumerate(parts)))


def centred(message: str, console: Console, width: int, height: int) -> list[list[Segment]]:
    """The lines of a pane that has nothing else to show."""
    text = with_keys(message)
    text.justify = "center"
    placed = Align(Padding(text, (0, 1)), "center", vertical="middle")
    return console.render_lines(placed, console.options.update_dimensions(width, height), pad=False)


def one_line(*parts: str | Text | tuple[str, str]) -> Text:
    return Text.assemble(*parts, no_wrap=True, overflow="ellipsis")


def facts(rows: Iterable[Iterable[str | Text]]) -> RenderableType:
    """Titles, each with its values beside it. Long values wrap."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="muted", no_wrap=True)
    for row in rows:
        grid.add_row(*(Text.assemble(cell, overflow="fold") for cell in row))
    return grid


def sections(*parts: tuple[str, RenderableType | None]) -> RenderableType:
    """Blocks under their headings, a line apart. Those with no content are left out."""
    blocks: list[RenderableType] = []
    for heading, content in parts:
        if content:
            blocks += [Text()] * bool(blocks) + [Text(heading, "key")] * bool(heading) + [content]
    return Group(*blocks)


def notes(lines: Iterable[str], tone: str = "warn", mark: str = "!") -> Text:
    return Text("\n".join(f"{mark} {line}" for line in lines), tone)


def shell_line(command: str) -> Text:
    """A command to read. Thousands of marked meshes are cut short here, and copied whole."""
    line = Text.assemble(("$ ", "muted"), command, overflow="fold")
    line.truncate(LONGEST_COMMAND, overflow="ellipsis")
    return line


def meter(share: float, width: int, tone: str) -> Text:
    """A bar `width` cells long, filled to half a cell."""
    whole, half = divmod(round(share * width * 2), 2)
    return Text(("━" * whole + "╸" * half).ljust(width), tone)


def count(number: int, one: str, many: str | None = None) -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"
