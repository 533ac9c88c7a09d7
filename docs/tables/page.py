"""The generated blocks of results.md, their fingerprints, and the notice on outdated ones."""

import re
from pathlib import Path

from docs.tables.recipes import fingerprint
from docs.tables.sections import SECTIONS

PAGE = Path(__file__).parents[1] / "results.md"
_FINGERPRINT = re.compile(r"<!-- measured with: (.*) -->\n")
_NOTICE = re.compile(r"> \*\*(Out of date|Not measured yet)\.\*\* .*\n\n?")


def read_block(page: str, name: str) -> str:
    """Return the text between the markers of the section `name`."""
    start, end = _locate(page, name)
    return page[start:end].strip()


def replace_block(page: str, name: str, block: str) -> str:
    """Return the page with `block` between the markers of the section `name`."""
    start, end = _locate(page, name)
    return f"{page[:start]}\n{block.strip()}\n\n{page[end:]}"


def format_fingerprint(digests: dict[str, str]) -> str:
    """Return the comment in which a block records what it was measured with."""
    return f"<!-- measured with: {' '.join(map('='.join, digests.items()))} -->\n"


def list_outdated(page: str) -> list[str]:
    """List the sections that were not measured with today's recipes, defences and models."""
    return [name for name in SECTIONS if _write_notice(name, read_block(page, name))]


def mark_outdated(page: str) -> str:
    """Return the page with a visible notice on each outdated block, and on no other."""
    for name in SECTIONS:
        block = _remove_notice(read_block(page, name))
        page = replace_block(page, name, _write_notice(name, block) + block)
    return page


def _locate(page: str, name: str) -> tuple[int, int]:
    opening = f"<!-- {name} -->"
    return page.index(opening) + len(opening), page.index(f"<!-- /{name} -->")


def _remove_notice(block: str) -> str:
    return _NOTICE.sub("", f"{block}\n").strip()


def _write_notice(name: str, block: str) -> str:
    """Return the notice that a block needs, or an empty text if it is current."""
    section = SECTIONS[name]
    if not _remove_notice(block):
        return f"> **Not measured yet.** The section `{name}` measures {section.sample}.\n\n"
    found = _FINGERPRINT.search(block)
    recorded = dict(pair.split("=") for pair in found[1].split()) if found else {}
    today = fingerprint(section.uses)
    if recorded == today:
        return ""
    changed = [key for key in today | recorded if today.get(key) != recorded.get(key)]
    cause = "An earlier release measured this."
    if "methods" not in changed:
        cause = f"Changed since this was measured: {', '.join(f'`{key}`' for key in changed)}."
    return f"> **Out of date.** {cause} The section `{name}` measures it again.\n\n"
