"""Assemble a report from runs, or from a study's series."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from meshwb.workbench.gc_tuning import gc_paused
from meshwb.workbench.reports.audit.ranking import tabulate_audits
from meshwb.workbench.reports.audit.summary import summarise_audit_run
from meshwb.workbench.reports.audit.tables import format_headline, make_tables
from meshwb.workbench.reports.audit.warnings import list_audit_warnings
from meshwb.workbench.reports.layouts import FigureLayout, Layout, default_figures, default_tables
from meshwb.workbench.reports.provenance import Origin, counts_table, list_origins, version_warnings
from meshwb.workbench.reports.sanity_checks import run_sanity_checks
from meshwb.workbench.reports.series import Series, load_series
from meshwb.workbench.reports.tables.builder import TableBuilder
from meshwb.workbench.reports.tables.cell_warnings import describe_missing
from meshwb.workbench.reports.tables.table_data import Table
from meshwb.workbench.workspace.run_selection import format_ranges, select_runs
from meshwb.workbench.workspace.store import Workspace

_CURVES = FigureLayout(kind="audit", title="Robust accuracy against the budget")


@dataclass(frozen=True)
class Report:
    """A report's tables, warnings, provenance and figure layouts, independent of any format."""

    title: str
    about: str
    command: str
    """The command that reproduces this report."""
    results: tuple[Table, ...]
    support: tuple[Table, ...]
    """The tables of paired differences, and the counts of meshes by outcome."""
    warnings: tuple[str, ...]
    origins: tuple[Origin, ...]
    whole: bool
    """Whether every mesh has a result, or was skipped."""
    figures: tuple[tuple[FigureLayout, Sequence[Series]], ...]
    """The input of `make_figures`, which reads result files and so runs only on demand."""

    @property
    def tables(self) -> tuple[Table, ...]:
        """All tables, with the results first."""
        return self.results + self.support


def make_report(
    workspace: Workspace,
    series: Sequence[Series],
    title: str,
    command: str,
    about: str = "",
    tables: Sequence[Layout] = (),
    figures: Sequence[FigureLayout] = (),
) -> Report:
    """Build a report. Without layouts for tables or figures, suitable ones are chosen.

    Audits are then ranked. A report of audits alone needs no attack's tables, figures or checks.
    """
    audits = [one for one in series if one.is_audit]
    compared = series if len(audits) < len(series) else []
    laid_out = [(layout, series) for layout in tables] or default_tables(compared)
    ranked = [] if tables else tabulate_audits(audits)
    builders = [TableBuilder(*pair) for pair in laid_out]
    drawn = [(layout, layout.select(series)) for layout in figures] or [
        *default_figures(compared),
        *([(_CURVES, audits)] if audits else []),
    ]
    paired = filter(None, (builder.paired() for builder in builders))
    audit_warnings = [
        f"Run {one.runs[0].id}: {text}"
        for one in series
        for text in list_audit_warnings(one.records)
    ]
    return Report(
        title,
        about,
        command,
        (*(builder.results() for builder in builders), *ranked),
        (*paired, counts_table(series)),
        (*run_sanity_checks(compared), *audit_warnings, *version_warnings(workspace, series)),
        tuple(list_origins(workspace, series)),
        not any(describe_missing(series)),
        tuple(drawn),
    )


@gc_paused()
def report_on_runs(workspace: Workspace, names: Sequence[str]) -> Report:
    """Build a report on the runs that `names` give as ids, names, ranges, `last` or `all`."""
    runs = select_runs(workspace, names, lambda run: run.spec.gives_verdicts)
    series = load_series(workspace, runs)
    if len(runs) == 1 and series[0].runs[0].spec.audit_plan:
        return _report_on_audit(workspace, series[0])
    listed = format_ranges(run.id for run in runs)
    title = f"Run{'s' if len(runs) > 1 else ''} {', '.join(listed)}"
    return make_report(workspace, series, title, f"meshwb report {' '.join(listed)}")


def _report_on_audit(workspace: Workspace, series: Series) -> Report:
    """Build the page of the audit whose results `series` holds."""
    [run] = series.runs
    summary = summarise_audit_run(workspace, run)
    names = [shape.name for shape in summary.worst_shapes]
    by_name = {record.name: record for record in series.records}
    worst = replace(series, records=[by_name[name] for name in names if name in by_name])
    defense = series.threat.judged.defense
    return Report(
        title=f"Run {run.id}: audit of {run.victim}" + (f" behind {defense}" if defense else ""),
        about=format_headline(summary),
        command=f"meshwb report {run.id}",
        results=tuple(make_tables(summary, [series])),
        support=(counts_table([series]),),
        warnings=tuple(summary.warnings),
        origins=tuple(list_origins(workspace, [series])),
        whole=not any(describe_missing([series])),
        figures=(
            (_CURVES, [series]),
            (FigureLayout(kind="worst", title="The worst shapes"), [worst]),
        ),
    )
