"""Case lists and class lists."""

import csv
from pathlib import Path

from meshwb.core.data.datasets import Entry


def read_cases(path: Path) -> list[Entry]:
    return [
        Entry(
            path.parent / row["mesh"], Path(row["mesh"]).stem, row.get("label"), row.get("target")
        )
        for row in csv.DictReader(path.read_text().splitlines())
    ]


def read_class_names(path: Path) -> list[str]:
    return path.read_text().split()
