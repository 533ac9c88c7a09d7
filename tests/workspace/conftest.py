import pytest

from meshwb.workbench.workspace.store import Workspace


@pytest.fixture
def workspace(tmp_path):
    return Workspace.open(tmp_path / "workspace")
