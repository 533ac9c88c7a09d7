"""Give a report's figure display names, and a caption that is kept apart from the picture."""

from dataclasses import replace

from meshwb.workbench.reports.figures.figure_data import Figure, Gallery
from meshwb.workbench.reports.paper.display_names import DisplayNames, format_setting
from meshwb.workbench.reports.paper.tables import describe_sample
from meshwb.workbench.reports.tables.table_data import Table


def make_paper_figure(figure: Figure) -> Figure:
    """Return the figure with display names, and with its title and sample size in its caption."""
    content = figure.content
    counts: list[int] = []
    if isinstance(content, Gallery):
        names = DisplayNames(content.columns)
        content = replace(content, columns=list(map(names.format, content.columns)))
    elif isinstance(content, Table):
        groups = [column.group for column in content.columns]
        names = DisplayNames([*groups, *(row.labels[0] for row in content.rows)])
        columns = (replace(each, group=names.format(each.group)) for each in content.columns)
        rows = (replace(row, labels=(names.format(row.labels[0]),)) for row in content.rows)
        content = replace(content, columns=tuple(columns), rows=tuple(rows))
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
    sentences = [f"{figure.title.rstrip('.')}.", figure.caption, describe_sample(counts)]
    return replace(figure, content=content, caption=" ".join(filter(None, sentences)))


def _shorten(title: str) -> str:
    """Shorten a metric's title, so that it fits along the axis of a small panel."""
    return title.replace("Attack success rate", "Success").replace("Robust accuracy", "Accuracy")
