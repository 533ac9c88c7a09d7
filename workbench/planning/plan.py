"""Planning what was typed in a command or a form: its runs, their meshes and their time."""

import re
from functools import cache

from meshwb.core.errors import MeshwbError
from meshwb.workbench.planning.catalog import Catalog
from meshwb.workbench.planning.checker import Checker
from meshwb.workbench.planning.estimate import estimate_seconds
from meshwb.workbench.planning.forms import RUN_NAME, Draft, draft_fields
from meshwb.workbench.planning.inputs import absolute_references, are_all_clouds, find_attack_inputs
from meshwb.workbench.planning.planners import PLANNERS
from meshwb.workbench.planning.queueing import Plan
from meshwb.workbench.planning.resolver import Request, resolve
from meshwb.workbench.planning.values import exists
from meshwb.workbench.specs.fields import SettingField
from meshwb.workbench.workspace.run_selection import check_run_name
from meshwb.workbench.workspace.store import Workspace

_SEPARATOR_AFTER_SETTINGS = re.compile(r",(?!\s*\w+\s*=)")
"""A comma between two values. One before `KEY=` lies within a value, as in `sor:k=2,alpha=1`."""


def make_plan(workspace: Workspace, draft: Draft) -> Plan:
    """Check a draft, and expand its lists into one specification for each combination."""
    planner = PLANNERS[draft.kind]
    plan = Plan(draft.command())
    catalog = Catalog(workspace, has_only_clouds=cache(lambda: are_all_clouds(plan.entries)))
    checker = Checker(catalog, plan.errors)
    texts = draft.typed()
    plan.run_name = texts.pop(RUN_NAME, "")
    if plan.run_name:
        with checker.blame(RUN_NAME):
            check_run_name(workspace, plan.run_name)

    fixed = {}
    if "meshes" in planner.spec_class.model_fields:
        plan.entries = find_attack_inputs(
            checker,
            workspace,
            draft.meshes,
            texts.get("cases"),
            texts.get("out"),
            plan.warnings.append,
        )
        fixed["meshes"] = absolute_references(draft.meshes)
    fields = draft_fields(workspace, draft, catalog)
    options = {}
    for name, text in texts.items():
        with checker.blame(name):
            options[name] = split_list(fields[name], text) if name in fields else [text]

    resolution = resolve(catalog, Request(draft.kind, options, fixed, from_command=True))
    for name, cause in resolution.errors.items():
        plan.errors.setdefault(name, cause)
    specs = [
        planner.plan(checker, workspace, plan, spec, variant)
        for variant, spec in resolution.specs.items()
    ]
    if not plan.errors:
        plan.specs = specs
        plan.seconds = estimate_seconds(workspace, [*plan.first, *specs], plan.meshes)
    return plan


def split_list(field: SettingField, text: str) -> list[str]:
    """Split a setting's text at its commas, and refuse what only looks like a list."""
    if field.info.annotation is int and re.search(r"\d(-|\.\.|:)\d", text):
        raise MeshwbError("takes no range: list the values, as in 0,1,2")
    if not field.usage.sweeps or (field.usage.refers_to == "model" and exists(text)):
        return [text]
    if re.search(r"\d,0\d", text):
        raise MeshwbError("commas separate values: write numbers as 0.005 or 1000")
    pieces = _SEPARATOR_AFTER_SETTINGS.split(text) if ":" in text else text.split(",")
    parts = [piece.strip() for piece in pieces if piece.strip()]
    if not parts:
        raise MeshwbError("the list is empty")
    return list(dict.fromkeys(parts))
