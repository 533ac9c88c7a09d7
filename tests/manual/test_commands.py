"""Every `meshwb` command in the manual's code blocks is run, or else parsed and listed here."""

import ctypes.util
import re
import tarfile
from pathlib import Path
from unittest.mock import Mock

import pytest
import typer

import meshwb
from meshwb.workbench.cli.app import app
from meshwb.workbench.jobs.worker.launch import stop_worker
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
MODELNET_FILES = {
    "samples/chair": "ModelNet10/chair/test/chair_0942.off",
    "samples/guitar": "ModelNet10/chair/test/chair_0942.off",
    "samples/table": "ModelNet10/table/test/table_0441.off",
    "samples/vase": "ModelNet10/bed/test/bed_0595.off",
    "samples/sofa": "ModelNet10/sofa/test/sofa_0699.off",
}
"""Small real files, to give in place of the README's sample meshes."""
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


@pytest.fixture(scope="module")
def modelnet(shared, tmp_path_factory):
    """The path of each of `MODELNET_FILES`, unpacked, by the sample that it replaces."""
    folder = tmp_path_factory.mktemp("modelnet")
    with tarfile.open(shared / "data/modelnet10.tar.xz", "r|xz") as archive:
        for member in archive:
            if member.name in MODELNET_FILES.values():
                (folder / member.name).parent.mkdir(parents=True)
                (folder / member.name).write_bytes(archive.extractfile(member).read())
    return {sample: str(folder / name) for sample, name in MODELNET_FILES.items()}


def test_the_readmes_first_steps_work_on_modelnet10(modelnet, new_workspace, capsys):
    reader = Reader(TEXTS["README.md"], capsys)
    replacements = modelnet | {"attacked/acoustic_guitar.obj": "attacked/chair_0942.obj"}
    for command in COMMANDS["README.md"]:
        if not any(re.fullmatch(listed, str(command)) for listed in ONLY_PARSED | NO_DRAWING):
            reader.meshwb(*(replacements.get(word, word) for word in command.words))
    runs = reader.runs()
    assert {(run["state"], run["failed"], run["refused"]) for run in runs} == {("done", 0, 0)}
    results = Workspace.open().runs.glob("*/results/*")
    assert {path.name for path in results} == {Path(file).stem for file in modelnet.values()}


def test_a_modelnet10_file_is_remeshed_and_attacked_by_compiled_kernels(modelnet, monkeypatch):
    from meshwb.core.repair import local_ops
    from meshwb.models.ops import cpu_kernels

    watched = [
        (local_ops, "_collapse"),
        (cpu_kernels, "matmul_max"),
        (cpu_kernels, "matmul_max_backward"),
    ]
    spies = {name: Mock(wraps=getattr(module, name)) for module, name in watched}
    for module, name in watched:
        assert hasattr(getattr(module, name), "signatures"), f"{name} is plain Python"
        monkeypatch.setattr(module, name, spies[name])
    meshwb.attack(modelnet["samples/chair"], target="sofa", steps=2, rounds=1, device="cpu")
    assert [name for name, spy in spies.items() if not spy.called] == []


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
