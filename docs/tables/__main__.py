"""Measure blocks of results.md again, from public data and the shipped models.

    python -m docs.tables --data FOLDER iso walk
    python -m docs.tables --data FOLDER --quick --page /tmp/results.md iso
    python -m docs.tables --mark
    python -m docs.tables --confirm queries

An interrupted study continues where it stopped. A section that fails leaves its block unchanged.
"""

import argparse
import sys
from functools import reduce
from pathlib import Path

from docs.tables.measuring import ROOT, Measurer, SectionError
from docs.tables.page import PAGE, confirm_block, list_outdated, mark_outdated, replace_block
from docs.tables.recipes import raise_versions
from docs.tables.sections import SECTIONS, WrittenSection

WRITTEN = [name for name, section in SECTIONS.items() if isinstance(section, WrittenSection)]
MEASURED = [name for name in SECTIONS if name not in WRITTEN]


def main() -> int:
    """Measure the sections that the command line names, and save the page after each."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", help=", ".join(MEASURED))
    parser.add_argument("--outdated", action="store_true", help="measure every outdated section")
    parser.add_argument(
        "--mark",
        action="store_true",
        help="raise the versions of the recipes that changed, and mark the outdated blocks",
    )
    parser.add_argument(
        "--confirm",
        nargs="+",
        choices=WRITTEN,
        default=[],
        help="record that you wrote these blocks from today's results",
    )
    parser.add_argument("--data", type=Path, default=".", help="the folder of the data sets")
    parser.add_argument("--page", type=Path, default=PAGE, help="the page to update")
    parser.add_argument(
        "--workspace", type=Path, default=ROOT / "build/tables", help="where the runs are kept"
    )
    parser.add_argument("--quick", action="store_true", help="try the script on a tiny sample")
    args = parser.parse_args()
    if unknown := [name for name in args.sections if name not in MEASURED]:
        parser.error(f"cannot measure {unknown[0]}; choose from {', '.join(MEASURED)}")
    if not (args.sections or args.outdated or args.mark or args.confirm):
        parser.error("name some sections, or give --outdated, --mark or --confirm")
    if args.quick and args.page.resolve() == PAGE.resolve():
        parser.error("--quick would replace real figures; give --page a copy of results.md")

    # Also before measuring, so that no result of an earlier recipe is taken for today's.
    for recipe in raise_versions():
        print(f"{recipe} gives another result than before, so its version was raised")
    page = mark_outdated(reduce(confirm_block, args.confirm, args.page.read_text("utf-8")))
    args.page.write_text(page, "utf-8")
    outdated = [name for name in list_outdated(page) if name in MEASURED]
    names = args.sections or (outdated if args.outdated else [])
    failures = 0
    with Measurer(args.data.resolve(), args.workspace, args.quick) as measurer:
        for name in names:
            try:
                block = measurer.measure(SECTIONS[name])
            except SectionError as error:
                print(f"{name} failed: {error}", file=sys.stderr)
                failures += 1
                continue
            page = mark_outdated(replace_block(args.page.read_text("utf-8"), name, block))
            args.page.write_text(page, "utf-8")
    print(f"Outdated: {', '.join(list_outdated(page)) or 'none'}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
