"""On PYTHONPATH, this keeps a test's cluster on loopback, and its nodes off the home's disk.

It notes in $TEST_GUARDS what it prevented, and each file of $TEST_HOME that the home opens.
"""

import os
import runpy
import sys
from pathlib import Path

HOME, NOTES = os.environ["TEST_HOME"], Path(os.environ["TEST_GUARDS"])


def note(book, line):
    with (NOTES / book).open("a") as file:
        print(line, file=file)


def guard(event, arguments):
    if event in ("socket.connect", "socket.bind", "socket.sendto"):
        address = arguments[1]
        if isinstance(address, tuple) and address[0] not in ("127.0.0.1", "::1"):
            note("prevented", f"{event} {address}")
            raise PermissionError(f"{address} is not on loopback")
    elif event in ("open", "os.scandir", "os.listdir") and str(arguments[0]).startswith(HOME):
        if os.environ.get("TEST_NODE"):
            note("prevented", f"{event} {arguments[0]}")
            raise FileNotFoundError(2, "a node has no such file", arguments[0])
        note("opened", arguments[0])


sys.addaudithook(guard)
runpy.run_path(f"{Path(__file__).parents[2]}/jobs/faults/sitecustomize.py")

if os.environ.get("TEST_NODE") == "old":
    from meshwb.workbench.cluster import tasks

    tasks.version = lambda name: "0.0.1"
