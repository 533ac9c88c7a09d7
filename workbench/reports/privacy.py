"""Paths that do not name the author of a blind submission. Importing this is quick."""

import re
from pathlib import Path

from meshwb.core.data.source import expand_home
from meshwb.models.cards import SUFFIX


def bare_name(reference: str) -> str:
    """A file without its folders. The name of a model or a data set stays as it is."""
    path = Path(reference)
    return path.name.removesuffix(SUFFIX) if path.is_absolute() else reference


def without_home(text: str) -> str:
    """The text, with `~` wherever a path starts with the home folder."""
    home = str(expand_home("~"))
    return text if home == "/" else re.sub(rf"(?<![\w./~-]){re.escape(home)}(?=/|$)", "~", text)
