import pytest

from tests.jobs.conftest import meshwb, quiet  # noqa: F401
from tests.reports import fabric


@pytest.fixture
def workspace(quiet):  # noqa: F811
    fabric.write_victim(quiet)
    return quiet


@pytest.fixture
def shapes(tmp_path):
    """Six meshes. In a run's order they are m0, m3, m1, m4, m2 and m5."""
    return fabric.write_set(tmp_path / "shapes", 6)
