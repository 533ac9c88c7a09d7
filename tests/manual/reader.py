"""Someone who types a page's commands in turn, in a new folder and a new workspace."""

import json
import re
import sys
from itertools import pairwise
from pathlib import Path

import pytest

from meshwb.workbench.cli import main
from tests.manual.pages import Command
from tests.manual.stand_ins import maker_of

OUTPUTS = ("--out", "--screenshot", "--figures")


class Reader:
    def __init__(self, page: str, capsys):
        self.page, self._capsys = page, capsys

    def follow(self, command: Command):
        """Run it, with what it takes for granted, and check that it gives what it asks for."""
        words = command.words
        operands = [word for before, word in pairwise(words) if not before.startswith("--")]
        self._have_runs(operands)
        for before, word in pairwise(words):
            if before == "--real-scan":  # a perfect print, scanned perfectly
                self.meshwb("export", operands[0], "--out", word)
            elif before not in (*OUTPUTS, "--name"):
                self._have(word.rpartition("=")[2].partition("/")[0])
        printed = self.meshwb(*words, **command.environment)
        if "--json" in words:
            json.loads(printed)
        for flag, path in pairwise(words):
            assert flag not in OUTPUTS or Path(path).exists(), f"{command} wrote no {path}"

    def download(self, name):
        """In place of `meshwb data get NAME`."""
        maker_of(name)(folder := Path("downloads", name).absolute(), self.page)
        self.meshwb("data", "add", folder)

    def runs(self):
        return json.loads(self.meshwb("jobs", "--json"))["runs"]

    def meshwb(self, *words, **environment):
        with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as ending:
            patch.setattr(sys, "argv", ["meshwb", *map(str, words)])
            for name, value in environment.items():
                patch.setenv(name, value)
            main()
        out, err = self._capsys.readouterr()
        assert not ending.value.code, f"meshwb {' '.join(map(str, words))}\n{out}{err}"
        return out

    def _have(self, name):
        if (make := maker_of(name)) and not Path(name).exists():
            added = {each["name"] for each in json.loads(self.meshwb("data", "--json"))}
            if name not in added - {"samples"}:
                make(Path(name).absolute(), self.page)

    def _have_runs(self, operands):
        """Attacks on the sample chair fill the workspace, up to the last run that is named."""
        named = [re.fullmatch(r"(?:\d+-)?(\d+)|last|all", word) for word in operands]
        if last := max((int(match[1] or 1) for match in named if match), default=0):
            seeds = ",".join(map(str, range(len(self.runs()), last)))
            if seeds:
                self.meshwb("attack", "samples/chair", "--seed", seeds)
