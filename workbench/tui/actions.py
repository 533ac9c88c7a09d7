"""Every action of the interface. Keys, the footer, the palette and the help all come from here."""

from dataclasses import dataclass

from textual.binding import Binding, BindingType

from meshwb.workbench.tui.session import PageName

LOOKING = ""
"""The twin of an action that changes only what the screen shows."""

KEY_NAMES = {"left": "←", "right": "→", "up": "↑", "down": "↓", "escape": "esc", "comma": ","}


@dataclass(frozen=True)
class Action:
    keys: str
    """Separated by spaces; the first is the one shown in the footer."""
    call: str
    """A Textual action on the page."""
    title: str
    twin: str
    """The same on the command line, after `meshwb`."""
    hint: str = ""
    """Its word in the footer, if it has a place there."""

    @property
    def key_names(self) -> list[str]:
        return [KEY_NAMES.get(key, key).replace("ctrl+", "^") for key in self.keys.split()]


NEW = Action("n", "new_attack", "Attack this mesh, or the marked", "attack MESH", "attack")
BACK = Action("escape", "back", "Back, or drop filter or marks", LOOKING)
HELP = Action("? f1", "help", "Help", "--help")
PALETTE = Action(": ctrl+p", "palette", "Find an action by name", LOOKING)

EVERYWHERE = (
    Action("1", "app.go('library')", "Library", "data list"),
    Action("2", "app.go('queue')", "Queue", "jobs"),
    Action("3", "app.go('results')", "Results", "results RUN"),
    Action("4", "app.go('models')", "Models", "models"),
    Action("5", "app.go('report')", "Report", "report RUN"),
    Action("N", "app.go('attack')", "The attack form, as it was left", "attack MESH"),
    Action("+", "enlarge", "Enlarge each pane in turn", LOOKING),
    Action("S", "sessions", "Switch, start or delete a session", "sessions"),
    Action("T", "app.toggle_theme", "Light or dark theme", LOOKING),
    Action("W", "worker_log", "The worker's own log", "log"),
    BACK,
    PALETTE,
    HELP,
    Action("q ctrl+c", "app.quit", "Quit; runs go on", LOOKING),
)

LISTS = (
    Action("down j", "cursor(1)", "Next row", LOOKING),
    Action("up k", "cursor(-1)", "Previous row", LOOKING),
    Action("pagedown", "turn_page(1)", "Next page", LOOKING),
    Action("pageup", "turn_page(-1)", "Previous page", LOOKING),
    Action("home g", "jump(-1)", "First row", LOOKING),
    Action("end G", "jump(1)", "Last row", LOOKING),
    Action("tab", "app.focus_next", "Next pane", LOOKING),
    Action("/", "filter", "Filter by words; -word leaves rows out", LOOKING, "filter"),
    Action(".", "sort(1)", "Sort by the next column", LOOKING),
    Action("comma", "sort(-1)", "Sort by the previous column", LOOKING),
    Action("-", "reverse", "Reverse the order", LOOKING),
)

MARKS = (
    Action("space", "mark", "Mark this row", LOOKING, "mark"),
    Action("A ctrl+a", "mark_all", "Mark all listed rows", LOOKING),
)

CAMERA = (
    Action("left", "move_camera(15, 0, 1)", "Turn the mesh left", LOOKING),
    Action("right", "move_camera(-15, 0, 1)", "Turn the mesh right", LOOKING, "turn"),
    Action("w shift+up", "move_camera(0, 15, 1)", "Look from higher up", LOOKING),
    Action("s shift+down", "move_camera(0, -15, 1)", "Look from lower down", LOOKING),
    Action("z", "move_camera(0, 0, 1.25)", "Zoom in", LOOKING),
    Action("Z", "move_camera(0, 0, 0.8)", "Zoom out", LOOKING),
    Action("0", "reset_camera", "Reset the view", LOOKING),
)

VIEW = (
    Action("v", "view", "Open the 3D viewer", "view RUN", "viewer"),
    Action("P", "picture", "Save a PNG from the 3D viewer", "view RUN --screenshot FILE"),
)
HEAT_MAP = Action("m", "next_map", "Next heat map", "view RUN --map NAME", "map")
WALK = Action("o", "next_walk", "Next saved walk, or none", "view RUN --walk N")
STEP = (
    Action("]", "step(1)", "Next mesh", LOOKING),
    Action("[", "step(-1)", "Previous mesh", LOOKING),
)
OPEN = Action("enter", "open", "Open the run's results", "results RUN", "results")
CLONE = Action("c", "clone", "Edit a copy of this run", "clone RUN", "clone")
COPY = Action("y", "copy", "Copy the command for this run", "results RUN")
COMPARE = Action("d", "compare", "Compare the marked runs", "diff RUN RUN", "compare")
RETRY = Action("r", "retry", "Retry what failed or stopped", "retry RUN", "retry")
DELETE = Action("D", "delete", "Delete the run and its results", "delete RUN")
EXPORT = Action("e", "export", "Export: meshes, prints, a bundle", "export RUN --out DIR", "export")
EVALUATE = Action("E", "evaluate", "Judge again: model, defence, scan", "evaluate RUN")
BLANK = Action("n", "new_attack", "New attack", "attack MESH")


def _form(twin: str) -> tuple[Action, ...]:
    return (
        Action("enter", "submit", "Queue", twin, "queue"),
        Action("down tab", "field(1)", "Next field", LOOKING, "next"),
        Action("up shift+tab", "field(-1)", "Previous field", LOOKING),
        Action("right", "choose(1)", "Next choice", LOOKING, "choose"),
        Action("left", "choose(-1)", "Previous choice", LOOKING),
        Action("ctrl+y", "copy", "Copy the command", twin, "copy"),
        Action("ctrl+r", "reset", "Reset every setting", LOOKING, "reset"),
    )


MESHES = (
    HEAT_MAP,
    WALK,
    *VIEW,
    Action("i", "provenance", "Enlarge threat and provenance", "results RUN", "provenance"),
    Action("a", "sweep", "Enlarge success against angle", "view RUN --sweep"),
    *STEP,
    CLONE,
    EXPORT,
    EVALUATE,
    COPY,
    RETRY,
    BLANK,
    *LISTS,
    *CAMERA,
)

PAGES: dict[PageName, tuple[Action, ...]] = {
    "library": (
        NEW,
        Action("enter", "open", "Attack; on a data set, enter it", "attack MESH"),
        Action("a", "add", "Add a folder, file or archive", "data add PATH", "add"),
        Action("D", "remove", "Take this data set off the list", "data remove NAME"),
        Action("]", "step(1)", "Next data set", LOOKING),
        Action("[", "step(-1)", "Previous data set", LOOKING),
        Action(
            "m",
            "choose_victim",
            "Choose the model that predicts",
            "predict MESH --victim V",
            "model",
        ),
        Action("i", "survey", "Inspect and classify all listed", "inspect MESH"),
        *VIEW,
        *MARKS,
        *LISTS,
        *CAMERA,
    ),
    "queue": (
        OPEN,
        Action("p", "pause", "Pause, or resume what is paused", "pause RUN", "pause"),
        Action("u", "resume", "Resume", "resume RUN"),
        Action("x", "cancel", "Cancel; finished meshes are kept", "cancel RUN", "cancel"),
        RETRY,
        Action("R", "retry_failed", "Retry every run with failures", "retry --failed"),
        Action("K", "move('up')", "Run sooner", "move RUN up"),
        Action("J", "move('down')", "Run later", "move RUN down"),
        Action("F", "move('top')", "Run first", "move RUN top"),
        Action("l", "log", "Enlarge the log", "log RUN", "log"),
        Action("L", "log_scale", "Logarithmic scale", LOOKING),
        Action("t", "next_terms", "More curves, where not all fit", LOOKING),
        *STEP,
        BLANK,
        CLONE,
        EVALUATE,
        COMPARE,
        COPY,
        DELETE,
        *VIEW,
        Action("space", "mark", "Mark this run and overlay its curves", LOOKING, "overlay"),
        MARKS[1],
        *LISTS,
        *CAMERA,
    ),
    "results": (
        OPEN,
        MARKS[0],
        COMPARE,
        Action("R", "report", "Report on the marked runs", "report RUN", "report"),
        EXPORT,
        *VIEW,
        CLONE,
        EVALUATE,
        HEAT_MAP,
        WALK,
        COPY,
        RETRY,
        DELETE,
        BLANK,
        MARKS[1],
        *LISTS,
        *CAMERA,
    ),
    "models": (
        Action("n enter", "new_attack", "Attack this model", "attack MESH --victim V", "attack"),
        Action("t", "app.go('train')", "Train a new model", "train ARCHITECTURE", "train"),
        Action("i", "imitate", "Train an imitator of it", "imitate --victim V", "imitate"),
        Action(
            "m", "use", "Show its predictions in the library", "predict MESH --victim V", "predict"
        ),
        Action("y", "copy", "Copy the command that trained it", "models show NAME"),
        Action("D", "remove", "Delete this model", "models remove NAME"),
        *LISTS,
    ),
    "report": (
        Action("enter", "open", "Open this cell's meshes", "results RUN", "meshes"),
        Action("right l", "column(1)", "Next column", LOOKING),
        Action("left h", "column(-1)", "Previous column", LOOKING),
        Action("s", "topic", "Choose the runs, or a study", "report STUDY", "study"),
        Action("r", "queue_study", "Run what the study lacks", "study STUDY", "run"),
        Action("]", "step(1)", "Next table", LOOKING, "table"),
        Action("[", "step(-1)", "Previous table", LOOKING),
        Action("f", "next_figure", "Next figure", LOOKING, "figure"),
        Action("t", "next_terms", "More panels, where not all fit", LOOKING),
        Action("e", "export", "Export tables and figures", "report RUN --out PATH", "export"),
        Action("y", "copy", "Copy this report's command", "report RUN", "copy"),
        BLANK,
        *LISTS,
    ),
    "attack": _form("attack MESH"),
    "evaluate": _form("evaluate RUN"),
    "train": _form("train ARCHITECTURE"),
    "imitate": _form("imitate --victim V"),
    "result": MESHES,
    "cell": MESHES,
    "compare": (
        HEAT_MAP,
        WALK,
        *VIEW,
        Action("f", "figures", "Enlarge the settings and figures", "diff RUN RUN", "figures"),
        *STEP,
        Action("y", "copy", "Copy this comparison's command", "diff RUN RUN"),
        BLANK,
        *LISTS,
        *CAMERA,
    ),
}


def actions_of(page: PageName) -> tuple[Action, ...]:
    return PAGES[page] + EVERYWHERE


def bindings_of(page: PageName) -> list[BindingType]:
    """With priority, so that keys typed ahead of the screen still act in their order."""
    return [
        Binding(key, action.call, priority=True)
        for action in actions_of(page)
        for key in action.keys.split()
    ]
