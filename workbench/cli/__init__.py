"""The command line."""

import sys

from meshwb.workbench.garbage import import_for_good

INTERRUPTED = 130


def main() -> None:
    try:
        import_for_good("meshwb.workbench.cli.app")
        from meshwb.workbench.cli.app import run

        run()
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
