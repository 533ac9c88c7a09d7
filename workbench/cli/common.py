"""The options and output helpers that all commands share. Users' text is never read as markup."""

import json
import re
from collections.abc import Iterable, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text

from meshwb.core.errors import InputError
from meshwb.workbench.workspace.run_selection import RUNS_HELP
from meshwb.workbench.workspace.store import Workspace


def switch(*flags: str, **options: Any) -> Any:
    """Declare an option that takes no value. The empty metavar keeps `<bool>` out of its help."""
    return typer.Option(*flags, metavar="", **options)


WorkspaceOption = Annotated[
    Path | None,
    typer.Option(
        "--workspace",
        metavar="DIR",
        help="Where runs are kept. Default: $MESHWB_WORKSPACE, else your data folder.",
    ),
]
JsonOption = Annotated[
    bool, switch("--json", help="Print one JSON document, and all else to standard error.")
]
DetachOption = Annotated[bool, switch("--detach", help="Queue the work and return at once.")]
OverwriteOption = Annotated[
    bool,
    switch("--overwrite", help="Replace files that meshwb did not write, or that you changed."),
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change any other setting. May be repeated."),
]
RequiredRunsArgument = Annotated[list[str], typer.Argument(metavar="RUN", help=RUNS_HELP)]
RunsArgument = Annotated[list[str] | None, typer.Argument(metavar="RUN", help=RUNS_HELP)]

out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

FAILED = 1
BAD_INPUT = 2
"""The exit statuses for work that failed, and for input that was refused."""
MAX_WRAPPED_ROWS = 1000
"""A longer table is only padded, since Rich takes half a millisecond to lay out a row."""
PIPED_WIDTH = 10_000
"""A console width at which no row of a piped table wraps."""


def open_workspace(ctx: typer.Context, workspace: Path | None) -> Workspace:
    """Open the workspace given after the command's name, or else before it, or the default."""
    return Workspace.open(workspace or ctx.obj)


def parse_settings(pairs: Iterable[str] | None) -> dict[str, str]:
    """Parse the `KEY=VALUE` pairs of `--set`."""
    values = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not equals or not value.strip():
            raise InputError(f"--set {pair}", "must be KEY=VALUE, such as steps=100")
        values[key.strip().lower().replace("-", "_")] = value
    return values


def count_noun(count: int, noun: str, plural: str = "") -> str:
    """Return a count with its noun, such as `1 run` or `1,200 runs`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def name_runs(ids: Sequence[int]) -> str:
    """Return `run 3` or `runs 3, 4`."""
    return f"{'runs' if len(ids) > 1 else 'run'} {', '.join(map(str, ids))}"


def plain(text: object) -> str:
    """Replace the control characters in text, which a terminal would otherwise obey."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "?", str(text))


def say(text: object, style: str | None = None) -> None:
    """Print a message on standard error, apart from the command's result."""
    err.print(plain(text), style=style)


def print_error(error: object) -> None:
    """Print an error on standard error."""
    say(f"meshwb: {error}", "red")


def print_json(document: object) -> None:
    """Print one JSON document on standard output."""
    print(json.dumps(document, indent=2, default=str, allow_nan=False))


def print_run_documents(documents: Sequence[object]) -> None:
    """Print the JSON document of one run as it is, and those of several under `runs`."""
    print_json(documents[0] if len(documents) == 1 else {"runs": documents})


def print_table(header: Sequence[str] | None, rows: Iterable[Sequence[object]]) -> None:
    """Print a table that wraps to fit a terminal. In a pipe, each row is one line."""
    cells = [[plain("" if cell is None else cell) for cell in row] for row in rows]
    if header and len(cells) > MAX_WRAPPED_ROWS:
        _print_long_table([list(map(plain, header)), *cells])
        return
    table = Table(box=None, pad_edge=False, show_header=bool(header))
    for title in header or [""] * max(map(len, cells), default=0):
        table.add_column(Text(plain(title)), overflow="fold")
    for row in cells:
        table.add_row(*map(Text, row))
    if out.is_terminal:
        out.print(table, soft_wrap=False)
        return
    console = Console(width=PIPED_WIDTH)
    with console.capture() as capture:
        console.print(table)
    for line in capture.get().splitlines():
        print(line.rstrip())


def _print_long_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip_longest(*rows, fillvalue="")]
    print("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))
