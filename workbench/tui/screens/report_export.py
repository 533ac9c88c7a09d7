"""Exporting a report's tables and figures."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from meshwb.core.data.names import suggestion
from meshwb.core.errors import InputError
from meshwb.workbench.jobs.forms import FormField
from meshwb.workbench.reports import saving
from meshwb.workbench.tui.reporting import read_report
from meshwb.workbench.tui.screens.dialogs import Flags, Notice, Options, flag_field
from meshwb.workbench.tui.session import Topic
from meshwb.workbench.tui.text import count

if TYPE_CHECKING:
    from meshwb.workbench.tui.app import Workbench


def export_report(bench: "Workbench", topic: Topic) -> None:
    formats: tuple[saving.Format, ...] = get_args(saving.Format)

    def fields(typed: Flags) -> list[FormField]:
        suffix = Path(typed.get("out", "").strip()).suffix.lower()
        told = next((form for form in formats if suffix in saving.SUFFIXES[form]), formats[0])
        form = next((form for form in formats if form == typed.get("format")), told)
        return [
            flag_field("format", "Flags and notes go with it.", told, formats),
            flag_field("out", "The file.", f"report{saving.SUFFIXES[form][0]}"),
            flag_field("figures", "A folder for PDF and PNG."),
        ]

    def write(file: Path, form: saving.Format, folder: str) -> str:
        reports = [read_report(bench.workspace, topic)]
        saving.write_report(bench.workspace, reports, file, form)
        if not folder:
            return f"Wrote {file}"
        files = saving.write_figures(bench.workspace, reports, Path(folder))
        return f"Wrote {file}, and {count(len(files) // 2, 'figure')} to {folder}"

    def start(flags: Flags) -> None:
        def find() -> tuple[Path, saving.Format, bool]:
            for form in formats:
                if form == flags["format"].lower():
                    file, form = saving.destination(Path(flags["out"]), form)
                    return file, form, file.exists()
            raise InputError(
                flags["format"], f"no such format; {suggestion(flags['format'], formats)}"
            )

        def go_ahead(file: Path, form: saving.Format) -> None:
            bench.tell("Writing…")
            bench.attempt(partial(write, file, form, flags["figures"]), bench.tell)

        def ask(found: tuple[Path, saving.Format, bool]) -> None:
            file, form, exists = found
            if exists:
                choices = {"y": ("replace", partial(go_ahead, file, form))}
                bench.push_screen(Notice("Replace", f"{file} exists. Replace it?", choices))
            else:
                go_ahead(file, form)

        bench.attempt(find, ask)

    bench.push_screen(Options("Export the report", fields, topic.command(), start))
