"""Draw viewer.png and figure.png from a real attack: `python -m docs.pictures.viewer`.

This needs Xvfb and xdotool, as the viewer's tests do.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

from tests.viewer.desktop import is_drawn, until, window_picture, xdotool, xvfb

HERE = Path(__file__).parent
MESHWB = [sys.executable, "-m", "meshwb"]
MESHES = ["samples/chair", "samples/table", "samples/vase"]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, xvfb() as display:
        os.environ.update(MESHWB_WORKSPACE=folder, MESHWB_IDLE_SECONDS="0", DISPLAY=display)
        subprocess.run([*MESHWB, "attack", *MESHES, "--victim", "pointnet-modelnet40"], check=True)
        view = [*MESHWB, "view", "last", "--mesh", "dining_chair", "--scale", "mesh"]
        subprocess.run([*view, "--screenshot", f"{folder}/figure.png"], check=True)
        Image.open(f"{folder}/figure.png").reduce(2).save(HERE / "figure.png", optimize=True)
        with subprocess.Popen([*view, "--overlay", "decisive"]):
            until(is_drawn)
            xdotool("mousemove 860 720 click 4 sleep 2")
            window_picture().save(HERE / "viewer.png", optimize=True)
            xdotool("key q")


if __name__ == "__main__":
    main()
