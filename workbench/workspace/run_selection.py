"""How users refer to runs: by id, range, name, `last` or `all`. Every front end parses them here.

The runs of a sweep are named `NAME/1`, `NAME/2` and so on, and `NAME` alone selects them all.
"""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from meshwb.core.errors import InputError
from meshwb.core.names import suggest_name
from meshwb.workbench.workspace.db.run_names import read_run_names, write_run_name
from meshwb.workbench.workspace.db.runs import Run, find_runs, get_run, list_runs_between
from meshwb.workbench.workspace.store import Workspace

MAX_NAME_LENGTH = 80
SWEEP_SEPARATOR = "/"
RUNS_HELP = "Ids, names, ranges such as 3-7, 'last' or 'all'."

_NUMBERED = re.compile(r"last|all|\d{1,18}(-\d{1,18})?", re.IGNORECASE | re.ASCII)


def select_runs(
    workspace: Workspace, texts: Iterable[str], applies: Callable[[Run], bool] = lambda run: True
) -> list[Run]:
    """Return the runs that the texts refer to, in their order and each once.

    A range, `all` or a sweep's name leaves out the runs for which `applies` is false. A run that
    is named singly is always returned, so that the caller can say what is wrong with it.
    """
    names = read_run_names(workspace)
    words = [word for text in texts for word in _split(text, names)]
    runs = {run.id: run for word in words for run in _find(workspace, word, names, applies)}
    return list(runs.values())


def select_run(workspace: Workspace, text: str) -> Run:
    """Return the one run that a text refers to."""
    run, *others = select_runs(workspace, [text])
    if others:
        raise InputError(f"runs {text}", f"these are {1 + len(others):,} runs: give one of them")
    return run


def refers_to_runs(workspace: Workspace, text: str) -> bool:
    """Return whether a text is made of ids, ranges and runs' names, and so is no study or path."""
    names = read_run_names(workspace)
    return all(_NUMBERED.fullmatch(word) or _match(word, names) for word in _split(text, names))


def format_ranges(ids: Iterable[int]) -> list[str]:
    """Write ids as ranges: 1, 2, 3, 7 gives `1-3` and `7`."""
    spans: list[list[int]] = []
    for run_id in ids:
        if spans and spans[-1][-1] == run_id - 1:
            spans[-1][1:] = [run_id]
        else:
            spans.append([run_id])
    return ["-".join(map(str, span)) for span in spans]


def sweep_name(name: str) -> str:
    """Return the part of a name that all runs of its sweep share."""
    return name.partition(SWEEP_SEPARATOR)[0].strip()


def check_run_name(workspace: Workspace, name: str, renamed: Collection[int] = ()) -> None:
    """Refuse a name that could be misread, or that a run other than those in `renamed` has."""
    source = f"the name {name[:MAX_NAME_LENGTH]!r}"
    if len(name) > MAX_NAME_LENGTH:
        raise InputError(source, f"is longer than {MAX_NAME_LENGTH} characters")
    if not name.isprintable() or ":" in name or name.startswith(("-", ".", "~", "/")):
        raise InputError(source, "cannot hold a colon or control character, or start with - . ~ /")
    if all(map(_NUMBERED.fullmatch, _split_list(sweep_name(name)))):
        raise InputError(source, "would be read as ids, a range, 'last' or 'all'")
    others = {run: own for run, own in read_run_names(workspace).items() if run not in renamed}
    for run_id, other in others.items():
        if _covers(name, other) or _covers(other, name):
            raise InputError(source, f"is taken: run {run_id} is named {other!r}")


def rename_runs(workspace: Workspace, name: str, ids: Sequence[int]) -> None:
    """Name one run `NAME`, or several `NAME/1`, `NAME/2` and so on. An empty name clears them."""
    name = name.strip()
    with workspace.transaction():
        if name:
            check_run_name(workspace, name, ids)
        for run_id in ids:
            write_run_name(workspace, run_id, "")
        for number, run_id in enumerate(ids if name else (), 1):
            suffix = f"{SWEEP_SEPARATOR}{number}" if len(ids) > 1 else ""
            write_run_name(workspace, run_id, name + suffix)


def _covers(text: str, name: str) -> bool:
    """Return whether a text is this name, or that of its sweep, in any letter case."""
    text, name = (unicodedata.normalize("NFC", each).strip().casefold() for each in (text, name))
    return text == name or name.startswith(text + SWEEP_SEPARATOR)


def _match(text: str, names: Mapping[int, str]) -> list[int]:
    return [run_id for run_id, name in names.items() if _covers(text, name)]


def _split_list(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _split(text: str, names: Mapping[int, str]) -> list[str]:
    """Split a list at its commas and spaces, except within the name of a run."""
    if _match(text, names):
        return [text]
    parts = text.split(",")
    words = ([part] if _match(part, names) else part.split() for part in parts)
    return [word for each in words for word in each] or [text]


def _find(
    workspace: Workspace, word: str, names: Mapping[int, str], applies: Callable[[Run], bool]
) -> list[Run]:
    if not _NUMBERED.fullmatch(word):
        runs = find_runs(workspace, _match(word, names))
        if not runs:
            hint = suggest_name(word, names.values()) if names else "see `meshwb jobs`"
            raise InputError(f"run {word}", f"is no run's number or name, nor 'last'; {hint}")
        if len(runs) == 1:
            return runs
    elif word.casefold() == "all":
        runs = list_runs_between(workspace)
    elif "-" in word:
        runs = list_runs_between(workspace, *sorted(map(int, word.split("-"))))
    else:
        return [get_run(workspace, word)]
    if not (runs := list(filter(applies, runs))):
        raise InputError(f"runs {word}", f"no run in {workspace.root} that this applies to")
    return runs
