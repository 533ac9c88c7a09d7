"""The audit finds the same on a device as on the CPU."""

from dataclasses import replace

import numpy as np
import pytest

from meshwb.core.audit.cascade import audit_cases
from meshwb.core.evaluation.budget import Budget
from meshwb.core.evaluation.case import Case
from meshwb.core.mesh.mesh import Mesh
from tests.devices.marks import off_the_cpu
from tests.devices.support import toy
from tests.toys import shaken, sphere

pytestmark = off_the_cpu
MESH = shaken(sphere(2, (1, 0.93, 0.6)), 0.005)
CLOUD = Mesh.from_points(MESH.vertices[np.random.default_rng(0).permutation(162)[:128]])


def audited(shape, device, mask):
    surrogate = toy(device)
    victim = replace(
        surrogate, network=lambda clouds, exact: surrogate.network(mask(clouds), exact)
    )
    budgets, cases = [Budget(linf=0.1)], [Case(shape, 0, None, seed=1)]
    [proposal] = audit_cases(victim, cases, budgets, [surrogate], corruptions=shape.is_cloud)
    return proposal.audit


@pytest.mark.parametrize(
    ("shape", "mask"),
    [
        (CLOUD, lambda clouds: clouds),
        (MESH, lambda clouds: clouds),
        (CLOUD, lambda clouds: clouds.detach() + 0 * clouds),
    ],
    ids=["a cloud", "a mesh", "a zero gradient"],
)
def test_the_same_attack_wins_with_the_same_findings(shape, mask, device):
    found, expected = (audited(shape, each, mask) for each in (device, "cpu"))
    assert found.clean_accuracy == expected.clean_accuracy == 1
    assert found.worst_cases == expected.worst_cases and found.worst_cases[0].attack
    assert found.findings == expected.findings
    assert (found.corruptions is not None) == shape.is_cloud
