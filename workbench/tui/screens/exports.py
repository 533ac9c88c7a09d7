"""Exporting a run's meshes, or a report."""

import shlex
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from rich.console import RenderableType
from rich.text import Text

from meshwb.core.data.names import suggestion
from meshwb.core.data.source import expand_home
from meshwb.core.errors import InputError
from meshwb.core.evaluation.physical import PrintSettings
from meshwb.workbench.jobs.forms import FormField
from meshwb.workbench.jobs.prints import PRINT_FORMATS, Print, export_prints
from meshwb.workbench.jobs.queue import Run
from meshwb.workbench.reports import saving
from meshwb.workbench.sharing import exporting
from meshwb.workbench.tui.reporting import read_report
from meshwb.workbench.tui.screens.dialogs import Notice, Options
from meshwb.workbench.tui.session import Topic
from meshwb.workbench.tui.text import count, facts, sections

if TYPE_CHECKING:
    from meshwb.workbench.tui.app import Workbench

Flags = Mapping[str, str]
"""Each value under its flag's name, without the dashes."""
LENGTHS = {flag.removeprefix("--"): name for name, flag in exporting.LENGTH_FLAGS.items()}
PURPOSES = {
    "obj": "As they were saved.",
    "bundle": "For meshwb import.",
    "dataset": "To test defences on.",
}


def _field(flag: str, meaning: str, default: str = "", choices: Sequence[str] = ()) -> FormField:
    title = flag.replace("-", " ").capitalize() + " (mm)" * (flag in LENGTHS)
    return FormField(flag, title, meaning, default, tuple(choices), advanced=False, sweeps=False)


def _command(start: str, flags: Flags) -> str:
    words = (word for flag, text in flags.items() if text for word in (f"--{flag}", text))
    return f"{start} {shlex.join(words)}"


def export_run(bench: "Workbench", run: Run) -> None:
    def fields(typed: Flags) -> list[FormField]:
        form = typed.get("format", "obj").strip().lower()
        out = f"run-{run.id}" + {"obj": "", "bundle": ".zip"}.get(form, f"-{form}")
        found = [
            _field("out", "A file." if form == "bundle" else "A folder.", out),
            _field("format", PURPOSES.get(form, "Checked for printing."), "obj", exporting.FORMATS),
        ]
        for flag, name in LENGTHS.items() if form in PRINT_FORMATS else ():
            length = PrintSettings.model_fields[name]
            found.append(_field(flag, length.description or "", f"{length.default:g}"))
        return found

    def write(flags: Flags) -> str | RenderableType:
        lengths = {name: flags[flag] for flag, name in LENGTHS.items() if flag in flags}
        formats = exporting.chosen_formats([flags["format"]], bool(lengths))
        out, settings = expand_home(flags["out"]).absolute(), exporting.print_settings(lengths)
        if writer := exporting.WRITERS.get(formats[0]):
            return _wrote(writer(bench.workspace, run, out), flags["out"])
        prints = list(export_prints(bench.workspace, run, out, settings, formats))
        return _print_checks(prints, settings, _wrote(len(prints), flags["out"]))

    def tell(outcome: str | RenderableType) -> None:
        if isinstance(outcome, str):
            bench.tell(outcome)
        else:
            bench.clear_notifications()
            bench.push_screen(Notice("Print checks", outcome))

    def start(flags: Flags) -> None:
        bench.tell("Writing…")
        bench.attempt(partial(write, flags), tell)

    command = partial(_command, f"meshwb export {run.id}")
    bench.push_screen(Options(f"Export run {run.id}", fields, command, start))


def _wrote(meshes: int, out: str) -> str:
    return f"Wrote {count(meshes, 'mesh', 'meshes')} to {out}"


def _print_checks(prints: Sequence[Print], settings: PrintSettings, wrote: str) -> RenderableType:
    """Those that would not print come first."""

    def verdict(one: Print) -> Text:
        found = one.found
        parts = [", ".join(found.faults) or "closed", count(found.crossings, "crossing")]
        if found.thinnest_mm is not None:
            parts.append(f"thinnest wall {found.thinnest_mm:.3g} mm")
        sign = ("✓ ", "good") if found.printable else ("✗ ", "warn")
        return Text.assemble(sign, ", ".join(parts))

    ordered = sorted(prints, key=lambda one: one.found.printable)
    return sections(
        ("", Text(f"{wrote}\n{exporting.printable_count(prints, settings)}")),
        ("", facts((one.name, verdict(one)) for one in ordered)),
    )


def export_report(bench: "Workbench", topic: Topic) -> None:
    formats: tuple[saving.Format, ...] = get_args(saving.Format)

    def fields(typed: Flags) -> list[FormField]:
        suffix = Path(typed.get("out", "").strip()).suffix.lower()
        told = next((form for form in formats if suffix in saving.SUFFIXES[form]), formats[0])
        form = next((form for form in formats if form == typed.get("format")), told)
        return [
            _field("format", "Flags and notes go with it.", told, formats),
            _field("out", "The file.", f"report{saving.SUFFIXES[form][0]}"),
            _field("figures", "A folder for PDF and PNG."),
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

    bench.push_screen(
        Options("Export the report", fields, partial(_command, topic.command()), start)
    )
