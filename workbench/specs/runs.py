"""The union of all specifications, and the adapter that reads a stored one by its `kind`."""

from typing import Annotated

from pydantic import Field, TypeAdapter

from meshwb.workbench.specs.attack import AttackSpec
from meshwb.workbench.specs.audit import AuditSpec
from meshwb.workbench.specs.evaluate import EvaluateSpec
from meshwb.workbench.specs.harden import HardenSpec
from meshwb.workbench.specs.imitate import ImitateSpec
from meshwb.workbench.specs.inspect import InspectSpec
from meshwb.workbench.specs.prepare import PrepareSpec
from meshwb.workbench.specs.train import TrainSpec

Planned = AttackSpec | AuditSpec | EvaluateSpec | TrainSpec | ImitateSpec | HardenSpec
"""The specifications that the resolver makes from a request."""
Spec = Planned | PrepareSpec | InspectSpec
SPEC: TypeAdapter[Spec] = TypeAdapter(Annotated[Spec, Field(discriminator="kind")])
