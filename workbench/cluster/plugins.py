"""Copying the plug-ins that a run uses to a worker node."""

import ast
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from meshwb.core.errors import InputError
from meshwb.models.cards import read_card
from meshwb.workbench.plugins.registry import Plugin, list_plugins, remove_plugin, save_plugin
from meshwb.workbench.versioning import file_stamp
from meshwb.workbench.workspace.db.runs import Run
from meshwb.workbench.workspace.store import Workspace


@dataclass(frozen=True)
class PluginBundle:
    """A plug-in and the data files that it needs."""

    plugin: Plugin
    data: tuple[Path, ...]
    """The files that its code names, such as weights."""


def bundle_plugins(run: Run) -> list[PluginBundle]:
    """List the plug-ins that a run uses. Only those registered on the head node are ever sent."""
    names = {run.victim, *map(str, run.spec.flat().values())}
    pinned = [Path(file.path) for files in run.spec.pinned_files.values() for file in files]
    names |= {path.stem for path in pinned}
    models = [Path(run.victim_path), *pinned] if run.victim_path else pinned
    names |= {name for path in models if (name := _find_module_code(path, file_stamp(path)))}
    return [
        PluginBundle(plugin, _find_data_files((plugin.file, *plugin.neighbours), plugin.digest))
        for plugin in list_plugins()
        if names & {*plugin.victims, *plugin.attacks, *plugin.defenses}
    ]


@lru_cache(64)
def _find_module_code(path: Path, stamp: str | None) -> str | None:
    """Name the plug-in's victim whose code a hardened module needs. `stamp` is only a cache key."""
    with suppress(InputError):  # It may be no model. The node reports one that is damaged.
        if (hardening := read_card(path).hardening) and hardening.module:
            return hardening.module.victim
    return None


def install_plugins(mirror: Workspace, bundles: Sequence[PluginBundle]) -> None:
    """Download these plug-ins, and make them the only ones that this process has registered."""
    copies = []
    for bundle in bundles:
        for file in bundle.data:
            mirror.fetch(file)
        code = {
            "file": mirror.fetch(bundle.plugin.file),
            "neighbours": tuple(map(mirror.fetch, bundle.plugin.neighbours)),
        }
        copies.append(bundle.plugin.model_copy(update=code))
    if (registered := list_plugins()) != copies:
        for plugin in registered:
            remove_plugin(plugin.file)
        for plugin in copies:
            save_plugin(plugin)


@lru_cache(64)
def _find_data_files(code: tuple[Path, ...], digest: str) -> tuple[Path, ...]:
    """Find the files that string literals in the code name. `digest` is only a cache key."""
    literals = set()
    for file in code:
        with suppress(OSError, SyntaxError, ValueError):  # the node reports a changed plug-in
            nodes = ast.walk(ast.parse(file.read_bytes()))
            values = (node.value for node in nodes if isinstance(node, ast.Constant))
            literals |= {value for value in values if isinstance(value, str)}
    relative = frozenset(literal for literal in literals if not literal.startswith("/"))
    folders = {file.parent for file in code}
    return tuple(sorted({file for folder in folders for file in _files_named(folder, relative)}))


def _files_named(folder: Path, literals: frozenset[str]) -> Iterator[Path]:
    """Yield the files that `literals` name, alone or joined as in `here / "nets" / "a.pt"`."""
    for literal in literals:
        if os.path.isfile(path := folder / literal):  # noqa: PTH113 (Path's raises for long text)
            yield path
        elif Path(literal).name and os.path.isdir(path):  # noqa: PTH112
            yield from _files_named(path, literals - {literal})
