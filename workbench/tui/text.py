"""Small pieces of styled text. Strings given to these are never read as markup."""

from collections.abc import Iterable
from pathlib import Path

from rich.align import Align
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

LONGEST_COMMAND = 1000


def with_keys(message: str, tone: str = "muted") -> Text:
    """A sentence in which keys and commands stand between backticks."""
    parts = message.split("`")
    if len(parts) % 2 == 0:
        return Text(message, tone)
    return Text.assemble(*((part, "key" if at % 2 else tone) for at, part in enumerate(parts)))


def centred(message: str) -> RenderableType:
    """What a pane says when it has nothing else to show."""
    text = with_keys(message)
    text.justify = "center"
    return Align(Padding(text, (0, 1)), "center", vertical="middle")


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


def from_home(path: str | Path) -> str:
    home = Path.home()
    return str("~" / Path(path).relative_to(home) if Path(path).is_relative_to(home) else path)


def count(number: int, one: str, many: str | None = None) -> str:
    return f"{number:,} {one if number == 1 else many or one + 's'}"
