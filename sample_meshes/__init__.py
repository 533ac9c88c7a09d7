"""Generated shapes to try meshwb on, in one folder for each class, with z up.

`python -m meshwb.sample_meshes` makes them again.
"""

from pathlib import Path

FOLDER = Path(__file__).parent
