"""`meshwb view` on a run that the real queue made."""

import json
import shlex

import pytest
from PIL import Image


def test_a_screenshot_of_the_last_run(egl, attacked, meshwb, tmp_path):
    done = meshwb(
        *("view", "last", "--workspace", attacked.workspace, "--mesh", "VASE.obj", "--json"),
        *("--overlay", "decisive", "--scale", "0.05", "--screenshot", path := tmp_path / "f.png"),
    )
    assert done.returncode == 0, done.stderr
    expected = {"mesh": "vase", "meshes": sorted(attacked.names), "screenshot": str(path)}
    assert json.loads(done.stdout) == expected
    assert json.loads(Image.open(path).text["Look"])["scale"] == 0.05


def test_with_no_display_both_ways_out_are_offered(attacked, meshwb, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.setenv("SSH_CONNECTION", "127.0.0.1 50000 127.0.0.1 22")
    done = meshwb("view", "1", "--workspace", attacked.workspace)
    assert done.returncode == 1 and "--screenshot" in done.stderr
    command = shlex.split(done.stderr.splitlines()[-1])
    assert command[:2] == ["meshwb", "view"] and str(attacked.workspace) in command


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("99", "no such run"),
        ("1 2 3 4 5 6", "at most 5 runs"),
        ("gone.obj", "gone.obj: no such file"),
        ("1 --mesh vaze", "did you mean vase"),
        ("1 --screenshot figure.pdf", "must end in .png"),
        ("1 --morph 11", "--morph: should be less than or equal to 10"),
        ("1 --scale big", "--scale: should be 'run' or 'mesh', or a valid number"),
    ],
)
def test_bad_input(attacked, meshwb, words, cause):
    done = meshwb("view", *words.split(), "--workspace", attacked.workspace)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
