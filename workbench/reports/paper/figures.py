"""Give a report's figure display names, and a caption that is kept apart from the picture."""

import re
from dataclasses import replace

from meshwb.workbench.reports.figures.figure_data import BRACKETS, NOT_ADAPTIVE, Figure, Gallery
from meshwb.workbench.reports.paper.display_names import DisplayNames, format_setting
from meshwb.workbench.reports.paper.tables import describe_sample
from meshwb.workbench.reports.tables.table_data import QUOTED, Table

_PICTURE_LABELS = "Under a clean shape is its class, and under an attacked one the prediction."
_STARS = "A star marks a value that is incomplete or not comparable."
_LISTED_ATTACKS = re.compile(rf"(?<={re.escape(NOT_ADAPTIVE)}: ).*?(?=\.( |$))")


def make_paper_figure(figure: Figure) -> Figure:
    """Return the figure with display names, and with its title and sample size in its caption."""
    content = figure.content
    counts: list[int] = []
    caption = figure.caption
    if isinstance(content, Gallery):
        names = DisplayNames(content.columns)
        content = replace(content, columns=list(map(names.format, content.columns)))
        caption = f"{_PICTURE_LABELS} {caption}"
    elif isinstance(content, Table):
        groups = [column.group for column in content.columns]
        names = DisplayNames([*groups, *(row.labels[0] for row in content.rows)])
        columns = (replace(each, group=names.format(each.group)) for each in content.columns)
        rows = (replace(row, labels=(names.format(row.labels[0]),)) for row in content.rows)
        content = replace(content, columns=tuple(columns), rows=tuple(rows))
        cells = (cell for row in content.rows for cell in row.cells)
        counts = [cell.estimate.meshes for cell in cells if cell.estimate]
        is_flagged = any(cell.flagged for row in content.rows for cell in row.cells)
        caption = caption.replace(BRACKETS, _STARS if is_flagged else "")  # It has no intervals.
    else:
        curves = [curve for plot in content for curve in plot.curves]
        names = DisplayNames([*(plot.title for plot in content), *(c.label for c in curves)])
        counts = [curve.meshes for curve in curves]
        content = [
            replace(
                plot,
                title=names.format(plot.title),
                x_title=format_setting(plot.x_title),
                metric=replace(plot.metric, title=_shorten(plot.metric.title)),
                curves=[replace(curve, label=names.format(curve.label)) for curve in plot.curves],
                ticks=list(map(names.format, plot.ticks)),
            )
            for plot in content
        ]
    caption = _LISTED_ATTACKS.sub(lambda listed: names.format(listed[0]), caption)
    caption = caption.replace(f"marked {QUOTED}", f"marked “{names.format(QUOTED)}”")
    text = f"{figure.title.rstrip('.')}. {caption} {describe_sample(counts)}"
    return replace(figure, content=content, caption=" ".join(text.split()))


def _shorten(title: str) -> str:
    """Shorten a metric's title, so that it fits along the axis of a small panel."""
    return title.replace("Attack success rate", "Success").replace("Robust accuracy", "Accuracy")
