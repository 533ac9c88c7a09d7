"""What the fork server imports."""

from meshwb.workbench.garbage import import_for_good
from meshwb.workbench.jobs.processes import RUNNER

import_for_good(RUNNER)
