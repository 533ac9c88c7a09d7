"""The terminal interface. It reads and writes the workspace, and never imports torch."""

import gc
import sys

from meshwb.workbench.workspace.sessions import DEFAULT_SESSION
from meshwb.workbench.workspace.store import Workspace

THREAD_SWITCH = 0.001
"""Seconds that a key may wait each time a background thread holds the interpreter."""
COLLECTION = (10_000, 10, 100)


def run(workspace: Workspace, session: str = DEFAULT_SESSION, only_ascii: bool = False) -> None:
    """Show the workbench until the user quits, from wherever the named session left off."""
    from meshwb.workbench.tui.app import Workbench

    sys.setswitchinterval(THREAD_SWITCH)
    gc.freeze()  # no collection should stall a key by walking every module, or every row
    gc.set_threshold(*COLLECTION)
    only_ascii |= not sys.stderr.encoding.lower().startswith("utf")
    wanted: str | None = session
    while wanted is not None:
        app = Workbench(workspace, wanted, only_ascii)
        wanted = app.run()
        save = app.session_writer()
        save()
        if app.fault:
            raise app.fault
