"""`meshwb.harden`: adversarial training, with audits before and after, and with no workspace."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch
from numpy.typing import ArrayLike

from meshwb.core.devices import run_with_fallback
from meshwb.core.errors import InputError
from meshwb.core.io.output_files import folder_problem
from meshwb.core.io.user_files import expand_home
from meshwb.models.cards import SUFFIX, Card
from meshwb.models.custom import OwnVictim
from meshwb.models.hardening import harden as training
from meshwb.models.hardening.config import HardenSettings
from meshwb.models.hardening.model_file import copy_with_hardening
from meshwb.workbench.api.audit import Audit, audit
from meshwb.workbench.api.requests import ModelName, VictimLike, name_objects, resolve_call
from meshwb.workbench.api.victims import VictimLoader, gradient_settings
from meshwb.workbench.jobs.stages.context import load_pinned_module
from meshwb.workbench.plugins.loading import record_origin
from meshwb.workbench.reports.audit.comparison import compare_audits
from meshwb.workbench.specs.audit import AuditSpec
from meshwb.workbench.specs.harden import HardenSpec
from meshwb.workbench.specs.settings import cast_settings
from meshwb.workbench.workspace.models import have_same_weights

PathLike = str | os.PathLike[str]
Data = PathLike | tuple[ArrayLike, ArrayLike]
"""A file or folder, or clouds (n, N, 3 or 6) with their n class names or indices."""


@dataclass(frozen=True)
class HardenedFile(os.PathLike[str]):
    """The file of a hardened model, with its card. Every call takes it as a victim."""

    path: Path
    card: Card

    def __fspath__(self) -> str:
        return str(self.path)


@overload
def harden(victim: OwnVictim, data: Data, **options: Any) -> OwnVictim: ...
@overload
def harden(victim: ModelName, data: Data, **options: Any) -> HardenedFile: ...
def harden(
    victim: VictimLike,
    data: Data,
    *,
    test_data: Data | None = None,
    path: PathLike | None = None,
    device: str = "auto",
    **settings: Any,
) -> OwnVictim | HardenedFile:
    """Fine-tune a copy of a victim by adversarial training, and audit both on held-out shapes.

    Args:
        victim: A model's name or path, or what `module_victim` or `mesh_victim` returns. It is
            not changed.
        data: The labelled shapes to train on: a folder, a file of clouds, or (clouds, labels).
        test_data: The shapes to test on. By default the test split, or else a tenth of `data`.
        path: A new `.safetensors` file for the model. It is optional for your own module.
        settings: Those of `meshwb harden --set`, such as `epochs=5` or `linf=0.05`.

    Returns:
        The hardened victim. Its `card.comparison` has the accuracies before and after.
        For your own module, its `module` is the fine-tuned copy.
    """
    with gradient_settings(), tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        catalog, names = name_objects(victim)
        arguments = {
            "victim": names["victim"],
            "data": _as_file(data, folder / "data.npz"),
            "test_data": None
            if test_data is None
            else _as_file(test_data, folder / "test_data.npz"),
            "device": str(device),
        }
        spec: HardenSpec = resolve_call(
            "harden", catalog, arguments, settings, other_names=["path"]
        )
        loader = VictimLoader.from_call(catalog, spec.victim, victim)
        record = loader.record
        own = victim if isinstance(victim, OwnVictim) else None
        file = _check_destination(path, own, folder)
        module = own or load_pinned_module(record.path, record.digest)
        unaudited = folder / "unaudited" / file.name
        outcomes = []

        def train_on(device: str) -> None:
            outcomes.append(
                training.harden(
                    module or record.path,
                    cast_settings(HardenSettings, spec.settings),
                    unaudited,
                    folder / "checkpoints",
                    device,
                    start_name=record.card.name,
                )
            )

        run_with_fallback(train_on, loader.list_devices(spec.device))
        [outcome] = outcomes
        if module and not own:
            record_origin(unaudited, module, record.card.name)
        # The weights are saved first, so that an interrupted audit does not lose them.
        copy_with_hardening(unaudited, file)
        hardened = own.with_weights(file) if own else file
        shapes = outcome.held_out[: spec.audit_shapes]
        new_catalog, new_names = name_objects(hardened)
        is_unchanged = have_same_weights(record, new_catalog.find_victim(str(new_names["victim"])))
        starts = [] if is_unchanged else [victim]
        pairs = [
            (_run_audit(each, shapes, victim), _run_audit(each, shapes, hardened, starts))
            for each in spec.audits
        ]
        comparison = compare_audits(outcome.card, outcome.accuracy_before, pairs)
        card = copy_with_hardening(file, file, comparison=comparison)
        return own.with_weights(file) if own else HardenedFile(file, card)


def _as_file(data: Data, file: Path) -> PathLike:
    """Return a path as it is, and write clouds with their labels to `file`."""
    if isinstance(data, str | os.PathLike):
        return data
    if not (isinstance(data, tuple | list) and len(data) == 2):
        raise InputError(file.stem, "must be a file, a folder, or a pair (clouds, labels)")
    try:
        points, labels = (
            np.asarray(each.detach().cpu() if isinstance(each, torch.Tensor) else each)
            for each in data
        )
        np.savez(file, allow_pickle=False, points=points, labels=labels)
    except ValueError as error:
        raise InputError(file.stem, "must hold clouds of one size, and their labels") from error
    return file


def _check_destination(path: PathLike | None, own: OwnVictim | None, temporary: Path) -> Path:
    """Return the file for the new model, and refuse one that exists or cannot be written."""
    if path is None:
        if not own:
            raise InputError("path", f"is needed: give a new {SUFFIX} file for the hardened model")
        return temporary / f"{own.card.name}-hardened{SUFFIX}"
    file = expand_home(path).absolute()
    if file.suffix != SUFFIX or file.exists():
        raise InputError(file, f"must be a new file that ends in {SUFFIX}")
    if problem := folder_problem(file.parent):
        raise problem
    return file


def _run_audit(
    spec: AuditSpec,
    shapes: tuple[training.HeldOutShape, ...],
    victim: VictimLike,
    more_surrogates: Sequence[VictimLike] = (),
) -> Audit:
    """Audit one of the two models. The old one serves as a surrogate of the new one."""
    surrogates = [*more_surrogates, *(file.path for file in spec.surrogate_files)]
    settings: dict[str, Any] = {
        **spec.changed_settings(),
        "victim": victim,
        "surrogate": surrogates,
    }
    labels = [shape.label for shape in shapes]
    return audit([shape.path for shape in shapes], label=labels, **settings)
