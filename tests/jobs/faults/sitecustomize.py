"""On PYTHONPATH, this makes victims misbehave in the worker's processes, as a user's model might.

A file in $TEST_FAULTS, named by a mesh's digest, says what happens when that mesh is attacked.
"""

import ctypes
import multiprocessing
import os
import resource
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path


def plant(folder):
    import torch

    from meshwb.workbench.jobs.stages import attack, audit

    real_attack = attack.run_attack
    real_audit = audit.audit_cases

    def begin(cases):
        with (folder / "attacks").open("a") as log:
            print(*(case.mesh.digest for case in cases), file=log)
        return [folder / case.mesh.digest for case in cases]

    def audit_cases(victim, cases, *more):
        files = begin(cases)
        while any(file.exists() for file in files):  # The only fault of an audit is to stall.
            time.sleep(0.05)
        return real_audit(victim, cases, *more)

    def run_attack(recipe, settings, victim, cases, listener, *more):
        files = begin(cases)
        faults = {file.read_text() for file in files if file.exists()}

        def network(clouds, exact):
            if "raise" in faults:
                raise ValueError("the model has a bug")
            if "crash" in faults:
                ctypes.string_at(0)
            if "kill the worker" in faults:
                os.kill(multiprocessing.parent_process().pid, signal.SIGKILL)
                time.sleep(60)
            if "hungry" in faults and len(cases) > 2:
                raise torch.OutOfMemoryError
            return victim.network(clouds, exact) * (torch.nan if "nan" in faults else 1)

        def stalling(progress):
            listener(progress)
            while "stall" in faults and any(file.exists() for file in files):
                time.sleep(0.05)

        faulty = replace(victim, network=network) if faults else victim
        return real_attack(recipe, settings, faulty, cases, stalling, *more)

    attack.run_attack = run_attack
    audit.audit_cases = audit_cases
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


if "multiprocessing.forkserver" in " ".join(sys.orig_argv):
    plant(Path(os.environ["TEST_FAULTS"]))
