from tests.jobs.conftest import meshwb, quiet, victim  # noqa: F401
from tests.reports.conftest import shapes, workspace  # noqa: F401
