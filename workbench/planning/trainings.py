"""Resolving a request to train a model: a victim, a defence's network or a surrogate."""

from collections.abc import Iterator
from pathlib import Path

from meshwb.core.errors import InputError
from meshwb.core.names import suggest_name
from meshwb.core.victims.config import NEEDS_SCORES, check_requirements
from meshwb.models.distill.config import ImitateSettings
from meshwb.models.registry import ARCHITECTURES
from meshwb.workbench.planning.catalog import Catalog
from meshwb.workbench.planning.checker import Checker
from meshwb.workbench.planning.imitators import choose_model_name, find_training_data
from meshwb.workbench.planning.screening import check_is_mesh, check_mesh_argument
from meshwb.workbench.planning.values import Values, absolute, exists, is_on, list_choices
from meshwb.workbench.specs.fields import Fields
from meshwb.workbench.specs.imitate import ImitateSpec
from meshwb.workbench.specs.train import TrainSpec, settings_class
from meshwb.workbench.workspace.library import list_sources

_ARCHITECTURE = TrainSpec.common_fields()["architecture"]


def training_fields(catalog: Catalog, values: Values) -> Iterator[Fields]:
    """Yield the settings of each chosen architecture."""
    size = str(values.get("size", "")).lower()
    for architecture in list_choices(values, "architecture", _ARCHITECTURE.default):
        yield TrainSpec.fields_for(architecture, size)


def resolve_training(checker: Checker, values: Values) -> TrainSpec | None:
    """Return the specification of one training of a victim or of a defence's network."""
    architecture = str(values.get("architecture", _ARCHITECTURE.default))
    if architecture not in _ARCHITECTURE.choices:
        hint = suggest_name(architecture, _ARCHITECTURE.choices)
        checker.errors["architecture"] = f"no network {architecture}; {hint}"
    record = ARCHITECTURES.get(architecture)
    takes_points = record is not None and not record.takes_meshes
    located = locate_data(checker, TrainSpec.common_fields(), values, takes_points)
    if is_on(values.get("start")):
        with checker.blame("start"):
            start = checker.catalog.find_victim(str(values["start"]))
            if start.card.imitates:
                raise InputError(start.reference, "is an imitator, and no victim to train on from")
            located["start"] = start.path
    spec = checker.validate(TrainSpec, located)
    settings = checker.validate_settings(settings_class(architecture), located)
    return spec.revise(settings=settings) if spec and settings else None


def imitation_fields(catalog: Catalog, values: Values) -> Iterator[Fields]:
    """Yield the settings of a surrogate's training, which are always the same."""
    yield ImitateSpec.common_fields()


def imitation_defaults(catalog: Catalog, values: Values) -> Iterator[Values]:
    """Yield the workspace's data that is most like the victim's own, unless data is given."""
    if catalog.workspace and "victim" in values and "data" not in values:
        yield find_training_data(catalog.workspace, catalog.find_victim(str(values["victim"])))


def resolve_imitation(checker: Checker, values: Values) -> ImitateSpec | None:
    """Return the specification of one training of a surrogate."""
    located = locate_data(checker, ImitateSpec.common_fields(), values, takes_points=False)
    spec = checker.validate(ImitateSpec, located)
    victim = None
    if spec:
        with checker.blame("victim"):
            victim = checker.catalog.find_victim(spec.victim)
            check_requirements(spec.victim, victim.card.capabilities, "an imitator", NEEDS_SCORES)
    settings = checker.validate_settings(ImitateSettings, located)
    if not (spec and victim and settings):
        return None
    name = spec.name
    if not name and checker.catalog.workspace:
        name = choose_model_name(checker.catalog.workspace, victim, "imitator")
    return spec.revise(victim=victim.reference, name=name, settings=settings)


def locate_data(
    checker: Checker, fields: Fields, values: Values, takes_points: bool
) -> dict[str, object]:
    """Return the values with an absolute path for each file, folder or data set that they name."""
    workspace = checker.catalog.workspace
    data_sets = {each.name: each.path for each in list_sources(workspace)} if workspace else {}
    located = dict(values)
    for name, field in fields.items():
        if field.usage.refers_to != "data" or values.get(name) is None:
            continue
        text = str(values[name])
        if exists(text):
            located[name] = path = Path(absolute(text))
            with checker.blame(name):
                if path.is_file():
                    check_mesh_argument(path)
                    if not takes_points:
                        check_is_mesh(path, "this training")
        elif text in data_sets:
            located[name] = data_sets[text]
        else:
            checker.errors[name] = f"{text}: no such file, folder or data set"
    return located
