import asyncio
import inspect
from contextlib import asynccontextmanager
from functools import partial
from types import SimpleNamespace
from typing import Annotated

import pytest
from pydantic import Field

from meshwb.core.attacks import registry
from meshwb.core.attacks.config import Attack, Recipe
from meshwb.core.config import Settings
from meshwb.core.usage import BASIC
from meshwb.core.victims.config import (
    NEEDS_GRADIENTS,
)
from meshwb.workbench.tui.app import Workbench
from meshwb.workbench.workspace import library
from meshwb.workbench.workspace.store import Workspace
from tests.tui import fabric
from tests.tui.user import User


def pytest_pyfunc_call(pyfuncitem):
    if inspect.iscoroutinefunction(test := pyfuncitem.obj):
        names = inspect.signature(test).parameters
        asyncio.run(test(**{name: pyfuncitem.funcargs[name] for name in names}))
        return True
    return None


class Quick(Settings):
    steps: Annotated[int, BASIC] = Field(100, ge=1, description="Steps for one mesh.")
    handles: int = Field(8, ge=1, description="Points that pull the surface.")


class Published(Settings):
    steps: Annotated[int, BASIC] = Field(250, ge=1, description="Steps in each round.")
    beta: float = Field(1500, gt=0, description="Weight of the regulariser.")


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """Its samples, model and attack are made here, and no worker ever starts in it."""
    recipes = {
        "default": Recipe("Quick", Quick(), "nowhere:attack"),
        "paper": Recipe("Published", Published(), "nowhere:attack"),
    }
    for name in registry.ATTACKS.keys() - {"iso", "noise"}:
        monkeypatch.delitem(registry.ATTACKS, name)
    attack = Attack("A stand-in", "white-box", NEEDS_GRADIENTS, recipes)
    monkeypatch.setitem(registry.ATTACKS, "iso", attack)
    monkeypatch.setattr("meshwb.sample_meshes.FOLDER", fabric.write_shapes(tmp_path / "shapes"))
    monkeypatch.setattr("meshwb.models.cards.SHIPPED", tmp_path / "shipped")
    monkeypatch.setattr("meshwb.workbench.studies.leaderboard.SHIPPED_FILE", tmp_path / "rows.json")
    monkeypatch.setattr("meshwb.workbench.jobs.worker.launch.start_worker", lambda workspace: None)
    monkeypatch.setattr("meshwb.workbench.tui.app.POLL_SECONDS", 0.1)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    for name in ("NO_COLOR", "DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    fabric.write_model(tmp_path / "shipped")
    library._samples.cache_clear()
    yield Workspace.open(tmp_path / "workspace")
    library._samples.cache_clear()


@pytest.fixture
def filled(workspace):
    fabric.fill(workspace)
    return workspace


@pytest.fixture
def visit(workspace):
    """Open the workbench. Leaving the block saves the session, as quitting does."""

    @asynccontextmanager
    async def visit(size=(80, 24), session="default", only_ascii=False):
        app = Workbench(workspace, session, only_ascii)
        async with app.run_test(size=size, notifications=True) as pilot:
            user = User(pilot)
            await user.settles()
            yield user
        app.save_session()

    return visit


@pytest.fixture
def viewer(monkeypatch):
    """Records what the 3D viewer is asked to show, in place of starting it."""
    seen = SimpleNamespace(requests=[], set_display=partial(monkeypatch.setenv, "DISPLAY"))
    monkeypatch.setattr("meshwb.workbench.viewer.launch.run_viewer", seen.requests.append)
    return seen
