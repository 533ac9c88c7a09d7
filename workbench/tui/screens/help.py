"""The help and the command palette, both made from the registry of actions."""

from collections.abc import Callable, Iterable

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from meshwb.workbench.tui import actions
from meshwb.workbench.tui.actions import Action
from meshwb.workbench.tui.screens.dialogs import Notice, Picker
from meshwb.workbench.tui.session import PageName
from meshwb.workbench.tui.text import sections, with_keys
from meshwb.workbench.tui.widgets.table import Cell, Column, Rows

FORM = (
    "A blank field stands at the default shown in it. A list such as `0,1,2` makes a run for each "
    "value. The form is kept until you change it."
)
ABOUT: dict[PageName, str] = {
    "library": "Your meshes, their health, and what a model calls them. `n` then `enter` attacks "
    "the marked ones. A prediction marked ✗ differs from the label.",
    "queue": "Runs go on after you quit. Success in the curves is provisional: the verdict comes "
    "from fresh draws of the saved mesh. A dotted line is a restart.",
    "results": "Finished work, run by run. Mark runs, and press `d` to compare them or `R` for "
    "their report.",
    "models": "The classifiers that can be attacked, and the imitators that `walk` works on. "
    "`meshwb models add FILE --name NAME` imports a checkpoint of your own.",
    "report": "Tables and curves of runs or of a study. Brackets hold 95% intervals over meshes. A "
    "cell marked ! lacks results, or cannot be compared: the notes say why.",
    "attack": FORM,
    "evaluate": FORM,
    "train": FORM,
    "imitate": FORM,
    "result": "One mesh's verdict beside its cost. Distances are taken with the clean mesh scaled "
    "to the unit ball. Both meshes stand under one camera. In a sweep, a dotted line is "
    "the worst case, and × is where MaxOT searched.",
    "cell": "The meshes behind a cell of the report, under every seed. Those that its figure "
    "leaves out, such as the already misclassified, are listed too.",
    "compare": "Runs, the settings in which they differ, and each mesh under all of them, with one "
    "camera and one heat scale.",
}
MOUSE = (
    "Click a tab, a key in the footer, a row, or a column's title to sort by it. Click left of a "
    "row to mark it, and twice on it to open it. Drag a mesh to turn it; the wheel zooms."
)


def help_notice(page: PageName) -> Notice:
    shared = {"Lists": actions.LISTS, "Meshes": actions.CAMERA}
    shared = {title: group for title, group in shared.items() if group[0] in actions.PAGES[page]}
    own = [one for one in actions.PAGES[page] if not any(one in group for group in shared.values())]
    content = sections(
        ("", with_keys(ABOUT[page], "none")),
        ("Here", _listed(own)),
        *((title, _listed(group)) for title, group in shared.items()),
        ("Everywhere", _listed(actions.EVERYWHERE)),
        ("Mouse", Text(MOUSE)),
    )
    notice = Notice(f"Help: {page}", content)
    notice.add_class("-large")
    return notice


def _listed(group: Iterable[Action]) -> RenderableType:
    grid = Table.grid(padding=(0, 1), expand=True)
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(ratio=1)
    grid.add_column(style="muted", justify="right", no_wrap=True)
    for action in group:
        grid.add_row(Text(" ".join(action.key_names)), Text(action.title), Text(action.twin))
    return grid


def palette(page: PageName, run: Callable[[Action], object]) -> Picker[Action]:
    columns: list[Column[Action]] = [
        Column("Action", lambda action: Cell(action.title)),
        Column("Key", lambda action: Cell(action.key_names[0], "key")),
        Column("meshwb …", lambda action: Cell(action.twin, "muted")),
    ]
    offered = [action for action in actions.actions_of(page) if action is not actions.PALETTE]
    picker = Picker("Actions", Rows(columns, offered, lambda action: action.keys), run)
    picker.add_class("-large")
    return picker
