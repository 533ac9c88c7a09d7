"""The command line."""

import sys

INTERRUPTED = 130


def main() -> None:
    try:
        from meshwb.workbench.cli.app import run

        run()
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
