"""Run a section's study or benchmark, and write its block."""

import json
import os
import platform
import re
import shlex
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Self

from docs.tables.claims import describe_claim
from docs.tables.page import format_fingerprint
from docs.tables.recipes import fingerprint, read_versions
from docs.tables.sections import DATA_SETS, CommandSection, StudySection, name_recipe
from meshwb.core.evaluation.budget_check import REMESHING_OVER_BUDGET
from meshwb.workbench.jobs import actions
from meshwb.workbench.jobs.worker.launch import stop_worker
from meshwb.workbench.reports.formats.markdown import table_text
from meshwb.workbench.reports.paper.tables import make_paper_table
from meshwb.workbench.reports.records import identify_shapes
from meshwb.workbench.reports.series import Series, load_series
from meshwb.workbench.reports.tables.cell_warnings import count_states
from meshwb.workbench.studies.catalogue import find_studies
from meshwb.workbench.studies.grid import expand_study
from meshwb.workbench.studies.result_index import ResultIndex
from meshwb.workbench.studies.run import report_on_studies
from meshwb.workbench.workspace.db.runs import list_items, list_judged_runs
from meshwb.workbench.workspace.library import list_sources
from meshwb.workbench.workspace.store import Workspace

ROOT = Path(__file__).parents[2]


class SectionError(Exception):
    """A section could not be measured in full."""


@dataclass
class Measurer:
    """Measures sections in one workspace, so that they share results and can be resumed."""

    data: Path
    folder: Path
    quick: bool

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if "workspace" in vars(self):
            stop_worker(self.workspace)

    @cached_property
    def workspace(self) -> Workspace:
        """The workspace, without the runs of recipes whose version has changed since."""
        workspace = Workspace.open(self.folder)
        delete_outdated_runs(workspace)
        return workspace

    def measure(self, section: CommandSection | StudySection) -> str:
        """Return a section's block: its fingerprint, its method and its figures."""
        digests = fingerprint(section.uses)
        if isinstance(section, StudySection):
            command = f"meshwb study {section.path.relative_to(ROOT)}"
            command += " --quick" if self.quick else ""
            body = self._run_study(section, command)
        else:
            command = f"{section.command} {section.quick_flags if self.quick else ''}".strip()
            body = section.format_body(self._run(command))
        # An editable install's metadata keeps the version at which it was installed.
        project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
        hardware = f" on {describe_hardware()}" if section.uses_hardware else ""
        sample = "a tiny trial sample" if self.quick else section.sample
        method = f"meshwb {project['version']}{hardware}; {sample}; `{command}`."
        return f"{format_fingerprint(digests)}{method}\n\n{body}"

    def _run(self, command: str, statuses: tuple[int, ...] = (0,)) -> str:
        """Run a command with this Python's programs, and return its standard output."""
        program, *words = shlex.split(command)
        words = [word.replace("DATA", str(self.data)) for word in words]
        done = subprocess.run(
            [Path(sys.executable).with_name(program), *words],
            cwd=ROOT,
            env=os.environ | {"MESHWB_WORKSPACE": str(self.workspace.root)},
            stdout=subprocess.PIPE,
            text=True,
        )
        if done.returncode not in statuses:
            raise SectionError(f"`{command}` ended with status {done.returncode}")
        return done.stdout

    def _run_study(self, section: StudySection, command: str) -> str:
        """Run what the study lacks, and return its tables and the verdicts on its claims."""
        known = {source.name for source in list_sources(self.workspace)}
        for name in section.data_sets - known:
            self._run(f"meshwb data add DATA/{DATA_SETS[name]} --name {name}")
        self._run(command, statuses=(0, 1))  # A refused shape gives 1, and the table marks it.
        return describe_study(self.workspace, section, self.quick)


def describe_study(workspace: Workspace, section: StudySection, quick: bool) -> str:
    """Return the tables of a finished study, and the verdicts on its claims."""
    [study] = find_studies(str(section.path), quick)
    index = ResultIndex(workspace)
    series = [index.make_series(point) for point in expand_study(workspace, study)]
    identify_shapes([record for one in series for record in one.records])
    _check_complete(workspace, series)
    [report] = report_on_studies(workspace, [study])
    tables = [make_paper_table(table, intervals=True) for table in report.results]
    parts = [f"{each.caption}\n\n{table_text(each.table).strip()}" for each in tables]
    if section.claims:
        lines = "\n".join(describe_claim(claim, series) for claim in section.claims)
        parts.append(f"The paper's claims, with paired 95% intervals:\n\n{lines}")
    return "\n\n".join(parts)


def delete_outdated_runs(workspace: Workspace) -> None:
    """Delete the runs of recipes whose version has changed since the workspace was last used.

    A study notices other settings and weights by itself, but not a change to an attack's code.
    """
    file = workspace.root / "recipe_versions.json"
    today = read_versions()
    before = json.loads(file.read_text("utf-8")) if file.exists() else today
    runs = list_judged_runs(workspace)
    outdated = set()
    for run in runs:
        attack = load_series(workspace, [run])[0].attack
        name = name_recipe(attack.attack, attack.preset, attack.robust)
        if before.get(name) != today.get(name) or run.spec.referenced_run in outdated:
            outdated.add(run.id)
    for run_id in sorted(outdated, reverse=True):  # an evaluation before the run that it reads
        actions.delete(workspace, run_id)
    file.write_text(json.dumps(today), "utf-8")


def describe_hardware() -> str:
    """Return the CPU's model and the version of torch."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text("utf-8"))
    return f"{model[1] if model else platform.machine()}, torch {version('torch')}"


def _check_complete(workspace: Workspace, series: list[Series]) -> None:
    """Raise unless every shape has a result, or remeshing alone has exceeded its budget."""
    states = count_states(series)
    items = (item for one in series for run in one.runs for item in list_items(workspace, run.id))
    if all(REMESHING_OVER_BUDGET in (item.cause or "") for item in items if item.state == "failed"):
        del states["failed"]
    if missing := sum(states[state] for state in ("failed", "pending", "running", "not queued")):
        raise SectionError(f"{missing} results are missing; the same command tries them again")
