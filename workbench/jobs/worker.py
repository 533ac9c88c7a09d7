"""The worker's life: `python -m meshwb.workbench.jobs.worker WORKSPACE`, as `launch` starts it."""

import os
import sys
from pathlib import Path

from meshwb.workbench.jobs.processes import start_fork_server


def main() -> None:
    start_fork_server()  # before all else: its import of torch is what the first step waits for

    from meshwb.workbench.jobs.supervisor import serve_detached

    serve_detached(Path(sys.argv[1]), int(os.environ.pop("MESHWB_WORKER_LOCK")))


if __name__ == "__main__":
    main()
