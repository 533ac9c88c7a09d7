"""The schema of `bundle.json`, which lists a bundle's runs and their meshes."""

import re
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from meshwb.core.datasets.folders import fold_name
from meshwb.workbench.specs.attack import AttackSpec
from meshwb.workbench.specs.audit import AuditSpec
from meshwb.workbench.specs.evaluate import EvaluateSpec
from meshwb.workbench.workspace.db.runs import ItemState

FORMAT = 1
MANIFEST = "bundle.json"

BundledSpec = AttackSpec | AuditSpec | EvaluateSpec
"""The specifications of the runs that have results, and so can be bundled."""


class BundledItem(BaseModel):
    """One mesh of a bundled run. The fields are those of the database's `Item`."""

    model_config = ConfigDict(frozen=True, from_attributes=True)

    name: str = Field(pattern=r"^[^./\\\x00-\x1f][^/\\\x00-\x1f]*$")
    """Also the name of the result's folder, so it cannot hold a path separator."""
    path: str = Field(pattern=r"^[^\x00]*$")
    labelled: bool
    label: str | None
    target: str | None
    state: ItemState
    cause: str | None


class BundledRun(BaseModel):
    """A run in a bundle. Meshes without a result are listed too, so that rates stay the same."""

    model_config = ConfigDict(frozen=True)

    id: int = Field(gt=0, lt=2**63)
    spec: Annotated[BundledSpec, Field(discriminator="kind")]
    victim_path: str
    victim_digest: str
    created: float = Field(ge=0, lt=2**35)
    device: str | None
    name: str = ""
    items: list[BundledItem] = Field(min_length=1)

    @model_validator(mode="after")
    def _check_unique_names(self) -> Self:
        if len({fold_name(item.name) for item in self.items}) < len(self.items):
            raise ValueError("two shapes have one name")
        return self

    def folder_of(self, item: BundledItem) -> PurePosixPath:
        """Return the path of an item's result folder within the bundle."""
        return PurePosixPath("runs", str(self.id), item.name)


class Manifest(BaseModel):
    """The content of `bundle.json`."""

    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    content: Literal["meshwb runs"] = "meshwb runs"
    runs: list[BundledRun] = Field(min_length=1)
    """The exported run comes last, after the runs that it depends on."""


def is_plain_data(name: str) -> bool:
    """Return whether a bundle may hold a file of this name. No other is packed or unpacked."""
    return bool(re.search(r"\.(json|obj|csv|npz)$", name))


def make_portable(spec: BundledSpec, renumber: Callable[[int], int]) -> BundledSpec:
    """Return a specification for another workspace, with no dependency and no `--out` folder.

    `renumber` maps the id of the source run to its id in that workspace.
    """
    if spec.referenced_run is not None:
        spec = spec.with_referenced_run(renumber(spec.referenced_run))
    return spec.make_standalone()
