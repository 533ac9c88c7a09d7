"""What the fork server imports. Pausing the garbage collector meanwhile saves a fifth of the time.

Freezing then keeps the collector off these objects, so forked processes go on sharing their pages.
"""

import gc
import importlib

from meshwb.workbench.jobs.processes import RUNNER

gc.disable()
try:
    importlib.import_module(RUNNER)
finally:
    gc.freeze()
    gc.enable()
