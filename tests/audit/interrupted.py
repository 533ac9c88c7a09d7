"""An audit that is interrupted, for the tests of the local worker and of Dask."""

import numpy as np

from meshwb.workbench.jobs import actions
from meshwb.workbench.planning.forms import Draft
from meshwb.workbench.planning.plan import make_plan
from meshwb.workbench.reports.audit.summary import summarise_audit_run
from meshwb.workbench.workspace.db.runs import get_run
from tests.audit.test_cascade import ellipsoid
from tests.jobs.support import finished, until
from tests.jobs.threads import work_off


def check_interrupted_audit(workspace, quiet, faults, victim, folder, kill=None):
    """Pause and resume an audit, and call `kill`, while its last cloud stalls.

    It must end as an undisturbed audit does in the workspace `quiet`.
    """
    (folder / "very_tall").mkdir()
    clouds = [folder / "very_tall" / f"{index}.npy" for index in range(3)]
    for cloud, width in zip(clouds, (0.97, 0.5, 0.9), strict=True):
        np.save(cloud, ellipsoid(width))
    values = {"victim": str(victim), "linf": "0.02,0.06", "device": "cpu"}
    draft = Draft(kind="audit", meshes=[str(folder / "very_tall")], values=values)

    faults.plant(clouds[2], "stall")
    [run] = actions.submit(workspace, make_plan(workspace, draft))
    until(lambda: get_run(workspace, run).done == 2 and faults.attacks_on(clouds[2]))
    actions.pause(workspace, run)
    until(lambda: not get_run(workspace, run).running)
    assert summarise_audit_run(workspace, get_run(workspace, run)).shapes == 2
    actions.resume(workspace, run)
    until(lambda: faults.attacks_on(clouds[2]) == 2)
    if kill:
        kill()
        until(lambda: faults.attacks_on(clouds[2]) == 3)
    faults.lift(clouds[2])
    interrupted = summarise_audit_run(workspace, finished(workspace, run))
    assert [faults.attacks_on(cloud) for cloud in clouds[:2]] == [1, 1]

    [run] = actions.submit(quiet, make_plan(quiet, draft))
    work_off(quiet)
    assert interrupted == summarise_audit_run(quiet, get_run(quiet, run))
    assert [3 * point.robust_accuracy for point in interrupted.curve] == [3, 2, 1]
