"""Reading a study's TOML file and checking its structure. The resolver checks its values."""

import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from meshwb.core.errors import InputError, MeshwbError
from meshwb.core.io.user_files import decode, naming_errors, read_bytes
from meshwb.core.names import suggest_name
from meshwb.models.cards import shipped_cards
from meshwb.workbench.reports.layouts import FigureKind, FigureLayout, Layout, Texts

MAX_FILE_BYTES = 1_000_000
QUICK = "quick"
SHIPPED_POINTS = "shipped:points"
SECTIONS = ("title", "about", "grid", "evaluate", "table", "figure", QUICK)

Model = TypeVar("Model", bound=BaseModel)
Toml = dict[str, Any]


class StudyError(InputError):
    """All the mistakes that were found in a study, each under its key."""

    def __init__(self, source: str, mistakes: Mapping[str, str]) -> None:
        lines = [f"{key}: {cause}" for key, cause in mistakes.items()]
        listing = "\n  ".join([f"{len(lines)} mistakes", *lines])
        super().__init__(source, listing if len(lines) > 1 else lines[0])


def _lower_case(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


class GridOptions(BaseModel):
    """The keys of a grid that are not settings of its runs."""

    name: str = ""
    kind: Annotated[Literal["attack", "audit"], BeforeValidator(_lower_case)] = "attack"
    meshes: Texts = ()
    cases: str = ""
    sample: Annotated[int, Field(ge=1)] | None = None
    control: bool = True


@dataclass(frozen=True)
class SettingLists:
    """Settings, each with one value or several, and the key under which each was written."""

    values: Mapping[str, tuple[object, ...]]
    keys: dict[str, str]
    place: str
    """The table that holds them, such as `grid[2]`. Empty for the top of the file."""

    def key(self, name: str) -> str:
        """Return the key under which a mistake in this setting is reported."""
        return self.keys.get(name, _key(self.place, name))


@dataclass(frozen=True)
class Grid:
    """One `[[grid]]` table: its attacks or audits, and the evaluations of each of them."""

    options: GridOptions
    attacks: SettingLists
    evaluations: tuple[SettingLists, ...]


@dataclass(frozen=True)
class Study:
    """A study's file, at its full or its quick size."""

    reference: str
    """The name of a shipped study, or else the absolute path of the file."""
    path: Path
    quick: bool
    title: str
    about: str
    grids: tuple[Grid, ...]
    tables: tuple[Layout, ...]
    figures: tuple[FigureLayout, ...]


class _Heading(BaseModel):
    title: str = ""
    about: str = ""


class _Values(BaseModel):
    values: Annotated[Texts, Field(min_length=1)]


def read_study(path: Path, reference: str, quick: bool) -> Study:
    """Read a study, or raise a `StudyError` that lists all the mistakes in its structure."""
    reader = _Reader(quick)
    top = reader.apply_size(_parse(path), "")
    heading = reader.validate(_Heading, top, "") or _Heading()
    shared = {name: value for name, value in top.items() if name not in SECTIONS}
    evaluations = tuple(reader.read_evaluations(top, ""))
    own = list(reader.list_tables(top, "grid", "")) or [("", {})]
    grids = tuple(reader.read_grid(shared, evaluations, *block) for block in own)
    tables = [
        reader.validate(Layout, b, place) for place, b in reader.list_tables(top, "table", "")
    ]
    figures = [
        reader.validate(FigureLayout, b, place)
        for place, b in reader.list_tables(top, "figure", "")
    ]
    if quick and not reader.has_quick:
        reader.mistakes[QUICK] = "this study has no quick size: add a [quick] table to it"
    if reader.mistakes:
        raise StudyError(reference, reader.mistakes)
    title = heading.title or path.stem
    if quick:
        title += " (quick size)"
    about = " ".join(heading.about.split())
    return Study(
        reference,
        path,
        quick,
        title,
        about,
        grids,
        tuple(filter(None, tables)),
        tuple(filter(None, figures)),
    )


def _parse(path: Path) -> Toml:
    with naming_errors(path):
        try:
            text = "\n".join(re.split("\r\n?|\n", decode(read_bytes(path, MAX_FILE_BYTES))))
            return tomllib.loads(text)
        except UnicodeDecodeError as error:
            raise MeshwbError("it is not Unicode text: save it as UTF-8") from error
        except tomllib.TOMLDecodeError as error:
            raise MeshwbError(f"it is not TOML: {error}{_hint(text, str(error))}") from error
        except (RecursionError, ValueError) as error:
            raise MeshwbError("a value in it is too long, or is nested too deeply") from error


def _hint(text: str, message: str) -> str:
    """Quote the line that a TOML error names, with advice if the mistake is a common one."""
    found = re.search(r"line (\d+)", message)
    line = text.split("\n")[int(found[1]) - 1 if found else -1].strip()[:100]
    hints = {
        "^[^\"']*\u00a0": "The line has a no-break space.",
        "[“”‘’]": 'Use straight quotation marks: ".',
        r'".*\\': "Write a path with / or between single quotation marks.",
        r"= *(True|False|TRUE|FALSE)\b": "Write true and false in lower case.",
        r"""= *\[? *(?!true|false)[^\W\d]""": 'Text needs quotation marks: "iso".',
        r"= *[^\[{]*,": "A list needs brackets, and a decimal number a point: [0.5, 1].",
    }
    hint = next((hint for pattern, hint in hints.items() if re.search(pattern, line)), "")
    return "".join(f"\n  {part}" for part in (line, hint) if part)


def _list_victims(texts: Iterable[str]) -> Iterator[str]:
    """Yield the names of victims, with each shipped one that takes points for `SHIPPED_POINTS`."""
    for text in texts:
        if _lower_case(text) == SHIPPED_POINTS:
            classifiers = (card for card in shipped_cards() if not card.imitates)
            yield from (card.name for card in classifiers if card.capabilities.takes_points)
        else:
            yield text


def _key(place: str, name: str) -> str:
    return f"{place}.{name}" if place else name


@dataclass
class _Reader:
    """Reads the tables of a study, and collects the mistakes in them by key."""

    quick: bool
    has_quick: bool = False
    mistakes: dict[str, str] = field(default_factory=dict)

    def normalize_keys(self, table: Toml, place: str) -> Toml:
        """Return a table with lower-case keys, and with `_` for each `-` or space in them."""
        folded: Toml = {}
        for written, value in table.items():
            name = re.sub("[- ]", "_", written.strip().lower())
            if name in folded:
                self.mistakes[_key(place, written)] = "is given twice"
            folded[name] = value
        return folded

    def apply_size(self, table: Toml, place: str) -> Toml:
        """Remove the nested `quick` table, whose keys replace the others at the quick size."""
        table = self.normalize_keys(table, place)
        smaller = table.pop(QUICK, {})
        if not isinstance(smaller, dict):
            self.mistakes[_key(place, QUICK)] = "must be a table, such as quick.sample = 10"
            return table
        self.has_quick |= bool(smaller)
        return table | self.normalize_keys(smaller, _key(place, QUICK)) if self.quick else table

    def list_tables(self, table: Toml, name: str, place: str) -> Iterator[tuple[str, Toml]]:
        """Yield the place and content of each `[[name]]` table, or of the single `[name]`."""
        given = table.get(name, [])
        for number, block in enumerate(given if isinstance(given, list) else [given], 1):
            if isinstance(block, dict):
                own = _key(place, f"{name}[{number}]")
                yield own, self.apply_size(block, own)
            else:
                self.mistakes[_key(place, name)] = f"must be a table, under the line [[{name}]]"

    def validate(self, kind: type[Model], table: Toml, place: str) -> Model | None:
        try:
            return kind.model_validate(table)
        except ValidationError as error:
            for fault in error.errors():
                name = str(fault["loc"][0])
                cause = fault["msg"].replace("Input should", "must")
                if fault["type"] == "extra_forbidden":
                    cause = f"no such key; {suggest_name(name, kind.model_fields)}"
                elif name == "kind" and kind is FigureLayout:
                    cause = (
                        f"needs a kind of figure; {suggest_name(str(table.get(name, '')), _KINDS)}"
                    )
                self.mistakes.setdefault(_key(place, name), cause)
            return None

    def read_lists(self, table: Toml, keys: dict[str, str], place: str) -> SettingLists:
        values = {}
        for name, value in table.items():
            try:
                texts = _Values(values=value).values
                values[name] = tuple(
                    dict.fromkeys(_list_victims(texts) if name == "victim" else texts)
                )
            except ValidationError:
                first = value[0] if isinstance(value, list) and value else value
                is_table = isinstance(first, dict)
                self.mistakes[keys[name]] = (
                    f"no such table; {suggest_name(name, SECTIONS[2:])}"
                    if is_table
                    else "must be a text, a number, true or false, or a list of one or more of them"
                )
            if not all(text.strip() for text in values.get(name, ())):
                self.mistakes[keys[name]] = "is empty: give a value, or leave the key out"
        return SettingLists(values, keys, place)

    def read_evaluations(self, table: Toml, place: str) -> Iterator[SettingLists]:
        for own, block in self.list_tables(table, "evaluate", place):
            yield self.read_lists(block, {name: _key(own, name) for name in block}, own)

    def read_grid(
        self, shared: Toml, evaluations: tuple[SettingLists, ...], place: str, own: Toml
    ) -> Grid:
        if "evaluate" in own:
            evaluations = tuple(self.read_evaluations(own, place))
        if own.keys() & _INPUTS:
            shared = {name: value for name, value in shared.items() if name not in _INPUTS}
        table = {name: value for name, value in (shared | own).items() if name != "evaluate"}
        keys = {name: _key(place, name) if name in own else name for name in table}
        is_valid = self.validate(GridOptions, shared, "") and self.validate(GridOptions, own, place)
        options = GridOptions.model_validate(table if is_valid else {})
        settings = {
            name: value for name, value in table.items() if name not in GridOptions.model_fields
        }
        return Grid(options, self.read_lists(settings, keys, place), evaluations)


_KINDS = get_args(FigureKind)
_INPUTS = {"meshes", "cases"}
