"""Training a model, from its last checkpoint if it has one."""

import shutil
import signal
import sys
import threading
from contextlib import suppress

from meshwb.core.data.atomic import atomic_write
from meshwb.core.errors import InputError
from meshwb.models.cards import SUFFIX, read_card
from meshwb.models.recipes import TrainProgress, TrainSettings
from meshwb.models.training import train as train_network
from meshwb.workbench.jobs.forms import command_of
from meshwb.workbench.jobs.messages import Ending
from meshwb.workbench.jobs.queue import Item
from meshwb.workbench.jobs.spec import TrainSpec
from meshwb.workbench.jobs.stages.context import Context
from meshwb.workbench.jobs.stages.reporting import Reporter
from meshwb.workbench.workspace.results import read_curves, write_curves
from meshwb.workbench.workspace.victims import file_digest, new_model_path


def train(context: Context, item: Item) -> Ending:
    """The model and its curves stay in the run's folder, and a copy joins the user's models."""
    spec = context.run.spec
    assert isinstance(spec, TrainSpec)
    workspace = context.workspace
    folder = workspace.run_folder(item.run)
    model = folder / f"{spec.name}{SUFFIX}"
    if not model.exists():
        _fit(context, item, spec)
    published = workspace.models / model.name
    if not (published.exists() and file_digest(published) == file_digest(model)):
        with atomic_write(new_model_path(workspace, spec.name)) as copy:
            copy.write(model.read_bytes())
    shutil.rmtree(folder / "checkpoints", ignore_errors=True)
    return Ending("done", remarks=read_card(model).warnings)


def _fit(context: Context, item: Item, spec: TrainSpec) -> None:
    folder = context.workspace.run_folder(item.run)
    reporter = Reporter(context.workspace, item)
    earlier: list[dict[str, float]] = []
    with suppress(InputError):
        curves = read_curves(folder)
        earlier = [
            dict(zip(curves, row, strict=True)) for row in zip(*curves.values(), strict=True)
        ]

    stopped = threading.Event()

    def listener(progress: TrainProgress) -> None:
        if stopped.is_set():
            sys.exit()  # from here, training saves the steps so far
        if not progress.step:
            return
        for row in earlier:
            if row["step"] < progress.step:
                reporter.record(int(row["step"]), int(row["round"]), row)
        earlier.clear()
        values = {"loss": progress.loss, "accuracy": progress.accuracy}
        reporter.record(progress.step, progress.epoch, values)
        shown = reporter.show(progress.step, progress.steps, progress.epoch, lambda: None)
        if shown or progress.step == progress.steps:
            write_curves(folder, reporter.curves()[0])

    usual = signal.signal(signal.SIGTERM, lambda *_: stopped.set())
    try:
        train_network(
            TrainSettings.model_validate(spec.settings),
            folder / f"{spec.name}{SUFFIX}",
            folder / "checkpoints",
            context.device,
            listener,
            command=command_of(spec),
        )
    finally:
        signal.signal(signal.SIGTERM, usual)
