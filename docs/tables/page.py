"""The blocks of results.md, their fingerprints, and the note on outdated ones."""

import re
from pathlib import Path

from docs.tables.recipes import fingerprint
from docs.tables.sections import SECTIONS, StudySection

PAGE = Path(__file__).parents[1] / "results.md"
_FINGERPRINT = re.compile(r"<!-- measured with: (.*) -->\n")
_NOTE = re.compile(r"\n\*(The code has changed since|Changed since: .*)\.\*$", re.MULTILINE)
UNMEASURED = "unmeasured"
"""The block that lists the sections whose own blocks are empty."""


def read_block(page: str, name: str) -> str:
    """Return the text between the markers of the section `name`."""
    start, end = _locate(page, name)
    return page[start:end].strip()


def replace_block(page: str, name: str, block: str) -> str:
    """Return the page with `block` between the markers of the section `name`."""
    start, end = _locate(page, name)
    text = f"{block.strip()}\n\n" if block.strip() else ""
    return f"{page[:start]}\n{text}{page[end:]}"


def format_fingerprint(digests: dict[str, str]) -> str:
    """Return the comment in which a block records what it was measured with."""
    return f"<!-- measured with: {' '.join(map('='.join, digests.items()))} -->\n"


def list_outdated(page: str) -> list[str]:
    """List the sections that were not measured with today's recipes, defences and models."""
    return [name for name in SECTIONS if _list_changes(name, read_block(page, name))]


def mark_outdated(page: str) -> str:
    """Return the page with a note on each outdated block, and with a list of the empty ones."""
    rows = []
    for name, section in SECTIONS.items():
        if block := _NOTE.sub("", read_block(page, name)):
            method, gap, figures = block.partition("\n\n")
            note = _write_note(_list_changes(name, block))
            page = replace_block(page, name, method + note + gap + figures)
        elif isinstance(section, StudySection):
            rows.append(f"| `{name}` | {section.study.title} |")
    table = ["| Section | Experiment |", "|---|---|", *rows]
    return replace_block(page, UNMEASURED, "\n".join(table) if rows else "None.")


def confirm_block(page: str, name: str) -> str:
    """Return the page with a record that today's recipes measured the block `name`."""
    block = _FINGERPRINT.sub("", read_block(page, name))
    return replace_block(page, name, format_fingerprint(fingerprint(SECTIONS[name].uses)) + block)


def _locate(page: str, name: str) -> tuple[int, int]:
    opening = f"<!-- {name} -->"
    return page.index(opening) + len(opening), page.index(f"<!-- /{name} -->")


def _list_changes(name: str, block: str) -> list[str]:
    """List the parts of a block's fingerprint that are not today's."""
    found = _FINGERPRINT.search(block)
    recorded = dict(pair.split("=") for pair in found[1].split()) if found else {}
    today = fingerprint(SECTIONS[name].uses)
    return [key for key in today | recorded if today.get(key) != recorded.get(key)]


def _write_note(changes: list[str]) -> str:
    if "methods" in changes:
        return "\n*The code has changed since.*"
    return f"\n*Changed since: {', '.join(f'`{key}`' for key in changes)}.*" if changes else ""
