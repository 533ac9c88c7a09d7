"""The `meshwb` commands in the manual's code blocks."""

import re
import shlex
from dataclasses import dataclass
from itertools import groupby, takewhile
from pathlib import Path
from string import Template

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
_ASSIGNMENT = re.compile(r"\w+=")
_MATTERS = re.compile(r"^\w+=|\bmeshwb(\s|$)")


@dataclass(frozen=True)
class Command:
    environment: dict[str, str]
    launcher: list[str]
    """What starts it, such as `srun` with its options."""
    words: list[str]

    def __str__(self):
        return shlex.join([*self.launcher, "meshwb", *self.words])


def blocks(text, *languages):
    return [code for language, code in _BLOCK.findall(text) if language in languages]


def commands(text):
    variables = {}
    shell = "".join(blocks(text, "sh", "bash", "console", "text", "")).replace("\\\n", "")
    for line in filter(_MATTERS.search, shell.splitlines()):
        for words in _simple_commands(Template(line).safe_substitute(variables)):
            assigned = dict(word.split("=", 1) for word in takewhile(_ASSIGNMENT.match, words))
            words = words[len(assigned) :]
            programs = [Path(word).name for word in words]
            if not words:
                variables |= assigned
            elif "meshwb" in programs:
                place = programs.index("meshwb")
                yield Command(assigned, words[:place], words[place + 1 :])


def _simple_commands(line):
    """The words between the shell's operators."""
    words = shlex.shlex(line, posix=True, punctuation_chars=True)
    words.whitespace_split = True
    parts = groupby(words, lambda word: bool(re.fullmatch("[&|;<>()]+", word)))
    return [list(part) for is_operator, part in parts if not is_operator]
