"""The stages that train a model, each from its last checkpoint if it has one."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from meshwb.core.config import Settings
from meshwb.core.errors import InputError
from meshwb.models.defenses.config import DefenseTrainSettings
from meshwb.models.defenses.training import train_defense
from meshwb.models.distill.config import ImitateSettings
from meshwb.models.distill.train import imitate
from meshwb.models.training.classifier import train as train_victim
from meshwb.models.training.config import TrainListener, TrainProgress, TrainSettings
from meshwb.models.training.mesh_task import Preparer
from meshwb.workbench.jobs.messages import ItemResult
from meshwb.workbench.jobs.model_files import CHECKPOINTS, read_model_card, trained_file
from meshwb.workbench.jobs.stages.context import StageContext
from meshwb.workbench.jobs.stages.progress import ProgressReporter
from meshwb.workbench.specs.harden import HardenSpec
from meshwb.workbench.specs.imitate import ImitateSpec
from meshwb.workbench.specs.settings import cast_settings
from meshwb.workbench.specs.train import TrainSpec
from meshwb.workbench.workspace.db.runs import Item
from meshwb.workbench.workspace.mesh_cache import prepare_file
from meshwb.workbench.workspace.models import victim_identity
from meshwb.workbench.workspace.results import CURVES_FILE, read_curves, write_curves
from meshwb.workbench.workspace.store import Workspace

Training = TrainSpec | ImitateSpec | HardenSpec
SettingsT = TypeVar("SettingsT", bound=Settings)


def train(context: StageContext[TrainSpec], item: Item) -> ItemResult:
    """Train a classifier or a defence's network."""
    if context.spec.for_defense:
        defense_settings = localise_settings(context, DefenseTrainSettings)
        return _fit(context, item, partial(train_defense, defense_settings))
    return _fit(context, item, partial(train_victim, localise_settings(context, TrainSettings)))


def distill(context: StageContext[ImitateSpec], item: Item) -> ItemResult:
    """Train a surrogate on the answers of the run's victim."""

    def fit(*arguments: Any) -> None:
        run = context.run
        assert run.victim_digest
        settings = localise_settings(context, ImitateSettings)
        victim = context.victim
        digest = victim_identity(context.victim_file, run.victim_digest)
        imitate(victim, settings, *arguments, name=run.victim, digest=digest)

    return _fit(context, item, fit)


def localise_settings(context: StageContext[Training], model: type[SettingsT]) -> SettingsT:
    """Return the run's settings, with the paths that its input files have on this machine."""
    settings = cast_settings(model, context.spec.settings)
    paths = {
        name: context.workspace.fetch(value) for name, value in settings if isinstance(value, Path)
    }
    return cast_settings(model, settings, **paths)


def _fit(context: StageContext[Training], item: Item, fit: Callable[..., object]) -> ItemResult:
    """Call `fit`, unless the model exists. The model and its curves stay in the run's folder."""
    workspace = context.workspace
    model = workspace.fetch(trained_file(workspace, context.run))
    if not model.exists():
        checkpoints = workspace.fetch(model.parent / CHECKPOINTS)
        command = context.spec.command()
        with record_progress(context, item, checkpoints) as listener:
            fit(model, checkpoints, context.device, listener, command, make_preparer(workspace))
        workspace.keep(model)
    return ItemResult("done", remarks=read_model_card(context.run, model).warnings)


def make_preparer(workspace: Workspace) -> Preparer:
    """Return a function that prepares a mesh through the workspace's cache."""
    return lambda path, settings: prepare_file(workspace, path, settings)[1].mesh


@contextmanager
def record_progress(
    context: StageContext[Training], item: Item, checkpoints: Path
) -> Iterator[TrainListener]:
    """Yield a listener that saves the curves and checkpoints, and stops training on SIGTERM."""
    workspace = context.workspace
    folder = checkpoints.parent
    reporter = ProgressReporter(workspace, item)
    curves_file = workspace.fetch(folder / CURVES_FILE)
    earlier_rows: list[dict[str, float]] = []
    with suppress(InputError):
        curves = read_curves(folder)
        earlier_rows = [
            dict(zip(curves, row, strict=True)) for row in zip(*curves.values(), strict=True)
        ]
    folder.mkdir(exist_ok=True)
    stopped = threading.Event()

    def listener(progress: TrainProgress) -> None:
        if stopped.is_set():
            sys.exit()  # the trainer saves a checkpoint as it exits
        if not progress.step:
            return
        for row in earlier_rows:
            if row["step"] < progress.step:
                reporter.record(int(row["step"]), int(row["round"]), row)
        earlier_rows.clear()
        reporter.record(progress.step, progress.epoch, progress.curves)
        shown = reporter.show(progress.step, progress.steps, progress.epoch, lambda: None)
        if shown or progress.step == progress.steps:
            write_curves(folder, reporter.curves()[0])
            workspace.keep(curves_file)
            workspace.keep(checkpoints)

    previous_handler = signal.signal(signal.SIGTERM, lambda *_: stopped.set())
    try:
        yield listener
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
        workspace.keep(checkpoints)
