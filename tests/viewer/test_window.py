"""The real window, under Xvfb, driven by keys and mouse."""

import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from PIL import Image

from meshwb.core.errors import MeshwbError
from meshwb.core.io.mesh_io import read_mesh
from meshwb.sample_meshes import FOLDER
from meshwb.workbench.viewer import launch
from meshwb.workbench.viewer.request import ViewRequest
from tests.viewer.desktop import PATIENCE, halves, is_drawn, until, window_picture, xdotool, xvfb

pytestmark = pytest.mark.skipif(
    not (shutil.which("Xvfb") and shutil.which("xdotool")), reason="needs Xvfb and xdotool"
)


@pytest.fixture
def open_window(tmp_path, monkeypatch):
    """Opens a window, and gives the future of the call that waits for it."""
    monkeypatch.chdir(tmp_path)
    with ThreadPoolExecutor() as pool, xvfb() as display:
        monkeypatch.setenv("DISPLAY", display)

        def open_window(source, *beside):
            closed = pool.submit(launch.run_viewer, ViewRequest(source=source, beside=beside))
            until(lambda: closed.done() or is_drawn())
            assert not closed.done(), closed.exception()
            xdotool("mousemove 800 720")
            return closed

        yield open_window


def outlines():
    return [half.min(axis=2) < 245 for half in halves()]


def mismatch():
    """The share of the clean mesh's area by which the two outlines differ."""
    clean, attacked = outlines()
    return (clean != attacked).sum() / max(clean.sum(), 1)


def viewer_process():
    ours = psutil.Process().children()
    (viewer,) = [child for child in ours if "meshwb.workbench.viewer" in child.cmdline()]
    return viewer


def warm():
    attacked = halves()[1]
    return (attacked[..., 0] > attacked[..., 2] + 40).any()


def test_both_meshes_turn_and_zoom_under_one_camera(open_window, run_folder):
    closed = open_window(run_folder)
    assert warm() and mismatch() > 0.15
    xdotool("mousemove 36 355 click 1")  # the left end of the morph slider
    until(lambda: mismatch() < 0.03)

    before = outlines()[0]
    xdotool("mousemove 800 720 mousedown 1 sleep 0.3 mousemove 1050 700")
    until(lambda: (outlines()[0] != before).mean() > 0.05 and mismatch() < 0.03)
    xdotool("mouseup 1 click --repeat 9 4")
    until(lambda: outlines()[0].sum() > 2 * before.sum() and mismatch() < 0.03)
    viewer_process().suspend()  # as on a busy machine, one frame gets both the wheel and the key
    xdotool("click 4 key r")
    viewer_process().resume()
    until(lambda: (outlines()[0] == before).all())
    xdotool("key q")
    assert closed.result(PATIENCE) is None


def test_keys_walk_the_results_and_save_what_is_shown(
    egl, open_window, run_folder, make_result, tmp_path
):
    (make_result(run_folder / "results" / "damaged", "cup/coffee_mug") / "clean.obj").unlink()
    (tmp_path / "vase-1.png").write_text("the user's own")
    closed = open_window(run_folder)
    xdotool("key Right")
    until(lambda: not outlines()[0].any())
    xdotool("key Right")
    until(is_drawn)
    xdotool("key m m d Up Up s")
    until((tmp_path / "vase-2.png").exists)
    options = json.loads(Image.open(tmp_path / "vase-2.png").text["Look"])
    assert (options["heat_map"], options["overlays"], options["morph"]) == (
        "stretch",
        ["decisive"],
        1.5,
    )
    assert (options["azimuth"], options["elevation"]) == (-130, 22)
    assert (tmp_path / "vase-1.png").read_text() == "the user's own"
    xdotool("key m m m")
    until(lambda: not warm())
    xdotool("key q")
    assert closed.result(PATIENCE) is None


def test_runs_stand_in_a_grid_with_their_walks(open_window, make_result, tmp_path):
    def cells():
        scene = np.asarray(window_picture(), int)[:790, 330:1356]
        return [cell[80:] for row in np.split(scene, 2) for cell in np.split(row, 2, axis=1)]

    def walked():
        return [int((c[..., 1] > c[..., 0] + 60).sum()) for c in cells()]

    walks = {"walks": read_mesh(FOLDER / "vase/amphora.obj").faces[::10].reshape(2, -1)}
    runs = [
        make_result(tmp_path / f"{n}/vase", "vase/amphora", bump=n / 10, paths=walks)
        for n in (1, 2, 3)
    ]
    closed = open_window(*runs)
    until(lambda: window_picture().getpixel((1350, 810)) == (255, 255, 255))  # at its full size
    heat = [(cell[..., 0] > cell[..., 2] + 40).sum() for cell in cells()]
    assert 0 == heat[0] < heat[1] < heat[3]  # under one scale
    assert not any(walked())
    xdotool("key o")
    until(lambda: all(walked()[1:]) and not walked()[0])
    xdotool("key q")
    assert closed.result(PATIENCE) is None


def test_a_crash_reaches_the_caller_as_a_message(open_window):
    closed = open_window(FOLDER / "table/dining_table.obj")
    viewer_process().send_signal(signal.SIGSEGV)
    with pytest.raises(MeshwbError, match="the viewer stopped: Segmentation fault"):
        closed.result(PATIENCE)


def test_a_display_without_opengl_is_a_message(run_folder, monkeypatch):
    with xvfb("-extension", "GLX") as display:
        monkeypatch.setenv("DISPLAY", display)
        with pytest.raises(MeshwbError, match=f"no window could be opened on display '{display}'"):
            launch.run_viewer(ViewRequest(source=run_folder))
