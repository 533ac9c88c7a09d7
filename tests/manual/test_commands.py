"""Every `meshwb` command in the manual's code blocks is run, or else parsed and listed here."""

import ctypes.util
import re
from pathlib import Path

import pytest
import typer

from meshwb.workbench.cli.app import app
from meshwb.workbench.jobs.launch import stop_worker
from meshwb.workbench.workspace.store import Workspace
from tests.manual.pages import PAGES, Command, commands
from tests.manual.reader import Reader

ONLY_PARSED = {
    r"meshwb": "needs a terminal; tests/tui has one",
    r"meshwb data get .*": "downloads; a stand-in is added in its place",
    r"meshwb view \S+:\S+.*": "needs another host; tests/viewer has one on loopback",
    r"meshwb view (?!.*--screenshot).*": "opens a window; tests/viewer has a display",
    r"meshwb worker --scheduler .*": "needs a Dask cluster; tests/cluster has one on loopback",
    r"srun .*": "needs SLURM",
}
NO_DRAWING = {r".* --screenshot .*": "needs EGL"} if not ctypes.util.find_library("EGL") else {}

TEXTS = {page.name: page.read_text("utf-8") for page in PAGES}
COMMANDS = {name: found for name, text in TEXTS.items() if (found := list(commands(text)))}


def parse(words):
    """Put them through the real command line, with nothing behind its commands."""

    def emptied(command):
        command.callback = None
        for each in getattr(command, "commands", {}).values():
            emptied(each)
        return command

    emptied(typer.main.get_command(app)).main(words, standalone_mode=False)


@pytest.fixture
def new_workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("hurry")), prepend=":")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("MESHWB_WORKSPACE", str(tmp_path / "workspace"))
    monkeypatch.setenv("MESHWB_PROCESSES", "1")
    monkeypatch.setenv("MESHWB_IDLE_SECONDS", "300")
    yield
    stop_worker(Workspace.open())


@pytest.mark.parametrize("page", COMMANDS)
def test_a_pages_commands_work_in_turn(page, new_workspace, capsys):
    reader = Reader(TEXTS[page], capsys)
    for command in COMMANDS[page]:
        if any(re.fullmatch(listed, str(command)) for listed in ONLY_PARSED | NO_DRAWING):
            parse(command.words)
            if command.words[:2] == ["data", "get"]:
                reader.download(command.words[2])
        else:
            assert not command.launcher, f"{command} can be neither run nor found in ONLY_PARSED"
            reader.follow(command)
    reader.meshwb("wait")
    for run in reader.runs():
        assert (run["state"], run["failed"], run["refused"]) == ("done", 0, 0), run
    assert "sitecustomize" not in reader.meshwb("log"), "hurry/ no longer fits the worker"


def test_nothing_is_listed_that_the_manual_lacks():
    lines = [str(command) for found in COMMANDS.values() for command in found]
    assert [each for each in ONLY_PARSED if not any(re.fullmatch(each, x) for x in lines)] == []


@pytest.mark.parametrize("line", ["veiw last", "view last --zoom 2", "data get", "worker --idle x"])
def test_parsing_finds_a_mistake(line):
    with pytest.raises(Exception, match=r"No such|Missing|valid number"):
        parse(line.split())


def test_commands_are_found_however_they_are_written():
    page = """`meshwb jobs` is prose.
```sh
TLS="--tls-key k.pem"
pip install . && .venv/bin/meshwb
A=0 meshwb attack 'my chair.obj' \\
    --json > out.json  # meshwb's verdict
srun -G 1 meshwb worker $TLS
```
```python
import meshwb
```
"""
    assert list(commands(page)) == [
        Command({}, [], []),
        Command({"A": "0"}, [], ["attack", "my chair.obj", "--json"]),
        Command({}, ["srun", "-G", "1"], ["worker", "--tls-key", "k.pem"]),
    ]
