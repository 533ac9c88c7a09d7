"""Cheap checks that the manual's links, paths and generated blocks are in step with the project."""

import re
import sys

import pytest

from meshwb.core.attacks.registry import ATTACKS
from meshwb.workbench.cli import main
from tests.manual.pages import PAGES, ROOT

CODE_BLOCK = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)


def prose(page):
    return CODE_BLOCK.sub("", page.read_text("utf-8"))


def anchors(page):
    """The anchors that GitHub gives the page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def broken_links(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_relative_links_resolve(page):
    assert list(broken_links(page)) == []


def test_a_missing_page_or_heading_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("## A `b`, c\n[1](#a-b-c) [2](a.md#gone) [3](gone.md) [4](https://a.example)")
    assert list(broken_links(page)) == ["a.md#gone", "gone.md"]


def test_the_readme_links_to_every_page():
    readme = prose(ROOT / "README.md")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_the_paths_on_the_developers_page_exist():
    folders = "core|models|workbench|tests|benchmarks|docs"
    paths = re.findall(rf"`((?:{folders})/[\w./]*)`", prose(ROOT / "docs/developers.md"))
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


@pytest.mark.parametrize(
    ("attack", "preset"), [(name, preset) for name in ATTACKS for preset in ATTACKS[name].presets]
)
def test_plan_explains_the_settings_that_the_manual_leaves_to_it(
    attack, preset, tmp_path, monkeypatch, capsys
):
    victim = "meshnet-modelnet10" if attack == "walk" else "pointnet-modelnet40"
    flags = ["--attack", attack, "--preset", preset, "--victim", victim, "--plan"]
    monkeypatch.setenv("MESHWB_WORKSPACE", str(tmp_path))
    monkeypatch.setenv("COLUMNS", "400")
    shape = "samples/chair"
    if not ATTACKS[attack].presets[preset].takes_meshes:
        shape = tmp_path / "cloud.xyz"
        shape.write_text("".join(f"{n % 5} {n % 7} {n % 11}\n" for n in range(200)))
    monkeypatch.setattr(sys, "argv", ["meshwb", "attack", str(shape), *flags])
    with pytest.raises(SystemExit):
        main()
    printed = capsys.readouterr().out
    for name, field in type(ATTACKS[attack].presets[preset].defaults).model_fields.items():
        assert name in printed
        assert field.description in printed
