"""What every stage needs: the run, its victim, and a record of how a result came about."""

import hashlib
import platform
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache, lru_cache
from importlib.metadata import version
from pathlib import Path

import torch

import meshwb.core
import meshwb.models
from meshwb.core.errors import MeshwbError
from meshwb.core.victims.protocol import Victim
from meshwb.models.loading import load_victim
from meshwb.workbench.jobs.forms import command_of
from meshwb.workbench.jobs.queue import Run
from meshwb.workbench.jobs.spec import AttackSpec
from meshwb.workbench.plugins.loading import own_victim
from meshwb.workbench.plugins.records import VICTIM_SUFFIX, attack_plugin
from meshwb.workbench.workspace.results import Provenance
from meshwb.workbench.workspace.store import Workspace
from meshwb.workbench.workspace.victims import file_digest


class VictimError(MeshwbError):
    """The run's victim cannot be had, which stops the whole run."""


@lru_cache(4)
def victim_at(path: Path, digest: str, device: str) -> Victim:
    """The victim of a `VictimFile`, which must not have changed since its digest was taken."""
    try:
        if path.suffix == VICTIM_SUFFIX:
            return own_victim(path.stem, digest).on(torch.device(device))
        if file_digest(path) != digest:
            raise VictimError(
                f"{path}: has changed since the run was queued; clone the run to use it"
            )
        return load_victim(path, device)
    except OSError as error:
        raise VictimError(f"{path}: cannot be read: {error.strerror or error}") from error
    except MeshwbError as error:
        raise VictimError(str(error)) from error


@cache
def _versions() -> dict[str, str]:
    code = hashlib.sha256()
    for package in (meshwb.core, meshwb.models):
        for file in sorted(Path(package.__path__[0]).rglob("*.py")):
            code.update(file.read_bytes())
    libraries = {name: version(name) for name in ("meshwb", "torch", "numpy", "numba", "libigl")}
    return libraries | {"python": platform.python_version(), "code": code.hexdigest()[:12]}


@dataclass(frozen=True)
class Context:
    workspace: Workspace
    run: Run
    device: str

    @property
    def victim(self) -> Victim:
        assert self.run.victim_path
        return victim_at(Path(self.run.victim_path), self.run.victim_digest, self.device)

    @property
    def hardware(self) -> str:
        if self.device.startswith("cuda"):
            return f"{self.device} ({torch.cuda.get_device_name(self.device)})"
        return f"cpu ({platform.machine()}, {torch.backends.cpu.get_cpu_capability()})"

    def provenance(self, seed: int, mesh_digest: str, hardware: str) -> Provenance:
        assert self.run.victim_digest
        spec = self.run.spec
        plugin = attack_plugin(spec.attack) if isinstance(spec, AttackSpec) else None
        return Provenance(
            run=self.run.id,
            command=command_of(self.run.spec),
            spec=self.run.spec.model_dump(mode="json"),
            seed=seed,
            mesh_digest=mesh_digest,
            victim=self.run.victim,
            victim_digest=self.run.victim_digest,
            device=hardware,
            versions=_versions() | ({"plug-in": plugin.digest[:12]} if plugin else {}),
            created=datetime.now(UTC).isoformat(timespec="seconds"),
        )
