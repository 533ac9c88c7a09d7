"""Matches the names that users type to those that exist, and suggests corrections."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Sequence

from meshwb.core.errors import InputError

MAX_LISTED = 12
"""A message lists at most this many names."""


def list_names(names: Collection[str]) -> str:
    """Join names with commas, ending in an ellipsis if there are more than `MAX_LISTED`."""
    listed = ", ".join(list(names)[:MAX_LISTED])
    return f"{listed}, ..." if len(names) > MAX_LISTED else listed


def join_first_names(names: Sequence[str], limit: int = 10, separator: str = ", ") -> str:
    """Join the first `limit` names, and count the others, as in `a, b and 3 more`."""
    listed = separator.join(names[:limit])
    return f"{listed} and {len(names) - limit:,} more" if len(names) > limit else listed


def suggest_name(name: str, known: Collection[str]) -> str:
    """Return advice for an unknown name: the closest known name, or else a list of them."""
    typed = name.casefold()
    by_folded = {known_name.casefold(): known_name for known_name in known}
    completions = sorted((key for key in by_folded if key.startswith(f"{typed}-")), key=len)
    if similar := completions or difflib.get_close_matches(typed, by_folded, 1):
        return f"did you mean {by_folded[similar[0]]}?"
    return f"choose from {list_names(known)}"


def normalize_class_name(name: str) -> str:
    """Return the form that all spellings of a class's name share."""
    return re.sub(r"[\s_-]", "", unicodedata.normalize("NFKC", name).casefold())


def find_class(name: str, classes: Sequence[str]) -> int | None:
    """Return the index of a class, ignoring letter case, spaces, hyphens and underscores.

    The result is None if no class matches, or if several do.
    """
    if name in classes:
        return classes.index(name)
    matches = [
        index
        for index, known in enumerate(classes)
        if normalize_class_name(known) == normalize_class_name(name)
    ]
    return matches[0] if len(matches) == 1 else None


def match_classes(wanted: Sequence[str], classes: Sequence[str]) -> list[int] | None:
    """Return the index in `classes` of each of the `wanted` names, or None if one is missing."""
    indices = [index for name in wanted if (index := find_class(name, classes)) is not None]
    return indices if len(indices) == len(wanted) else None


def resolve_class(name: str, classes: Sequence[str], role: str) -> int:
    """Return the index of a class, or raise an `InputError` naming its `role`, like "target"."""
    if (index := find_class(name, classes)) is None:
        raise InputError(
            f"{role} '{name}'", f"not a class of the victim; {suggest_name(name, classes)}"
        )
    return index
