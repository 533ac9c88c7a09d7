"""The values of a request, which are text from a command, form or study, or Python objects."""

import os
from collections.abc import Mapping
from typing import Literal

from meshwb.core.io.user_files import expand_home
from meshwb.workbench.specs.text import as_text

Kind = Literal["attack", "audit", "evaluate", "train", "imitate", "harden"]
"""The kinds of run that users request."""
Values = Mapping[str, object]
"""Settings by name, not yet validated."""

_OFF = frozenset({"", "none", "false", "no", "off", "0", "f", "n"})


def is_on(value: object) -> bool:
    """Whether a value switches a condition on."""
    return as_text(value).lower() not in _OFF


def list_choices(values: Values, name: str, default: str = "") -> list[str]:
    """Return a setting's values in lower case. A form's field may hold several, with commas."""
    return [part.strip().lower() for part in as_text(values.get(name, default)).split(",")]


def absolute(path: str) -> str:
    """Return a path that names the same file from any folder."""
    return str(expand_home(path).absolute())


def exists(path: str) -> bool:
    """Whether a text names a file or folder. A text that cannot be a path does not."""
    return os.path.exists(expand_home(path))  # noqa: PTH110 (this never raises)
