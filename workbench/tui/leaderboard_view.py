"""The leaderboard's rows and details on the models page. Read the rows in the background."""

from dataclasses import dataclass
from functools import partial

from rich.console import RenderableType
from rich.text import Text

from meshwb.workbench.reports.audit.ranking import RankedEntry, list_notes, rank_entries
from meshwb.workbench.reports.audit.tables import format_budget
from meshwb.workbench.studies.leaderboard import ABOUT, list_entries
from meshwb.workbench.tui.cells import BLANK, number_cell
from meshwb.workbench.tui.text import bullet_list, key_value_table, sections
from meshwb.workbench.tui.widgets.table import Cell, Column, Rows
from meshwb.workbench.workspace.store import Workspace


@dataclass(frozen=True)
class LeaderboardRow:
    """A ranked entry, in a list that also holds those of other setups."""

    ranked: RankedEntry
    difference: str
    """What keeps it from being ranked with the first rows. It is empty for those."""


def read_leaderboard(workspace: Workspace) -> Rows[LeaderboardRow]:
    """Return the rows that have the shipped rows' setup, and then all others without a rank."""
    rankings = rank_entries(list_entries(workspace))
    if not (first := next(iter(rankings), None)):
        return Rows((), (), str)
    rows = [
        LeaderboardRow(each, setup.describe_difference(first))
        for setup, ranked in rankings.items()
        for each in ranked
    ]
    # The budgets share one limit, so only the first column needs to name it.
    titles = [first.budgets[0], *(budget.rpartition("=")[2] for budget in first.budgets[1:])]
    columns: list[Column[LeaderboardRow]] = [
        Column("#", _rank_cell, right=True),
        Column("Model", lambda row: Cell(row.ranked.name, "muted" if row.difference else "none")),
        Column("Defence", lambda row: Cell(row.ranked.entry.defense)),
        *(
            Column(title, partial(_accuracy_cell, budget), right=True, shortens=2)
            for title, budget in zip(["Clean", *titles], ["clean", *first.budgets], strict=True)
        ),
        Column("mCE", _mce_cell, right=True),
        Column("Shapes", lambda row: number_cell(row.ranked.entry.setup.shapes), True, optional=3),
        Column("Warnings", _warnings_cell, shortens=1),
    ]
    return Rows(columns, rows, _key)


def _key(row: LeaderboardRow) -> str:
    return f"{row.ranked.name} {row.ranked.entry.defense} {row.ranked.entry.setup}"


def _rank_cell(row: LeaderboardRow) -> Cell:
    return Cell("!", "warn") if row.difference else number_cell(row.ranked.rank)


def _accuracy_cell(budget: str, row: LeaderboardRow) -> Cell:
    for point in row.ranked.entry.curve:
        if format_budget(point.budget) == budget:
            value = f"{100 * point.robust_accuracy:.1f}"
            low, high = (100 * end for end in point.interval)
            return Cell(f"{value} [{low:.0f}, {high:.0f}]", "none", point.robust_accuracy, value)
    return BLANK


def _mce_cell(row: LeaderboardRow) -> Cell:
    mce = row.ranked.entry.mce
    return number_cell(mce.value if mce else None, ".2f")


def _warnings_cell(row: LeaderboardRow) -> Cell:
    names = row.ranked.entry.warnings
    return Cell(", ".join(names), "warn", len(names), f"! {len(names)}" if names else "")


def describe_row(row: LeaderboardRow) -> RenderableType:
    """Describe a row's setup, its figures with their intervals, and its warnings."""
    entry = row.ranked.entry
    notes = list(list_notes([entry]))
    flags = [note.text for note in notes if note.is_flag]
    if row.difference:
        flags.insert(0, f"Not ranked with the first rows, since it differs in {row.difference}.")
    budgets = ["clean", *entry.setup.budgets]
    facts = [
        ("Setup", str(entry.setup)),
        *((budget, _accuracy_cell(budget, row).text) for budget in budgets),
        ("Calls", f"{entry.calls:,.0f} for a shape"),
    ]
    corruptions = entry.corruptions.by_corruption if entry.corruptions else {}
    corrupted = [(name, f"{100 * each.accuracy:.1f}") for name, each in corruptions.items()]
    return sections(
        ("", bullet_list(flags)),
        ("", key_value_table(facts)),
        ("Accuracy under corruptions", key_value_table(corrupted) if corrupted else None),
        ("Notes", Text("\n".join([*(note.text for note in notes if not note.is_flag), ABOUT]))),
    )
