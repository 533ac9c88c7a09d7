"""Writing a run as an adversarial data set, for people who do not use meshwb."""

import csv
import json
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from meshwb.core.errors import InputError
from meshwb.core.geometry.mesh import Floats, Mesh
from meshwb.core.geometry.preparation import to_z_up
from meshwb.core.seeds import derive_seed
from meshwb.workbench.jobs.outputs import check_out_folder, results_to_export
from meshwb.workbench.jobs.queue import Run
from meshwb.workbench.jobs.summary import summarise
from meshwb.workbench.workspace import results
from meshwb.workbench.workspace.results import Result
from meshwb.workbench.workspace.store import Workspace

POINTS = 1024
COLUMNS = ("mesh", "label", "target", "outcome", "success", "chamfer", "up", "seed", "labelled")
CONTENT = f"""\
| File | Content |
|---|---|
| `attacked/NAME.obj` | The attacked mesh, in its input's units, position and axes |
| `clean/NAME.obj` | The mesh that the attack began from, mended where it had to be |
| `points/NAME.xyz` | Only of an attack on points: those that it moved, and rebuilt the mesh from |
| `cases.csv` | Each attacked mesh's `label`, `target` (empty for any wrong class), `outcome`, \
`success` (the share of fresh draws that met the goal), `chamfer` distance, `up` axis, `seed`, and \
`labelled`, which is false where the label is only the victim's answer on the clean mesh |
| `clouds.npz` | `points` and `clean_points` (n, {POINTS}, 3): one draw from each mesh, uniform by \
area, z up, centred on its mean and scaled to the unit ball. `labels` and `targets` (n,) index \
`classes`, and -1 is no target. `names`, `outcomes` and `labelled` (n,). No pickles |

Every mesh with a result is here, fooled or not. Where the outcome is `misclassified`, the victim
was wrong before the attack: leave those out of a success rate. The outcomes come from many draws,
so the one draw in `clouds.npz` may differ from them. Report a defence's accuracy on the clean
meshes too. An attack that did not see the defence gives only an upper bound on its robustness.

The meshes keep the licence and the credit of the data that they came from."""


def export_data_set(workspace: Workspace, run: Run, out: Path) -> int:
    """Write the results so far as a new folder, which appears whole, and count them."""
    folders = results_to_export(workspace, run)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(out, "exists: a data set needs a new or an empty folder")
    check_out_folder(out, [])
    saved = list(map(results.read_result, folders))
    (out := out.resolve()).parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial", dir=out.parent) as scratch:
        draft = Path(scratch, "draft")
        for kind, file in (("attacked", results.ATTACKED), ("clean", results.CLEAN)):
            (draft / kind).mkdir(parents=True)
            for folder in folders:
                with results.reading(folder / file):
                    content = (folder / file).read_bytes()
                (draft / kind / f"{folder.name}.obj").write_bytes(content)
        _write_own_points(draft / "points", folders)
        _write_cases(draft / "cases.csv", saved)
        _write_clouds(draft / "clouds.npz", folders, saved)
        (draft / "README.md").write_text(_readme(workspace, run, saved), "utf-8")
        if out.exists():  # it may be the user's present folder, so it stays
            for part in draft.iterdir():
                shutil.move(part, out)
        else:
            draft.rename(out)
    return len(saved)


def _write_own_points(place: Path, folders: Sequence[Path]) -> None:
    for folder in folders:
        if (cloud := results.read_arrays(folder).cloud) is not None:
            place.mkdir(exist_ok=True)
            np.savetxt(place / f"{folder.name}.xyz", cloud, "%.17g")


def _write_cases(path: Path, saved: Sequence[Result]) -> None:
    def text(name: str | None) -> str:
        """A spreadsheet takes no cell that starts with a blank for a formula. We strip it."""
        return re.sub(r"^(?=[=+\-@])", " ", name or "")

    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(COLUMNS)
        for each in saved:
            verdict = each.verdict
            case = f"attacked/{each.name}.obj", text(each.label), text(each.target)
            judged = each.outcome, verdict.success, verdict.distortion.chamfer
            table.writerow([*case, *judged, text(each.up), each.provenance.seed, each.labelled])


def _write_clouds(path: Path, folders: Sequence[Path], saved: Sequence[Result]) -> None:
    clouds = np.empty((2, len(saved), POINTS, 3), np.float32)
    for row, (folder, each) in enumerate(zip(folders, saved, strict=True)):
        seed = derive_seed(each.provenance.seed, "data set")
        clouds[:, row] = [_cloud(to_z_up(m, each.up), seed) for m in results.read_meshes(folder)]
    classes = saved[0].classes
    arrays = {
        "points": clouds[1],
        "clean_points": clouds[0],
        "labels": [classes.index(each.label) for each in saved],
        "targets": [classes.index(each.target) if each.target else -1 for each in saved],
        "classes": classes,
        "names": [each.name for each in saved],
        "outcomes": [each.outcome for each in saved],
        "labelled": [each.labelled for each in saved],
    }
    results.write_npz(path, arrays)


def _cloud(mesh: Mesh, seed: int) -> Floats:
    """(POINTS, 3)"""
    import trimesh  # slow to import

    surface = trimesh.Trimesh(mesh.vertices, mesh.faces, process=False)
    points: Floats = trimesh.sample.sample_surface(surface, POINTS, seed=seed)[0]
    points -= points.mean(0)
    points /= np.linalg.norm(points, axis=1).max()
    return points


def _readme(workspace: Workspace, run: Run, saved: Sequence[Result]) -> str:
    judged = saved[0].provenance
    made = judged.attack or judged
    provenance: dict[str, object] = {}
    for title, record in {"attack": made, "judgement": judged}.items():
        if title == "attack" or judged.attack:
            spec = {k: v for k, v in record.spec.items() if k not in ("meshes", "out", "after")}
            shown = record.model_dump(include={"victim_digest", "device", "versions", "created"})
            provenance[title] = shown | {"specification": _without_folders(spec)}
    summary = summarise(workspace, run.id)
    rows = [*summary.rows(), *(("Warning", text) for text in summary.warnings)]
    width = max(len(title) for title, _ in rows) + 2
    parts = [
        f"# {len(saved)} adversarial meshes, made with meshwb",
        _verbatim("\n".join(f"{title:<{width}}{_without_folders(text)}" for title, text in rows)),
        "Brackets hold 95% intervals. Distances are for the clean mesh scaled to the unit ball.",
        "## Files",
        CONTENT,
        "## Provenance",
        _verbatim(json.dumps(provenance, indent=2, ensure_ascii=False)),
    ]
    return "\n\n".join(parts) + "\n"


def _without_folders(value: object) -> object:
    """Paths cut to their last name: a data set is for publishing, and they tell of a machine."""
    if isinstance(value, dict):
        return {key: _without_folders(each) for key, each in value.items()}
    return re.sub(r"(^|[= ])/[^,]*/", r"\1", value) if isinstance(value, str) else value


def _verbatim(text: str) -> str:
    """A Markdown block in which names stay text."""
    return "\n".join(f"    {line}" for line in text.splitlines())
