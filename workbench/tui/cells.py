"""The table cells and columns for runs, meshes and models. No cell relies on colour alone."""

from pathlib import Path

from meshwb.models.cards import Card
from meshwb.workbench.planning.estimate import format_duration
from meshwb.workbench.tui.widgets.table import Cell, Column
from meshwb.workbench.workspace.db.runs import Item, Run

BLANK = Cell("")
STATE_SYMBOLS = {
    "queued": ("·", "muted"),
    "pending": ("·", "muted"),
    "running": ("▶", "accent"),
    "paused": ("‖", "warn"),
    "cancelled": ("×", "muted"),
    "done": ("✓", "good"),
    "fooled": ("✓", "good"),
    "not fooled": ("✗", "warn"),
    "misclassified": ("~", "muted"),
    "skipped": ("-", "muted"),
    "refused": ("!", "bad"),
    "failed": ("!", "bad"),
}
"""The symbol and the style name for each state of a run or a mesh."""
PROGRESS_BAR_WIDTH = 8


def state_cell(state: str) -> Cell:
    """Format a state with its symbol and colour."""
    sign, style = STATE_SYMBOLS[state]
    return Cell(f"{sign} {state}", style, short=sign)


def number_cell(value: float | None, format_spec: str = ",", style: str = "none") -> Cell:
    """Format a number so that it sorts by value. None is blank."""
    return BLANK if value is None else Cell(format(value, format_spec), style, value)


def chamfer_cell(item: Item | None) -> Cell:
    """Format a result's Chamfer distance."""
    return number_cell(item.verdict.distortion.chamfer if item and item.verdict else None, ".4f")


def _progress(run: Run) -> Cell:
    if run.model and run.total == 1:
        return BLANK
    counts = f"{run.done}/{run.total}"
    if run.finished:
        return Cell(counts, "none", run.total)
    filled = PROGRESS_BAR_WIDTH * run.done // run.total
    bar = f"{'━' * filled:┄<{PROGRESS_BAR_WIDTH}}"
    return Cell(f"{bar} {counts}", STATE_SYMBOLS[run.state][1], run.total, short=counts)


def _fooled(run: Run) -> Cell:
    attacked = run.fooled + run.resisted
    return Cell(f"{run.fooled}/{attacked}", "none", run.fooled / attacked) if attacked else BLANK


def _eta(run: Run) -> Cell:
    return Cell(format_duration(run.eta), "none", run.eta)


def _errors(run: Run) -> Cell:
    counts = {"failed": run.failed, "refused": run.refused}
    return Cell(run.error or ", ".join(f"{n} {word}" for word, n in counts.items() if n), "bad")


def _meshes(run: Run) -> Cell:
    meshes = getattr(run.spec, "meshes", None)
    if meshes is None:
        return BLANK
    first, *others = meshes or [run.spec.flat()["cases"]]
    name = Path(first).name if first.startswith("/") else first
    return Cell(f"{name} +{len(others)}" if others else name)


def _setting(name: str, style: str = "none") -> Column[Run]:
    def cell(run: Run) -> Cell:
        value = getattr(run.spec, name, None)
        return (
            number_cell(value, "d", style) if isinstance(value, int) else Cell(value or "", style)
        )

    return Column(name.capitalize(), cell, optional=8)


RUN_COLUMNS: tuple[Column[Run], ...] = (
    Column("Id", lambda run: number_cell(run.id, "d"), right=True),
    Column("Run", lambda run: Cell(run.name or run.title)),
    Column("Work", lambda run: Cell(run.title if run.name else "", "muted"), optional=5),
    Column("Budget", lambda run: Cell(run.spec.budget_label)),
    Column("Model", lambda run: Cell(run.victim)),
    Column("Shapes", _meshes, optional=7),
    _setting("target"),
    _setting("seed", "muted"),
    Column("State", lambda run: state_cell(run.state), shortens=3),
    Column("Done", _progress, right=True, shortens=4),
    Column("Fooled", _fooled, right=True, optional=1),
    Column("ETA", _eta, right=True, optional=2),
    Column("Device", lambda run: Cell(run.device or "", "muted"), optional=9),
    Column("Errors", _errors, optional=6),
)


def _agreement(card: Card) -> Cell:
    surrogate = card.imitates
    return number_cell(
        surrogate.agreed / surrogate.asked if surrogate and surrogate.asked else None, ".1%"
    )


def _queries(card: Card) -> Cell:
    return number_cell(card.imitates.queries if card.imitates else None)


MODEL_COLUMNS: tuple[Column[Card], ...] = (
    Column("Model", lambda card: Cell(card.name)),
    Column("Architecture", lambda card: Cell(card.architecture), optional=2),
    Column("Size", lambda card: Cell(card.size, "muted"), optional=3),
    Column("Input", lambda card: Cell(card.takes), optional=1),
    Column("Classes", lambda card: number_cell(len(card.classes)), right=True, optional=4),
    Column("Accuracy", lambda card: number_cell(card.accuracy, ".1%"), right=True),
    Column("Agreement", _agreement, right=True),
    Column("Queries", _queries, right=True),
)
