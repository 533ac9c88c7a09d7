"""An X server without a screen, and hands and eyes for it."""

import os
import subprocess
import time
from contextlib import contextmanager

import numpy as np
from PIL import ImageGrab

PATIENCE = 120


@contextmanager
def xvfb(*options):
    """The display of a server of our own."""
    with subprocess.Popen(
        ["Xvfb", "-displayfd", "1", "-screen", "0", "1400x860x24", "-noreset", *options],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as server:
        try:
            yield f":{int(server.stdout.readline())}"
        finally:
            server.terminate()


def xdotool(words):
    return subprocess.check_output(["xdotool", *words.split()], text=True)


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.2)
    return found


def window_picture():
    """The viewer's window, which Polyscope puts 20 pixels from the screen's corner."""
    return ImageGrab.grab((20, 20, 1380, 840), xdisplay=os.environ["DISPLAY"])


def halves():
    """The clean and the attacked side, without captions, as (height, width, 3) colours."""
    scene = np.asarray(window_picture(), int)[80:740]
    return scene[:, 330:838], scene[:, 848:1356]


def is_drawn():
    clean = halves()[0]
    return (clean == 255).mean() > 0.3 and (clean[..., 2] > clean[..., 0] + 15).any()
