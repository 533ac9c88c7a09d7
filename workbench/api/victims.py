"""Loading the victim of a Python call, on a device and under a specification's conditions."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from threadpoolctl import threadpool_limits

from meshwb.core.defenses.custom import OwnDefense
from meshwb.core.devices import candidate_devices
from meshwb.core.protocol.pipeline import VictimPipeline
from meshwb.core.resources import limit_thread_pools
from meshwb.core.victims.base import Victim
from meshwb.core.victims.function_calls import AnswerLog, logging_answers
from meshwb.models.custom import OwnVictim
from meshwb.models.defenses.loading import apply_defense
from meshwb.workbench.api.requests import DefenseLike, VictimLike
from meshwb.workbench.jobs.stages.context import load_pinned_defense, load_pinned_victim
from meshwb.workbench.planning.catalog import Catalog
from meshwb.workbench.specs.base import DefendedSpec
from meshwb.workbench.workspace.models import VictimFile


@dataclass(frozen=True)
class VictimLoader:
    """Loads a named victim on any device. The caller's own stays where the caller put it."""

    record: VictimFile
    own: Victim | None

    @classmethod
    def from_call(cls, catalog: Catalog, reference: str, argument: VictimLike) -> "VictimLoader":
        """Make the loader of the victim that the call's `argument` was resolved to."""
        own = argument.on(argument.device) if isinstance(argument, OwnVictim) else None
        return cls(catalog.find_victim(reference), own)

    def list_devices(self, requested: str) -> list[str]:
        """List the devices to try, in order."""
        return candidate_devices(requested) if self.own is None else [str(self.own.device)]

    def load(self, device: str = "cpu") -> Victim:
        """Return the undefended victim. As in the queue, verdicts use its copy on the CPU."""
        if self.own is not None:
            return self.own
        return load_pinned_victim(self.record.path, self.record.digest, device)

    def load_pipeline(
        self, spec: DefendedSpec, defense: DefenseLike | None, device: str = "cpu"
    ) -> VictimPipeline:
        """Return the victim under the conditions of `spec`. `defense` is the call's argument."""
        victim = self.load(device)
        behind_defense = None
        if isinstance(defense, OwnDefense):
            behind_defense = apply_defense(victim, defense)
        elif spec.defense:
            named = load_pinned_defense(spec.defense, spec.defense_file, None)
            behind_defense = apply_defense(victim, named)
        return VictimPipeline.from_conditions(victim, spec.conditions, behind_defense)


def caching_answers(victim: VictimLike) -> AbstractContextManager[None]:
    """Reuse and extend the answers in a function's `cache_dir` within the block, if it has one."""
    if not (isinstance(victim, OwnVictim) and victim.answer_file):
        return nullcontext()
    make_folder = partial(Path.mkdir, parents=True, exist_ok=True)
    return logging_answers(AnswerLog(victim.answer_file, make_folder))


@contextmanager
def worker_settings() -> Iterator[None]:
    """Compute as the worker does, with one thread, float32 and gradients, within the block.

    More threads would round sums differently, and are slower on operations this small. The
    caller's own settings are restored afterwards.
    """
    limit_thread_pools(["IGL_NUM_THREADS"])  # libigl has no setting that can be put back.
    threads = torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        with threadpool_limits(1, "blas"), gradient_settings():
            yield
    finally:
        torch.set_num_threads(threads)


@contextmanager
def gradient_settings() -> Iterator[None]:
    """Compute with float32 and gradients within the block, whatever the caller has set."""
    dtype = torch.get_default_dtype()
    try:
        torch.set_default_dtype(torch.float32)
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        torch.set_default_dtype(dtype)
