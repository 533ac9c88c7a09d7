"""All that the interface remembers between visits."""

from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from meshwb.workbench.jobs.fields import Kind
from meshwb.workbench.jobs.forms import Draft
from meshwb.workbench.viewer.raster import Camera
from meshwb.workbench.workspace.victims import DEFAULT_VICTIM

Tab = Literal["library", "queue", "results", "models"]
PageName = Tab | Literal["attack", "train", "result", "compare"]


class TableState(BaseModel):
    filter: str = ""
    sort: str | None = None
    descending: bool = False
    cursor: str | None = None
    wanted: str | None = None
    """A row to put the cursor on as soon as it is listed."""
    marks: frozenset[str] = frozenset()


class Session(BaseModel):
    """Screens change this in place, and the application saves it whenever it differs."""

    page: PageName = "library"
    tab: Tab = "library"
    """Where `esc` leads from a page that is not itself a tab."""
    theme: Literal["dark", "light"] = "dark"
    tables: dict[str, TableState] = {}
    enlarged: dict[str, str | None] = {}
    """For each page, the pane that fills it."""
    camera: Camera = Camera()
    victim: str = DEFAULT_VICTIM
    """Whose predictions the library shows."""
    heat_map: str = "displacement"
    log_scale: bool = False
    drafts: dict[str, Draft] = {}
    fields: dict[str, str] = {}
    """For each form, the field being edited."""
    inspected: int = 0
    compared: tuple[int, int] = (0, 0)

    @classmethod
    def restore(cls, saved: dict[str, Any]) -> "Session":
        """A part that cannot be understood goes back to its default, and the rest is kept."""
        try:
            return cls.model_validate(saved)
        except ValidationError as error:
            damaged = {problem["loc"][0] for problem in error.errors()}
            return cls.model_validate({key: saved[key] for key in saved.keys() - damaged})

    def table(self, name: str) -> TableState:
        return self.tables.setdefault(name, TableState())

    def draft(self, kind: Kind) -> Draft:
        return self.drafts.setdefault(kind, Draft(kind=kind))
