"""What each kind of run needs, beyond its specification, before it can be queued.

Each `plan_` function finds a run's inputs and checks the places that it will write to. Its
`variant` names the run's values in a sweep, such as `seed=1_steps=5`, or is empty.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

from meshwb.core.datasets.folders import DatasetEntry
from meshwb.core.datasets.scans import find_scans, match_scans
from meshwb.core.errors import InputError
from meshwb.core.io.clouds.reading import is_cloud_file
from meshwb.core.io.user_files import escape_undecodable
from meshwb.core.names import find_class
from meshwb.workbench.planning.checker import Checker
from meshwb.workbench.planning.imitators import plan_imitator
from meshwb.workbench.planning.screening import check_is_cloud, check_is_mesh, screen_meshes
from meshwb.workbench.planning.values import absolute
from meshwb.workbench.specs.attack import AttackSpec
from meshwb.workbench.specs.audit import AuditSpec
from meshwb.workbench.specs.evaluate import EvaluateSpec
from meshwb.workbench.specs.harden import HardenSpec
from meshwb.workbench.specs.imitate import ImitateSpec
from meshwb.workbench.specs.runs import Planned
from meshwb.workbench.specs.train import TrainSpec
from meshwb.workbench.workspace.db.runs import Item, find_models_in_training, get_run, list_items
from meshwb.workbench.workspace.mesh_outputs import MeshFolder
from meshwb.workbench.workspace.models import new_model_path
from meshwb.workbench.workspace.store import Workspace

Attacking = TypeVar("Attacking", bound=AttackSpec)
Training = TypeVar("Training", TrainSpec, ImitateSpec, HardenSpec)


@dataclass
class Plan:
    """The runs that a command or a form would queue."""

    command: str
    errors: dict[str, str] = field(default_factory=dict)
    """What is wrong, by setting or under `meshes`. Only a plan with no errors can be queued."""
    warnings: list[str] = field(default_factory=list)
    """What was given but will not be used."""
    specs: list[Planned] = field(default_factory=list)
    first: list[ImitateSpec] = field(default_factory=list)
    """The trainings of missing surrogates, which are queued ahead of `specs`."""
    entries: list[DatasetEntry] = field(default_factory=list)
    """The meshes of each run."""
    seconds: float | None = None
    """An estimate of the total time, if there is anything to base one on."""
    run_name: str = ""
    """The name that the runs get, if any."""

    @property
    def meshes(self) -> int:
        """The number of meshes in each run."""
        return len(self.entries)

    @property
    def jobs(self) -> int:
        """The number of runs."""
        return len(self.specs)


def plan_attack(
    checker: Checker, workspace: Workspace, plan: Plan, spec: AttackSpec, variant: str
) -> AttackSpec:
    """Check the attack's inputs and output, and plan the training of a surrogate that it lacks."""
    spec = _plan_output(checker, plan, spec, variant)
    attack = checker.catalog.find_attack(spec.attack)
    if component := _find_need_for_meshes(checker, spec):
        _screen(checker, plan, partial(check_is_mesh, component=component))
    if not attack.presets[spec.preset].takes_meshes:
        _screen(checker, plan, partial(check_is_cloud, attack=spec.attack))
    lacks_imitator = attack.uses_imitator and not spec.surrogate_files
    if lacks_imitator and all(first.victim != spec.victim for first in plan.first):
        with checker.blame("imitator"):
            victim = checker.catalog.find_victim(spec.victim)
            plan.first.append(plan_imitator(workspace, victim, spec.device))
    return spec


def plan_audit(
    checker: Checker, workspace: Workspace, plan: Plan, spec: AuditSpec, variant: str
) -> AuditSpec:
    """Check the audit's inputs and output."""
    victim = checker.catalog.find_victim(spec.victim).card
    if not victim.capabilities.accepts_clouds:
        _screen(checker, plan, partial(check_is_mesh, component=f"the victim {victim.name}"))
    if not spec.budget.limits_movement:
        _screen(checker, plan, _check_is_cloud)
    return _plan_output(checker, plan, spec, variant)


def _check_is_cloud(path: Path) -> None:
    if not is_cloud_file(path):
        raise InputError(path, "is a mesh, and a budget of drop or add alone needs a point cloud")


def _plan_output(checker: Checker, plan: Plan, spec: Attacking, variant: str) -> Attacking:
    """Check the `--out` folder, in which each run of a sweep has a folder of its own."""
    if spec.out:
        with checker.blame("out"):
            folder = Path(absolute(spec.out), variant)
            MeshFolder(folder, spec.overwrite).check(plan.entries)
            spec = spec.revise(out=str(folder))
    return spec


def _screen(checker: Checker, plan: Plan, check: Callable[[Path], None]) -> None:
    """Warn of the inputs that fail `check`, or record an error if all do."""
    with checker.blame("meshes"):
        warnings = screen_meshes(plan.entries, check)
        plan.warnings += [warning for warning in warnings if warning not in plan.warnings]


def _find_need_for_meshes(checker: Checker, spec: AttackSpec) -> str | None:
    """Return the part of a run that cannot take point clouds, if there is one."""
    card = checker.catalog.find_victim(spec.victim).card
    if not card.capabilities.accepts_clouds:
        return card.name
    if spec.scan:
        return "--scan"
    return checker.catalog.find_attack(spec.attack).presets[spec.preset].mesh_only


def plan_evaluation(
    checker: Checker, workspace: Workspace, plan: Plan, spec: EvaluateSpec, variant: str
) -> EvaluateSpec:
    """List the meshes to judge. With real scans, these are only the meshes that have one."""
    with checker.blame("run"):
        plan.entries = plan.entries or _list_results(workspace, spec.run)
    if spec.real_scan and plan.entries:
        with checker.blame("real_scan"):
            spec = spec.revise(scan_files=_assign_scans(plan, Path(spec.real_scan), spec.run))
    return spec


def _list_results(workspace: Workspace, run_id: int) -> list[DatasetEntry]:
    """List the results that a run has and, if it is in progress, those that it will have."""
    run = get_run(workspace, run_id)

    def is_coming(item: Item) -> bool:
        skipped = item.label and item.target and find_class(item.label, [item.target]) is not None
        return run.active and item.state in ("pending", "running") and not skipped

    names = [item.name for item in list_items(workspace, run.id) if item.folder or is_coming(item)]
    if not names:
        raise InputError(f"run {run.id}", "has no attacked shapes to judge")
    return [DatasetEntry(workspace.result_folder(run.id, name), name) for name in names]


def _assign_scans(plan: Plan, place: Path, run_id: int) -> dict[str, str]:
    """Return the scan file of each mesh by its name, and drop the other meshes from `plan`."""
    scans = match_scans(place, [entry.name for entry in plan.entries])
    plan.warnings = [
        f"{file}: is named after no attacked mesh of run {run_id}, and is left out"
        for file in sorted(set(find_scans(place)) - set(scans.values()))
    ]
    plan.entries = [entry for entry in plan.entries if entry.name in scans]
    return {name: escape_undecodable(str(file)) for name, file in scans.items()}


def plan_training(
    checker: Checker, workspace: Workspace, plan: Plan, spec: Training, variant: str
) -> Training:
    """Give the new model its name, which no other model may have."""
    name = f"{spec.name}_{variant}" if variant else spec.name
    with checker.blame("name"):
        new_model_path(workspace, name)
        if run := find_models_in_training(workspace).get(name):
            raise InputError(name, f"run {run.id} is training a model of this name")
    return spec.revise(name=name)
