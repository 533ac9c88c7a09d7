"""A run's attacked meshes as files for a 3D printer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from meshwb.core.data.datasets import Entry
from meshwb.core.data.files import read_mesh, write_print
from meshwb.core.evaluation.physical import Printability, PrintSettings
from meshwb.core.geometry.preparation import to_z_up
from meshwb.workbench.jobs.outputs import check_out_folder, results_to_export
from meshwb.workbench.jobs.queue import Run
from meshwb.workbench.workspace.results import ATTACKED, read_result
from meshwb.workbench.workspace.store import Workspace

PRINT_FORMATS = ("stl", "3mf")


@dataclass(frozen=True)
class Print:
    name: str
    files: tuple[Path, ...]
    found: Printability


def export_prints(
    workspace: Workspace,
    run: Run,
    out: Path,
    settings: PrintSettings,
    formats: Sequence[str] = PRINT_FORMATS,
) -> Iterator[Print]:
    """Write each result so far, printable or not, and tell how it would print."""
    from meshwb.core.evaluation.printing import on_print_bed, printability

    results = {folder: read_result(folder) for folder in results_to_export(workspace, run)}
    suffixes = [f".{name}" for name in formats]
    check_out_folder(out, [Entry(Path(r.source), r.name) for r in results.values()], suffixes)
    for folder, result in results.items():
        mesh = on_print_bed(to_z_up(read_mesh(folder / ATTACKED), result.up), settings.size_mm)
        files = tuple(out / f"{result.name}{suffix}" for suffix in suffixes)
        for file in files:
            write_print(file, mesh)
        yield Print(result.name, files, printability(mesh, settings.min_wall_mm))
