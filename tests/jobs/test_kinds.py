"""Each kind of run is one object, and other code does not branch on which kind it has."""

import ast
from collections import Counter
from functools import partial
from pathlib import Path
from typing import get_args

import pytest

import meshwb.workbench
from meshwb.core.repair.config import PrepareSettings
from meshwb.workbench.jobs import actions
from meshwb.workbench.jobs.kinds.base import RunKind, Stage
from meshwb.workbench.jobs.kinds.registry import KINDS
from meshwb.workbench.jobs.messages import DeviceCapacity, ItemResult, NextStage
from meshwb.workbench.jobs.stages import prepare
from meshwb.workbench.jobs.worker import executor, node_scheduler
from meshwb.workbench.planning.planners import PLANNERS
from meshwb.workbench.specs.prepare import PrepareSpec
from meshwb.workbench.specs.runs import Planned, Spec
from meshwb.workbench.workspace.db.runs import get_run
from tests.jobs.support import write_eggs
from tests.jobs.threads import ThreadMachine, work_off

SPECS = {spec.model_fields["kind"].default: spec for spec in get_args(Spec)}
ALLOWED_BRANCHES = {
    # These read the settings of attacks and evaluations, and deal with no other kind.
    "export/bundle_reader.py": 1,
    "reports/series.py": 4,
    "studies/grid.py": 1,
    "studies/result_index.py": 10,
}
"""The most places in each file that may test for one kind. Ask the specification instead."""


def count_branches(source):
    """Count the tests for one class of specification, and the comparisons with a kind's name."""
    classes = {spec.__name__ for spec in SPECS.values()}

    def names_a_class(node):
        return any(getattr(inner, "id", None) in classes for inner in ast.walk(node))

    def is_branch(node):
        match node:
            case ast.Call(func=ast.Name("isinstance"), args=[_, cls]) | ast.MatchClass(cls=cls):
                return names_a_class(cls)
            case ast.Compare(left=ast.Name("kind") | ast.Attribute(attr="kind")):
                constants = (each for each in ast.walk(node) if isinstance(each, ast.Constant))
                return any(constant.value in SPECS for constant in constants)
        return False

    return sum(map(is_branch, ast.walk(ast.parse(source))))


@pytest.mark.parametrize(
    "source, expected",
    [
        ("isinstance(run.spec, TrainSpec | ImitateSpec)", 1),
        ("match spec:\n case AttackSpec(): pass", 1),
        ("run.kind in ('attack', 'evaluate') or kind != 'survey'", 2),
        ("isinstance(spec, JudgedSpec) and row.kind == 'quoted'", 0),
    ],
)
def test_branches_on_a_kind_are_recognised(source, expected):
    assert count_branches(source) == expected


def test_no_new_code_branches_on_the_kind_of_a_run():
    root = Path(meshwb.workbench.__path__[0])
    found = {str(f.relative_to(root)): count_branches(f.read_bytes()) for f in root.rglob("*.py")}
    assert len(found) > 100
    assert Counter(found) - Counter(ALLOWED_BRANCHES) == {}


def test_every_specification_has_a_kind_and_every_form_a_planner():
    assert KINDS.keys() == SPECS.keys()
    assert {planner.spec_class for planner in PLANNERS.values()} == set(get_args(Planned))
    for name, kind in KINDS.items():
        assert len({stage.name for stage in kind.stages}) == len(kind.stages) > 0
        assert all(callable(stage.load_function()) for stage in kind.stages)
        assert kind.interactive != SPECS[name].listed


def test_the_scheduler_follows_whatever_stages_a_kind_declares(quiet, tmp_path, monkeypatch):
    batches, delivered = [], []

    class CountingKind(RunKind):
        stages = (
            Stage("number", "prepare:number"),
            Stage("square", "prepare:square", on_device=True, batched=True),
            Stage("report", "prepare:report"),
        )

        def deliver(self, workspace, run, spec, result):
            delivered.extend(result.remarks)

    def square(context, items, numbers):
        batches.append((context.device, len(items)))
        return [NextStage("report", number**2) for number in numbers]

    functions = {
        "number": lambda context, item: NextStage("square", item.number),
        "square": square,
        "report": lambda context, item, n: ItemResult("done", remarks=(f"{n} {context.device}",)),
    }
    for name, function in functions.items():
        monkeypatch.setattr(prepare, name, function, raising=False)
    monkeypatch.setitem(KINDS, "prepare", CountingKind())
    monkeypatch.setattr(PrepareSpec, "requested_device", "auto")
    monkeypatch.setattr(node_scheduler, "BATCH_FILL_SECONDS", 1000)
    monkeypatch.setattr("torch.set_num_threads", lambda _: None)

    meshes = list(map(str, write_eggs(tmp_path, 4)))
    run = actions.prepare(quiet, meshes, PrepareSettings.model_validate({}))
    devices = {"cpu": DeviceCapacity(), "cuda:0": DeviceCapacity(batch=3)}
    work_off(quiet, ThreadMachine(partial(executor.execute, quiet), 2, devices))
    assert get_run(quiet, run).state == "done"
    assert batches == [("cuda:0", 3), ("cuda:0", 1)]
    assert sorted(delivered) == ["0 cpu", "1 cpu", "4 cpu", "9 cpu"]
