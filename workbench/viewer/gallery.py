"""The exhibits that the viewer can step through, and the colour scales that they share."""

from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from meshwb.core.data.names import suggestion
from meshwb.core.errors import InputError
from meshwb.core.geometry.mesh import Floats
from meshwb.core.geometry.preparation import UpAxis
from meshwb.workbench.viewer.exhibit import Exhibit, mesh_exhibit, result_exhibit
from meshwb.workbench.viewer.folders import place_of, results_in
from meshwb.workbench.viewer.heat import Scale, fitted_scale
from meshwb.workbench.viewer.request import NO_MAP, Look

SCALE_RESULTS = 24
SCALE_VERTICES = 200_000
"""A run's scales come from so many results or vertices, so that any run opens at once."""


class Gallery:
    """Exhibits are read only when they are wanted."""

    def __init__(self, source: Path, up: UpAxis | None = None) -> None:
        self.source, self._up = source, up
        self._paths = results_in(source) if source.is_dir() else [source]
        self.names = [path.absolute().name for path in self._paths]
        self.exhibit = lru_cache(maxsize=4)(self._read)

    def find(self, mesh: str | None) -> int:
        return place_of(mesh, self.names) if mesh else 0

    def check(self, place: int, look: Look) -> None:
        """Refuse a look that names what this exhibit lacks."""
        exhibit = self.exhibit(place)
        wanted = [("overlay", name, [*exhibit.overlays]) for name in look.overlays]
        wanted += [("map", look.heat_map, [*exhibit.maps, NO_MAP])] if exhibit.result else []
        for kind, name, known in wanted:
            if name not in known:
                advice = f"; {suggestion(name, known)}" if known else ""
                raise InputError(f"{kind} '{name}'", f"{exhibit.name} has none so named{advice}")

    def scale(self, place: int, look: Look) -> Scale | None:
        """What the colours of this exhibit stand for; None where no map is shown."""
        own = self.exhibit(place).maps.get(name := look.heat_map)
        if own is None:
            return None
        if look.scale == "run" and len(self.names) > 1 and name in self._pooled:
            return fitted_scale(name, self._pooled[name], "scale shared by the run")
        if isinstance(look.scale, float):
            return Scale(name, -look.scale if (own < 0).any() else 0.0, look.scale, "fixed scale")
        return fitted_scale(name, own, "scale of this mesh")

    def _read(self, place: int) -> Exhibit:
        path = self._paths[place]
        return (result_exhibit if path.is_dir() else mesh_exhibit)(path, self._up)

    @cached_property
    def _pooled(self) -> dict[str, Floats]:
        """Each map's values on results spread evenly over the run."""
        pooled: dict[str, list[Floats]] = {}
        vertices, count = 0, len(self.names)
        for place in np.linspace(0, count - 1, min(count, SCALE_RESULTS)).round().astype(int):
            with suppress(InputError):  # a damaged result is reported when it is opened
                exhibit = self.exhibit(int(place))
                vertices += len(exhibit.clean.vertices)
                for name, values in exhibit.maps.items():
                    pooled.setdefault(name, []).append(values)
            if vertices > SCALE_VERTICES:
                break
        return {name: np.concatenate(parts) for name, parts in pooled.items()}
