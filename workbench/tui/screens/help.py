"""The help and the command palette, both made from the registry of actions."""

from collections.abc import Callable, Iterable

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from meshwb.workbench.tui import actions
from meshwb.workbench.tui.actions import Action
from meshwb.workbench.tui.screens.dialogs import Notice, Picker
from meshwb.workbench.tui.session import PageName
from meshwb.workbench.tui.text import highlight_keys, sections
from meshwb.workbench.tui.widgets.table import Cell, Column, Rows

FORM_HELP = (
    "A blank field uses the default shown in it. A list such as `0,1,2` queues one run for each "
    "value. The form keeps its values until you change them."
)
PAGE_HELP: dict[PageName, str] = {
    "library": "Your shapes, their defects, and a model's predictions. A prediction marked ✗ "
    "differs from the label. To attack the marked shapes, press `n` and then `enter`.",
    "queue": "Runs continue after you quit. The success curve is the attack's own estimate; the "
    "reported success rate is measured on the saved shape, with new random draws. A dotted line "
    "marks a restart.",
    "results": "Each run's attack success rate, robust accuracy and distortion. Mark runs, then "
    "press `d` to compare them or `R` for a report.",
    "models": "The classifiers that can be attacked, and the surrogates (imitators) that the "
    "`walk` attack uses. `meshwb models add FILE --name NAME` imports your own checkpoint. "
    "`tab` moves to the leaderboard, to which `meshwb leaderboard add MODEL` adds a row.",
    "report": "Tables and curves for some runs or a study. Brackets are 95% confidence intervals "
    "over shapes. A cell marked ! is incomplete or not comparable; the notes say why.",
    "attack": FORM_HELP,
    "audit": FORM_HELP,
    "evaluate": FORM_HELP,
    "train": FORM_HELP,
    "imitate": FORM_HELP,
    "harden": FORM_HELP,
    "result": "Each shape's outcome and distortion. Distances are measured with the clean shape "
    "scaled to the unit ball. Both shapes share one camera. In a sweep, the dotted line is the "
    "worst case, and × marks the transformations that MaxOT tried.",
    "cell": "The shapes of one report cell, for every seed. Shapes that its metric leaves out, "
    "such as those already misclassified, are listed too.",
    "compare": "The settings in which the runs differ, their metrics, and each shape as every run "
    "left it. All shapes share one camera and one colour scale.",
}
"""The introduction to each page's help."""
MOUSE_HELP = (
    "Click a tab, a key in the footer or a row. Click a column's title to sort by it, click left "
    "of a row to mark it, and double-click to open it. Drag a shape to rotate it; scroll to zoom."
)


def help_notice(page: PageName) -> Notice:
    """Build the help dialog for a page."""
    shared = {"Tables": actions.TABLE, "Shapes": actions.CAMERA}
    shared = {title: group for title, group in shared.items() if group[0] in actions.PAGES[page]}
    own = [one for one in actions.PAGES[page] if not any(one in group for group in shared.values())]
    content = sections(
        ("", highlight_keys(PAGE_HELP[page], "none")),
        ("This page", _action_table(own)),
        *((title, _action_table(group)) for title, group in shared.items()),
        ("Everywhere", _action_table(actions.EVERYWHERE)),
        ("Mouse", Text(MOUSE_HELP)),
    )
    notice = Notice(f"Help: {page}", content)
    notice.add_class("-large")
    return notice


def _action_table(group: Iterable[Action]) -> RenderableType:
    grid = Table.grid(padding=(0, 1), expand=True)
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(ratio=1)
    grid.add_column(style="muted", justify="right", no_wrap=True)
    for action in group:
        grid.add_row(Text(" ".join(action.key_names)), Text(action.title), Text(action.command))
    return grid


def palette(page: PageName, run: Callable[[Action], object]) -> Picker[Action]:
    """Build a searchable list of a page's actions, which calls `run` with the chosen one."""
    columns: list[Column[Action]] = [
        Column("Action", lambda action: Cell(action.title)),
        Column("Key", lambda action: Cell(action.key_names[0], "key")),
        Column("meshwb …", lambda action: Cell(action.command, "muted")),
    ]
    offered = [action for action in actions.page_actions(page) if action is not actions.PALETTE]
    picker = Picker("Actions", Rows(columns, offered, lambda action: action.keys), run)
    picker.add_class("-large")
    return picker
