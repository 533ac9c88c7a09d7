"""Model cards: the metadata in a model file's header. Importing this does not import torch."""

import json
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, NonNegativeInt, ValidationError
from safetensors import SafetensorError, safe_open

from meshwb.core.errors import InputError
from meshwb.core.io.user_files import existing_file, refuse_lfs_pointer
from meshwb.core.mesh.axes import Axes
from meshwb.core.mesh.mesh import Mesh
from meshwb.core.names import suggest_name
from meshwb.core.repair.config import MAX_REMESH_FACES, MIN_REMESH_FACES, UpAxis, from_z_up
from meshwb.core.victims.config import Capabilities, Feedback, InputType
from meshwb.models.comparison import Comparison
from meshwb.models.key_maps import reads_normals, recognise
from meshwb.models.registry import ARCHITECTURES, Architecture, ArchitectureName, find_architecture

FORMAT = 1
SUFFIX = ".safetensors"
SHIPPED = Path(__file__).parent / "weights"
MAX_POINTS = 16_384

Size = Literal["compact", "published"]
Conventions = Literal["authors", "meshwb-0.3"]

_IMPORT_HINT = "import it with `meshwb models add`"


def _check_class_names(classes: tuple[str, ...]) -> tuple[str, ...]:
    for name, count in Counter(classes).items():
        if count > 1:
            raise ValueError(f"{name!r} is named twice")
        if not name or any(unicodedata.category(character) == "Cc" for character in name):
            raise ValueError(f"{name!r} is empty or holds a control character")
    return classes


def _check_axes(axes: Axes) -> Axes:
    if sorted(map(abs, axes)) != [1, 2, 3]:
        raise ValueError("must hold each of 1, 2 and 3 once, with either sign")
    return axes


class ImitatorInfo(BaseModel):
    """The victim that an imitator was distilled from, and how well the two agree."""

    model_config = ConfigDict(frozen=True)

    name: str
    digest: str
    """The `weights_digest` of the victim."""
    confidence: float = Field(default=6.0, ge=0, allow_inf_nan=False)
    """The imitator's margin, in logits, at which attacks nearly always transferred to the victim.
    """
    queries: NonNegativeInt = 0
    agreed: NonNegativeInt = 0
    asked: NonNegativeInt = 0
    """The number of held-out meshes, on `agreed` of which it gave the victim's top class."""


class ModuleOrigin(BaseModel):
    """Where the code of a hardened module is. The model's file has only its weights."""

    model_config = ConfigDict(frozen=True)

    victim: str
    """The name of a plug-in's victim."""
    scores: tuple[float, ...]
    """The hardened module's scores on fixed inputs, which show if that code has changed."""


class HardeningInfo(BaseModel):
    """The model that adversarial training began from, and what it trained against."""

    model_config = ConfigDict(frozen=True)

    start: str
    """The name of the model that was fine-tuned."""
    start_digest: str
    threat_model: str
    limits: str
    """What the model was not trained to withstand."""
    module: ModuleOrigin | None = None
    comparison: Comparison | None = None
    """The accuracies before and after, once both models have been audited."""


class Card(BaseModel):
    """A model's input format, classes, architecture options, provenance and measured accuracy."""

    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    name: str
    architecture: ArchitectureName | Literal["module", "black box", "black box (labels)"]
    """The last two are a user's own code, with and without a gradient."""
    classes: Annotated[tuple[str, ...], Field(min_length=2), AfterValidator(_check_class_names)]
    points: int = Field(default=1024, ge=1, le=MAX_POINTS)
    axes: Annotated[Axes, AfterValidator(_check_axes)] = (1, 2, 3)
    """The axis of a z-up mesh that feeds each input: 1, 2, 3 for x, y, z, negative if reversed."""
    normalisation: Literal["ball", "cube"] = "ball"
    normals: bool = False
    """Whether it reads a unit normal after each point."""
    neighbours: int = Field(default=20, ge=1, le=256)
    """DGCNN's k, which cannot be inferred from its weights."""
    size: Size = "published"
    differences: str = ""
    """How it differs from the published network."""
    conventions: Conventions = "meshwb-0.3"
    """Whose arithmetic the weights are used with. Every new model states `authors`.

    MeshCNN, PD-MeshNet and MeshNet differed from their authors' code in meshwb 0.3. Its cards
    lack this field, and its models keep their answers through the default.
    """
    faces: int | None = Field(default=None, ge=4, le=MAX_REMESH_FACES)
    """The face count of a typical training mesh. Only mesh networks have it."""
    radius: float = Field(default=1, gt=0, allow_inf_nan=False)
    """The radius to which MeshCNN, whose features depend on scale, scales every mesh."""
    options: dict[str, int | float | str] = {}
    """Further options of the architecture that cannot be inferred from its weights."""
    imitates: ImitatorInfo | None = None
    hardening: HardeningInfo | None = None
    fine_tuned_from: str | None = None
    """The name of the model whose weights its training started from."""
    data: str = ""
    """What it was trained on or imported from, with the credit for that."""
    trained_on: str = Field(default="", exclude=True, repr=False)
    """The fingerprints of its training shapes, if known. Only the model's file stores them."""
    command: str = ""
    tested_on: str = ""
    per_class: dict[str, tuple[NonNegativeInt, NonNegativeInt]] = {}
    """For each class, the number of test shapes classified correctly, and the total."""
    warnings: tuple[str, ...] = ()
    """For a user's own module, the first says what is wrong with its gradient, if anything is."""
    gradient_works: bool = False
    """Whether a module's gradient was found useful, so that no warning is about it."""

    @property
    def is_black_box(self) -> bool:
        """Whether it is a user's code that gives scores or labels, and no gradient at all."""
        return self.architecture in ("black box", "black box (labels)")

    @property
    def capabilities(self) -> Capabilities:
        """What the model takes and offers. A module with a useless gradient offers only scores."""
        architecture = ARCHITECTURES.get(self.architecture)
        takes_meshes = architecture.takes_meshes if architecture else bool(self.faces)
        takes: InputType = "meshes" if takes_meshes else "normals" if self.normals else "points"
        if self.is_black_box:
            answers: Feedback = "scores" if self.architecture == "black box" else "labels"
            return Capabilities(takes, answers, accepts_clouds=not takes_meshes)
        is_suspect = self.architecture == "module" and not self.gradient_works
        fault = self.warnings[0] if is_suspect and self.warnings else None
        offers: Feedback = "scores" if fault else "gradients"
        return Capabilities(takes, offers, accepts_clouds=not takes_meshes, gradient_fault=fault)

    @property
    def takes(self) -> str:
        """Its input, such as `1,024 points` or `500 faces`."""
        if self.capabilities.takes_meshes:
            return f"{self.faces:,} faces"
        return f"{self.points:,} points" + (" with normals" if self.normals else "")

    @property
    def preparation(self) -> dict[str, str]:
        """The `PrepareSettings` whose defaults this model overrides, as text."""
        architecture = ARCHITECTURES.get(self.architecture)
        if architecture and architecture.fixed_topology:  # It cannot read a remeshed pose.
            return {"remesh": "never"}
        return {"faces": str(max(self.faces, MIN_REMESH_FACES))} if self.faces else {}

    @property
    def up(self) -> str:
        """The network's own axis that points up, such as `y` or `-z`."""
        if 3 in self.axes:
            return "xyz"[self.axes.index(3)]
        return "-" + "xyz"[self.axes.index(-3)]

    @property
    def correct(self) -> int:
        """The number of test shapes that were classified correctly."""
        return sum(right for right, _ in self.per_class.values())

    @property
    def total(self) -> int:
        """The number of test shapes."""
        return sum(count for _, count in self.per_class.values())

    @property
    def accuracy(self) -> float | None:
        """The test accuracy from 0 to 1, or None if it was never measured."""
        return self.correct / self.total if self.total else None

    @property
    def comparison(self) -> Comparison | None:
        """The accuracies before and after hardening, if the model was hardened and audited."""
        return self.hardening.comparison if self.hardening else None

    @property
    def all_warnings(self) -> tuple[str, ...]:
        """Its warnings, followed by those of the audits before and after hardening."""
        return self.warnings + (self.comparison.warnings if self.comparison else ())

    def metadata(self) -> dict[str, str]:
        """Return the card as a file's header stores it. The file's name supplies the model's."""
        fields = self.model_dump(mode="json", exclude={"name"}) | {"trained_on": self.trained_on}
        return {"meshwb": json.dumps(fields)}


def make_card(source: Path | str, /, **fields: Any) -> Card:
    """Validate a card's fields, and raise an `InputError` that names `source` if one is wrong."""
    try:
        return Card(**fields)
    except ValidationError as error:
        first = error.errors()[0]
        cause = first["msg"].removeprefix("Value error, ")
        raise InputError(source, f"bad {first['loc'][0]}: {cause}") from None


def axes_for(up: UpAxis, takes: InputType = "points") -> Axes:
    """Return the `axes` that `up` stands for, in a network that `takes` this type of input.

    ModelNet40's point files are y up because y and z were swapped, which mirrors a shape. A mesh
    cannot be mirrored without turning it inside out, so it is rotated.
    """
    if up == "y" and takes != "meshes":
        return 1, 3, 2
    x, y, z = from_z_up(Mesh(np.array([[1.0, 2, 3]]), np.empty((0, 3), np.int64)), up).vertices[0]
    return int(x), int(y), int(z)


def _read_axes(text: str) -> tuple[int, ...]:
    """Parse axes such as `x,z,-y` to (1, 3, -2)."""
    numbers = {"x": 1, "y": 2, "z": 3, "-x": -1, "-y": -2, "-z": -3}
    return tuple(numbers[name] for name in text.replace(",", " ").split())


STATED_SETTINGS: dict[str, tuple[str, Callable[[Any], object], str]] = {
    "up": ("axes", axes_for, "x, y or z, with or without a minus"),
    "axes": ("axes", _read_axes, "three axes, such as x,z,-y"),
    "normalisation": ("normalisation", lambda text: text.removeprefix("unit-"), "ball or cube"),
    "points": ("points", int, "a whole number"),
    "neighbours": ("neighbours", int, "a whole number"),
    "faces": ("faces", int, "a whole number"),
    "radius": ("radius", float, "a number"),
}
"""The settings that may be given as text, each with its card field, parser and expected form."""
IMPORT_SETTINGS = (*STATED_SETTINGS, "statistics")
"""The settings of `meshwb models add`. `statistics` names a file that is added to the weights."""


def stated_fields(source: Path | str, texts: Mapping[str, str], takes: InputType) -> dict[str, Any]:
    """Parse the `STATED_SETTINGS` in `texts` as card fields, for a network with this input."""
    fields = {}
    for key, (field, read, form) in STATED_SETTINGS.items():
        if key in texts:
            if key == "up":
                read = partial(axes_for, takes=takes)
            try:
                fields[field] = read(texts[key].strip().lower())
            except (KeyError, ValueError):
                raise InputError(source, f"bad {key}: {texts[key]!r} is not {form}") from None
    return fields


def read_header(path: Path) -> tuple[dict[str, Any], dict[str, tuple[int, ...]]]:
    """Return the card fields that a safetensors file states, and the shapes of its tensors."""
    refuse_lfs_pointer(path)
    try:
        with safe_open(path, "np") as file:
            names = file.keys()
            metadata = file.metadata() or {}
            shapes = {name: tuple(file.get_slice(name).get_shape()) for name in names}
    except (SafetensorError, OSError) as error:
        raise InputError(path, f"is not a whole safetensors file ({error})") from None
    takes_meshes = "up" in metadata and recognise(path, shapes)[0].takes_meshes
    fields = stated_fields(path, metadata, "meshes" if takes_meshes else "points")
    if "meshwb" not in metadata:
        fields["conventions"] = "authors"
    try:
        if "classes" in metadata:
            fields["classes"] = json.loads(metadata["classes"])
        fields.update(json.loads(metadata.get("meshwb", "{}")))
    except (ValueError, TypeError) as error:
        raise InputError(path, f"has classes or a card that are not valid JSON ({error})") from None
    if fields.get("format", FORMAT) != FORMAT:
        raise InputError(path, f"has format {fields['format']!r}, which needs a newer meshwb")
    return fields, shapes


def identify_architecture(
    source: Path, stated: Mapping[str, Any], shapes: Mapping[str, tuple[int, ...]]
) -> Architecture:
    """Return the architecture that a file's card states, or else the one that its keys show."""
    if "architecture" not in stated:
        return recognise(source, shapes)[0]
    try:
        return find_architecture(str(stated["architecture"]))
    except InputError as error:
        cause = f"its architecture {stated['architecture']!r} {error.cause}"
        raise InputError(source, cause) from None


def read_card(path: Path) -> Card:
    """Read the card of a model, or of a safetensors checkpoint that states enough to make one."""
    if path.suffix.lower() != SUFFIX:
        refuse_lfs_pointer(path)
        raise InputError(path, f"is not a {SUFFIX} model; if it is a checkpoint, {_IMPORT_HINT}")
    stated, shapes = read_header(path)
    if stated.get("architecture") == "module" and stated.get("hardening"):
        return make_card(path, **{**stated, "name": path.stem})
    architecture = identify_architecture(path, stated, shapes)
    needed = {"classes": "classes", "axes": "up axis", "normalisation": "normalisation"}
    if architecture.takes_meshes:
        needed = {"classes": "classes", "axes": "up axis", "faces": "face count"}
    if missing := [description for field, description in needed.items() if field not in stated]:
        raise InputError(path, f"does not state its {' or '.join(missing)}; {_IMPORT_HINT}")
    stated.setdefault("normals", reads_normals(shapes))
    return make_card(path, **{**stated, "name": path.stem, "architecture": architecture.name})


def shipped_cards() -> list[Card]:
    """Return the cards of the classifiers and imitators that ship with meshwb."""
    return [read_card(path) for path in sorted(SHIPPED.glob(f"*{SUFFIX}"))]


def find_model(
    name_or_path: str, folders: Iterable[Path] = (), others: Iterable[Path] = ()
) -> Path:
    """Find a model by name among the shipped ones, `folders` and `others`, or else by its path.

    A user's model keeps its name when a later release ships one of the same.
    """
    own = (file for folder in folders for file in folder.glob(f"*{SUFFIX}"))
    known = {file.stem: file for file in (*SHIPPED.glob(f"*{SUFFIX}"), *others, *own)}
    matches = [file for name, file in known.items() if name.casefold() == name_or_path.casefold()]
    if name_or_path in known or len(matches) == 1:
        return known.get(name_or_path) or matches[0]
    if path := existing_file(name_or_path):
        return path
    hint = suggest_name(name_or_path, sorted(known, key=len))
    raise InputError(name_or_path, f"is neither a file nor one of the models; {hint}")
