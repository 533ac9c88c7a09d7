"""The names that users give to runs.

They have a table of their own, which the first name creates. A workspace of an earlier release
therefore needs no upgrade, even if it is read-only, and that release can still open it.
"""

from meshwb.workbench.workspace.store import Workspace

_CREATE_TABLE = """CREATE TABLE IF NOT EXISTS run_names (
    run INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    name TEXT NOT NULL UNIQUE
)"""


def read_run_names(workspace: Workspace) -> dict[int, str]:
    """Return the name of each run that has one, by ascending id."""
    if not workspace.db.read("SELECT 1 FROM sqlite_master WHERE name = 'run_names'"):
        return {}
    return dict(map(tuple, workspace.db.read("SELECT run, name FROM run_names ORDER BY run")))


def write_run_name(workspace: Workspace, run_id: int, name: str) -> None:
    """Store a run's name, or remove it if `name` is empty."""
    with workspace.db.write() as connection:
        connection.execute(_CREATE_TABLE)
        connection.execute("DELETE FROM run_names WHERE run = ?", (run_id,))
        if name:
            connection.execute("INSERT INTO run_names VALUES (?, ?)", (run_id, name))
