"""Every feature from end to end: as a command, from Python, and in the workbench.

    python -m benchmarks.features [WORD ...] [--large [N]]

Each row is timed once, on one generated mesh of 2,000 faces or, with --large, on N of them (20).
The whole table takes about four minutes on one core, and two more for each further mesh.
WORDs keep the rows that hold any of them. CPU time is that of every process, the worker's too.

Python is a command's baseline: the same work in a process that is already running, with no queue
and no files. The worker too is running, except in the rows that say "cold".
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil

import meshwb
from benchmarks.tui import opened
from meshwb.core.attacks.registry import ATTACKS
from meshwb.core.defenses.registry import DEFENSES
from meshwb.core.io.mesh_io import read_mesh, write_obj
from meshwb.core.mesh.mesh import Mesh
from meshwb.models.training.point_task import sample_cloud
from meshwb.sample_meshes import posed
from meshwb.workbench.jobs.worker.launch import stop_worker, worker_status
from meshwb.workbench.specs.attack import DEFAULT_VICTIM
from meshwb.workbench.specs.train import ARCHITECTURE_NAMES
from meshwb.workbench.workspace.library import add_source
from meshwb.workbench.workspace.models import list_models
from meshwb.workbench.workspace.store import Workspace

CLASSES = ("chair", "table", "sofa", "bed", "monitor")
LARGE, PATIENCE = 20, 3600
SHORTENED = {
    "iso": {"preset": "paper", "rounds": 1},
    "knn": {"steps": 100},
    "geoa3": {"steps": 100, "rounds": 1},
    "mesh-attack": {"steps": 100, "rounds": 1},
    "spectral": {"steps": 100},
}
"""The published recipes, with a share of their steps. Their time grows in proportion."""
ON_CLOUDS = ("drop", "add", "ops")
STUDY = 'meshes = "meshes"\ntarget = "random"\nsteps = [10, 20]\n[[evaluate]]\ndefense = "sor"\n'
KEYS = {
    "Workbench, cold: first health and predictions": ("", "2,000"),
    "Workbench: open the attack form": ("An", "queues"),
    "Workbench: attack": ("\r", "✓ done"),
    "Workbench: open the result": ("\r", "Stretch"),
    "Workbench: open the report": ("5", "Attack success rate"),
}
"""Pressed in turn, each with the text that ends its wait. `benchmarks.tui` has the other keys."""

Timing = tuple[float, float]
"""Seconds waited, and seconds of CPU."""


@dataclass(frozen=True)
class Row:
    title: str
    command: str
    python: str = ""
    """The same work, given `meshwb`, the lists `meshes` and `clouds`, and run 1's `results`."""
    cold: bool = False
    """Whether there is no worker, and Python has a new process too."""
    compiles: bool = False
    """Whether numba's cache is empty."""


def twins(
    title: str, verb: str, cold: bool = False, compiles: bool = False, on: str = "meshes", **options
) -> Row:
    word, name = ("1", "results") if verb == "evaluate" else (on, on)
    flags = [
        f"--{key}={value}" if verb == "predict" else f"--set={key}={value}"
        for key, value in options.items()
    ]
    python = f"meshwb.{verb}({name}, **{options!r})"
    return Row(title, shlex.join([verb, word, *flags]), python, cold or compiles, compiles)


def rows(workspace: Workspace) -> Iterator[Row]:
    yield Row("Start: `--help`", "--help")
    yield Row("Start: `jobs`", "jobs")
    yield Row("Start: `attack --plan`", "attack meshes --plan")
    yield Row("Start: `doctor`", "doctor")
    yield Row("Prepare: sound meshes", "data prepare classes")
    yield Row("Prepare: open meshes", "data prepare open")
    yield from attack_rows(workspace)
    for on in ("meshes", "clouds"):
        yield twins(f"Audit: {on}", "audit", on=on, max_shift=0.03)
    yield Row("Harden: one epoch", "harden --data classes --set epochs=1 --set audit_shapes=1")
    for defense in DEFENSES:
        yield twins(f"Defence: `{defense}`, replayed", "evaluate", defense=defense)
        yield twins(f"Defence: `{defense}`, adaptive", "attack", defense=defense)
    yield twins("Judge: again", "evaluate")
    yield twins("Judge: under turns", "evaluate", transform="rotate-up")
    yield twins("Scan: judge", "evaluate", scan=True)
    yield twins("Scan: attack", "attack", scan=True)
    yield Row("Scan: align and judge real ones", "evaluate 1 --real-scan scans")
    for name in ARCHITECTURE_NAMES:
        data = "poses" if name == "chebynet" else "classes"
        train = f"train {name} --data {data} --name my-{name} --set epochs=1"
        yield Row(f"Train: `{name}`, one epoch", train)
    yield Row(
        "Imitate: 200 queries",
        f"imitate --victim {DEFAULT_VICTIM} --data classes --set queries=200",
        f"meshwb.imitate({DEFAULT_VICTIM!r}, 'imitator.safetensors', data='classes', queries=200)",
    )
    yield from output_rows()
    yield twins("Cold: `predict`", "predict", cold=True)
    yield twins("Cold: `attack`", "attack", cold=True)
    yield twins("Cold, first use: `iso`", "attack", compiles=True)
    yield twins("Cold, first use: `walk`", "attack", compiles=True, victim="meshcnn-shrec11")
    yield Row("Cold, first use: remeshing", "data prepare open --faces 1000", "", True, True)


def attack_rows(workspace: Workspace) -> Iterator[Row]:
    for name, attack in ATTACKS.items():
        victim = "meshnet-modelnet10" if attack.uses_imitator else DEFAULT_VICTIM
        on = "clouds" if name in ON_CLOUDS else "meshes"
        if name == "iso" or name not in SHORTENED:
            yield twins(f"Attack: `{name}`", "attack", on=on, attack=name, victim=victim)
        if settings := SHORTENED.get(name):
            shown = ", ".join(f"{key}={value}" for key, value in settings.items())
            yield twins(f"Attack: `{name}`, {shown}", "attack", attack=name, **settings)
    for method in ("eot", "maxot"):
        yield twins(f"Attack: `iso`, robust={method}", "attack", robust=method, target="vase")
    for card in list_models(workspace):
        yield twins(f"Victim: `{card.name}`, predict", "predict", victim=card.name)
        yield twins(f"Victim: `{card.name}`, attack", "attack", victim=card.name)


def output_rows() -> Iterator[Row]:
    yield Row("Report: `results`", "results 1")
    yield Row("Report: LaTeX, all runs", "report all --out tables.tex")
    yield Row("Report: HTML and figures, one run", "report 1 --out page.html --figures figures")
    yield Row("Report: screenshot", "view 1 --screenshot figure.png")
    yield Row("Report: a small study, with noise and a defence", "study study.toml")
    yield Row("Export: STL and 3MF, checked", "export 1 --out prints --size 80")
    yield Row("Export: bundle", "export 1 --format bundle --out run.zip")
    yield Row("Export: data set", "export 1 --format dataset --out dataset")


def generate(count: int) -> None:
    """Stretched and bent sample meshes: unlabelled, as clouds, cut open, and in classes; poses."""
    for number in range(max(count, 2 * len(CLASSES))):
        name, random = CLASSES[number % len(CLASSES)], np.random.default_rng(number)
        mesh = read_mesh(meshwb.sample(name))
        bent = mesh.vertices + 0.03 * np.sin(mesh.vertices @ random.normal(0, 2, (3, 3)))
        mesh, file = (
            mesh.with_vertices(bent * random.uniform(0.85, 1.15, 3)),
            f"{name}_{number}.obj",
        )
        write_obj(Path("classes", name, file), mesh)
        if number < count:
            write_obj(Path("meshes", file), mesh)
            Path("clouds").mkdir(exist_ok=True)
            np.save(Path("clouds", file).with_suffix(".npy"), sample_cloud(mesh, 1024, number))
            left = mesh.vertices[mesh.faces[:, 0], 0]
            kept = mesh.faces[left < np.quantile(left, 0.7)]
            write_obj(Path("open", file), Mesh(mesh.vertices, kept))
    list(posed.write_set(Path("poses"), 1 + count // 10, range(14, 17)))
    Path("study.toml").write_text(STUDY)


def cpu_seconds(workspace: Workspace) -> float:
    """Of this process, the worker, and all that they have started."""
    worker, seconds = worker_status(workspace), 0.0
    roots = [psutil.Process(), *([psutil.Process(worker.pid)] if worker else [])]
    for process in {each for root in roots for each in (root, *root.children(recursive=True))}:
        with suppress(psutil.Error):
            seconds += sum(process.cpu_times()[:4])
    return seconds


def timed(workspace: Workspace, work: Callable[[], object]) -> Timing:
    cpu, began = cpu_seconds(workspace), time.perf_counter()
    work()
    return time.perf_counter() - began, cpu_seconds(workspace) - cpu


def run(*arguments: str) -> None:
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{shlex.join(arguments)}\n{done.stdout}{done.stderr}")


def command(line: str) -> None:
    run("-m", "meshwb", *shlex.split(line))


@contextmanager
def state_for(workspace: Workspace, row: Row) -> Iterator[None]:
    if row.cold:
        stop_worker(workspace)
    empty = {"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=Path.cwd())} if row.compiles else {}
    with patch.dict(os.environ, empty):
        yield


def show(title: str, *timings: Timing | None) -> None:
    cells = [f"{seconds:.2f}" if each else "" for each in timings for seconds in each or (0, 0)]
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


def time_rows(workspace: Workspace, chosen: list[Row]) -> None:
    meshes = sorted(map(str, Path("meshes").iterdir()))
    command("attack meshes --target random --out scans")
    names = {"meshwb": meshwb, "meshes": meshes, "results": meshwb.attack(meshes, target="random")}
    names["clouds"] = sorted(map(str, Path("clouds").iterdir()))
    for row in chosen:
        with state_for(workspace, row):
            typed, called = timed(workspace, lambda row=row: command(row.command)), None
        if row.python and row.cold:
            program = f"import meshwb; meshes = {meshes!r}; {row.python}"
            with state_for(workspace, row):
                called = timed(workspace, lambda program=program: run("-c", program))
        elif row.python:
            called = timed(workspace, lambda row=row: eval(row.python, names))
        show(row.title, typed, called)


def time_workbench(workspace: Workspace) -> None:
    add_source(workspace, Path("meshes").absolute(), "large")
    with opened(workspace, (120, 40)) as terminal:
        for title, (keys, text) in KEYS.items():

            def press(keys: str = keys, text: str = text) -> None:
                os.write(terminal.end, keys.encode())
                terminal.read(PATIENCE, text)

            show(title, timed(workspace, press), None)
            terminal.read(1)


@contextmanager
def new_workspace(name: str) -> Iterator[Workspace]:
    os.environ["MESHWB_WORKSPACE"] = str(Path(name).absolute())
    try:
        yield (workspace := Workspace.open())
    finally:
        stop_worker(workspace)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", metavar="WORD", type=str.lower, default=[""])
    parser.add_argument("--large", nargs="?", metavar="N", type=int, const=LARGE, default=1)
    options = parser.parse_args()

    def wanted(title: str) -> bool:
        return any(word in title.lower() for word in options.words)

    print(f"| {options.large} of 2,000 faces | Waited, s | CPU, s | From Python, s | CPU, s |")
    print("|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ |= {"MESHWB_IDLE_SECONDS": str(PATIENCE), "XDG_CONFIG_HOME": folder}
        generate(options.large)
        with new_workspace("commands") as workspace:
            if chosen := [row for row in rows(workspace) if wanted(row.title)]:
                time_rows(workspace, chosen)
        if any(map(wanted, KEYS)):
            with new_workspace("workbench") as workspace:
                time_workbench(workspace)


if __name__ == "__main__":
    main()
