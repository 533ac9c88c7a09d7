"""Taking the plug-ins that a run uses to a node."""

import ast
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from meshwb.workbench.jobs.queue import Run
from meshwb.workbench.plugins.records import Plugin, list_plugins, remove_plugin, save_plugin
from meshwb.workbench.workspace.store import Workspace


@dataclass(frozen=True)
class Kit:
    plugin: Plugin
    data: tuple[Path, ...]
    """Its weights and the like."""


def kits_for(run: Run) -> list[Kit]:
    """At home. Only what the user has registered there is ever run on a node."""
    names = {run.victim, *map(str, run.spec.flat().values())}
    return [
        Kit(plugin, _data_of((plugin.file, *plugin.neighbours), plugin.digest))
        for plugin in list_plugins()
        if names & {*plugin.victims, *plugin.attacks, *plugin.defenses}
    ]


def install(mirror: Workspace, kits: Sequence[Kit]) -> None:
    """On a node, where each process has records of its own: register these and no others."""
    copies = []
    for kit in kits:
        for file in kit.data:
            mirror.fetch(file)
        code = {
            "file": mirror.fetch(kit.plugin.file),
            "neighbours": tuple(map(mirror.fetch, kit.plugin.neighbours)),
        }
        copies.append(kit.plugin.model_copy(update=code))
    if (present := list_plugins()) != copies:
        for plugin in present:
            remove_plugin(plugin.file)
        for plugin in copies:
            save_plugin(plugin)


@lru_cache(64)
def _data_of(code: tuple[Path, ...], digest: str) -> tuple[Path, ...]:
    """The files that strings in the code name. `digest` is in the key, for code that changes."""
    words = set()
    for file in code:
        with suppress(OSError, SyntaxError, ValueError):  # the node reports a changed plug-in
            nodes = ast.walk(ast.parse(file.read_bytes()))
            values = (node.value for node in nodes if isinstance(node, ast.Constant))
            words |= {value for value in values if isinstance(value, str)}
    relative = frozenset(word for word in words if not word.startswith("/"))
    folders = {file.parent for file in code}
    return tuple(sorted({file for folder in folders for file in _named(folder, relative)}))


def _named(folder: Path, words: frozenset[str]) -> Iterator[Path]:
    """Files that `words` name, alone or joined as in `here / "weights" / "best.pt"`."""
    for word in words:
        if os.path.isfile(path := folder / word):  # noqa: PTH113 (Path's raises for long text)
            yield path
        elif Path(word).name and os.path.isdir(path):  # noqa: PTH112
            yield from _named(path, words - {word})
