"""The victim of a call from Python, and the conditions under which it runs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from threadpoolctl import threadpool_limits

from meshwb.core.errors import InputError
from meshwb.core.victims.protocol import Victim
from meshwb.models.cards import Card
from meshwb.models.own import OwnVictim
from meshwb.workbench.jobs.stages.context import victim_at
from meshwb.workbench.workspace.victims import find_victim

VictimLike = str | os.PathLike[str] | OwnVictim


@dataclass(frozen=True)
class Chosen:
    card: Card
    attacked: Victim
    judge: Victim
    """The same model, on the CPU where it can be, as in the queue."""


def choose_victim(victim: VictimLike, device: str = "cpu") -> Chosen:
    """`device` is that of the attack. A caller's own module stays where the caller put it."""
    if isinstance(victim, OwnVictim):
        own = victim.on(victim.device)
        return Chosen(victim.card, own, own)
    if not isinstance(victim, str | os.PathLike):
        raise InputError(
            "victim",
            f"is of type {type(victim).__name__}, not a model's name or path. "
            "meshwb.module_victim and meshwb.function_victim make one of your own",
        )
    found, device = find_victim(None, os.fspath(victim)), _existing(device)
    attacked = victim_at(found.path, found.digest, device)
    return Chosen(found.card, attacked, victim_at(found.path, found.digest, "cpu"))


def _existing(device: str) -> str:
    gpus = torch.cuda.device_count() if device != "cpu" and torch.cuda.is_available() else 0
    if device in ("auto", "cpu"):
        return "cuda" if gpus else "cpu"
    if (torch.device(device).index or 0) >= gpus:
        raise InputError("device", f"there is no {device} on this machine")
    return device


@contextmanager
def as_in_the_worker() -> Iterator[None]:
    """One thread, float32 and gradients, whatever the caller has set; and that again afterwards.

    More threads would round sums differently, and are slower on operations this small.
    """
    threads, dtype = torch.get_num_threads(), torch.get_default_dtype()
    try:
        torch.set_num_threads(1)
        torch.set_default_dtype(torch.float32)
        with threadpool_limits(1, "blas"), torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(threads)
        torch.set_default_dtype(dtype)
