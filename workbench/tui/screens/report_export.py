"""The dialog that exports a report's tables and figures."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from meshwb.core.errors import InputError
from meshwb.core.names import suggest_name
from meshwb.workbench.planning.forms import FormField
from meshwb.workbench.reports import saving
from meshwb.workbench.reports.paper.saving import write_paper
from meshwb.workbench.tui.report_view import read_report
from meshwb.workbench.tui.screens.dialogs import Flags, FlagsDialog, flag_field
from meshwb.workbench.tui.screens.overwrite import write_or_ask
from meshwb.workbench.tui.session import ReportTopic
from meshwb.workbench.tui.text import format_count

if TYPE_CHECKING:
    from meshwb.workbench.tui.app import Workbench


def export_report(workbench: "Workbench", topic: ReportTopic) -> None:
    """Ask for a format and a destination, and write the report in the background."""
    formats: tuple[saving.Format, ...] = get_args(saving.Format)

    def fields(typed: Flags) -> list[FormField]:
        suffix = Path(typed.get("out", "").strip()).suffix.lower()
        implied = next(
            (format_name for format_name in formats if suffix in saving.SUFFIXES[format_name]),
            formats[0],
        )
        format_name = next(
            (format_name for format_name in formats if format_name == typed.get("format")), implied
        )
        return [
            flag_field("format", "Warnings and notes are included.", implied, formats),
            flag_field("out", "The file to write.", f"report{saving.SUFFIXES[format_name][0]}"),
            flag_field("figures", "A folder for PDF and PNG files."),
            flag_field("paper", "A folder for bare tables and figures, one to a file."),
        ]

    def write(flags: Flags, overwrite: bool) -> str:
        typed = flags["format"]
        format_name = next(
            (format_name for format_name in formats if format_name == typed.lower()), None
        )
        if format_name is None:
            raise InputError(typed, f"no such format; {suggest_name(typed, formats)}")
        file, format_name = saving.resolve_destination(Path(flags["out"]), format_name)
        folder = Path(flags["figures"]) if flags["figures"] else None
        saving.check_destinations(file, folder, overwrite)
        reports = [read_report(workbench.workspace, topic)]
        if paper := flags["paper"]:
            write_paper(workbench.workspace, reports, Path(paper), format_name, overwrite=overwrite)
        figure_files = (
            saving.write_figures(workbench.workspace, reports, folder, overwrite) if folder else []
        )
        saving.write_report(workbench.workspace, reports, file, format_name, overwrite)
        written = [f"Wrote {file}"]
        if folder:
            written.append(f"{format_count(len(figure_files) // 2, 'figure')} to {folder}")
        if paper:
            written.append(f"bare tables and figures to {paper}")
        return ", and ".join(written)

    def start(flags: Flags) -> None:
        workbench.notify_info("Writing…")
        write_or_ask(workbench, partial(write, flags), workbench.notify_info)

    workbench.push_screen(FlagsDialog("Export the report", fields, topic.command(), start))
