"""Find the best values in each column of a table, among the rows that can be compared."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from meshwb.workbench.reports.factors import CLASS, COMPARISON_FACTORS, factor_values
from meshwb.workbench.reports.metrics import DISTORTIONS, OVER_ALL_MESHES, SUCCESS_RATES, Metric
from meshwb.workbench.reports.tables.builder import STRONGEST
from meshwb.workbench.reports.tables.cell_warnings import (
    OTHER_SHAPES,
    describe_missing,
    find_mismatches,
)
from meshwb.workbench.reports.tables.table_data import Cell, Table

Place = tuple[int, int]
"""The indices of a cell's row and column."""
_BEFORE_ATTACK = ("clean_accuracy", "unconditioned_accuracy", "dc_floor", "clean_crossings")


class _Ranking(NamedTuple):
    """One way to compare rows."""

    meaning: str
    """What a bold value is, for the caption."""
    equal_factors: tuple[str, ...]
    """The factors in which compared rows must agree."""
    sign: Callable[[Metric], int]
    """Gives 1 if a metric's highest value is best, -1 if its lowest is, and 0 if neither."""


def _attack_sign(metric: Metric) -> int:
    if metric.name in _BEFORE_ATTACK:
        return 0
    return 1 if metric.name in SUCCESS_RATES else -1


def _defense_sign(metric: Metric) -> int:
    if metric.name.partition(" ")[0] in OVER_ALL_MESHES:  # An audit's has its budget after it.
        return 1
    return -1 if metric.name in SUCCESS_RATES else 0


_RANKINGS = (
    _Ranking("the best attack", COMPARISON_FACTORS, _attack_sign),
    _Ranking("the best victim or defence", ("method", CLASS), _defense_sign),
)


def find_best(table: Table) -> tuple[set[Place], str]:
    """Return the places of the best values, and what they are best as.

    Attacks are compared if the table has several under the same conditions. Otherwise victims and
    defences are, under the same attack. Values that look the same tie, and a tie of all is no win.
    """
    for ranking in _RANKINGS:
        contests = [
            (column, ranking.sign(metric), rows)
            for column, metric in enumerate(each.metric for each in table.columns)
            if metric
            for rows in _group_comparable(table, column, ranking.equal_factors)
        ]
        if contests:
            best = {
                (row, column)
                for column, sign, rows in contests
                for row in _find_winners(table, column, sign, rows)
            }
            return best, ranking.meaning
    return set(), ""


def _competes(cell: Cell) -> bool:
    """Whether a cell holds an attack's complete result, and no control or paired difference."""
    if not (cell.estimate and cell.series) or cell.estimate.p is not None:
        return False
    return not cell.series[0].is_control and not any(describe_missing(cell.series))


def _group_comparable(table: Table, column: int, equal: Sequence[str]) -> list[list[int]]:
    """Return each set of two or more rows whose cells in this column can be compared.

    A set is left out if another row differs from it in its shapes alone, since a reader would take
    the set's best to have beaten that row too.
    """

    def is_rival(one: Cell, other: Cell) -> bool:
        ours, theirs = (factor_values(cell.series[0].factors, equal) for cell in (one, other))
        mismatches = find_mismatches(one.series, other.series)
        return (
            ours == theirs
            and one.series[0] is not other.series[0]
            and all(text.startswith(OTHER_SHAPES) for text in mismatches)
        )

    def has_one_sample(group: list[int]) -> bool:
        return not any(any(find_mismatches(cells[i].series, cells[group[0]].series)) for i in group)

    cells = [row.cells[column] for row in table.rows]
    groups: list[list[int]] = []
    for index, cell in enumerate(cells):
        if _competes(cell) and STRONGEST not in table.rows[index].labels:
            if group := next((g for g in groups if is_rival(cell, cells[g[0]])), None):
                group.append(index)
            else:
                groups.append([index])
    return [group for group in groups if len(group) > 1 and has_one_sample(group)]


def _has_fooled(cell: Cell) -> bool:
    return any(series.states["fooled"] for series in cell.series)


def _find_winners(table: Table, column: int, sign: int, rows: Sequence[int]) -> Iterator[int]:
    cells = {row: table.rows[row].cells[column] for row in rows}
    metric = table.columns[column].metric
    if metric and metric.name in DISTORTIONS:  # An attack that fooled nothing has not won on these.
        cells = {row: cell for row, cell in cells.items() if _has_fooled(cell)}
    scores = {row: sign * float(cell.text) for row, cell in cells.items()}
    if len(set(scores.values())) > 1:
        best = max(scores.values())
        yield from (row for row, score in scores.items() if score == best)
