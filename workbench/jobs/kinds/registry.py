"""The registry of the kinds of run."""

from typing import Any

from meshwb.workbench.jobs.kinds.attack import AttackKind
from meshwb.workbench.jobs.kinds.audit import AuditKind
from meshwb.workbench.jobs.kinds.base import RunKind
from meshwb.workbench.jobs.kinds.evaluate import EvaluateKind
from meshwb.workbench.jobs.kinds.harden import HardenKind
from meshwb.workbench.jobs.kinds.inspect import InspectKind
from meshwb.workbench.jobs.kinds.prepare import PrepareKind
from meshwb.workbench.jobs.kinds.train import ImitateKind, TrainKind

KINDS: dict[str, RunKind[Any]] = {
    "attack": AttackKind(),
    "audit": AuditKind(),
    "evaluate": EvaluateKind(),
    "train": TrainKind(),
    "imitate": ImitateKind(),
    "harden": HardenKind(),
    "prepare": PrepareKind(),
    "survey": InspectKind(),
}
"""By the `kind` that a specification and its run are stored with."""
