"""Draw the viewer's pictures from real attacks: `python -m docs.pictures.viewer`.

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
ATTACKS = [
    "samples/chair",
    "samples/chair --robust maxot",
    "samples/chair --victim pointnet2-modelnet40,dgcnn-modelnet40",
    "samples/guitar --target sink",
]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, xvfb() as display:
        os.environ.update(MESHWB_WORKSPACE=folder, MESHWB_IDLE_SECONDS="5", DISPLAY=display)
        for words in ATTACKS:
            subprocess.run([*MESHWB, "attack", *words.split()], check=True)
        view = [*MESHWB, "view", "--scale", "mesh"]
        for name, runs in {"figure.png": ["5"], "runs.png": ["1", "3", "4"]}.items():
            subprocess.run([*view, *runs, "--screenshot", f"{folder}/{name}"], check=True)
            Image.open(f"{folder}/{name}").reduce(2).save(HERE / name, optimize=True)
        with subprocess.Popen([*view, "2", "--overlay", "decisive"]):
            until(is_drawn)
            xdotool("mousemove 860 720 sleep 2")
            window_picture().save(HERE / "viewer.png", optimize=True)
            xdotool("key q")


if __name__ == "__main__":
    main()
