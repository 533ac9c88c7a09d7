"""The registry of actions, from which key bindings, footers, the palette and the help are made."""

from dataclasses import dataclass

from textual.binding import Binding, BindingType

from meshwb.workbench.tui.session import PageName

NO_COMMAND = ""
"""The `command` of an action that changes only what the screen shows."""

KEY_NAMES = {"left": "←", "right": "→", "up": "↑", "down": "↓", "escape": "esc", "comma": ","}


@dataclass(frozen=True)
class Action:
    """Something that the user can do with a key, from the palette or with a click."""

    keys: str
    """Textual key names, separated by spaces. The footer shows the first."""
    call: str
    """The Textual action to run on the page."""
    title: str
    command: str
    """The equivalent on the command line, after `meshwb`."""
    hint: str = ""
    """The action's word in the footer. Without one, the footer leaves it out."""

    @property
    def key_names(self) -> list[str]:
        """The keys as they are shown to the user."""
        return [KEY_NAMES.get(key, key).replace("ctrl+", "^") for key in self.keys.split()]


ATTACK_MESHES = Action(
    "n", "new_attack", "Attack this or the marked shapes", "attack SHAPE", "attack"
)
BACK = Action("escape", "back", "Back, or clear filter or marks", NO_COMMAND)
HELP = Action("? f1", "help", "Help", "--help")
PALETTE = Action(": ctrl+p", "palette", "Find an action by name", NO_COMMAND)

EVERYWHERE = (
    Action("1", "app.go('library')", "Library", "data list"),
    Action("2", "app.go('queue')", "Queue", "jobs"),
    Action("3", "app.go('results')", "Results", "results RUN"),
    Action("4", "app.go('models')", "Models", "models"),
    Action("5", "app.open_tab('report')", "Report", "report RUN"),
    Action("N", "app.go('attack')", "Return to the attack form", "attack SHAPE"),
    Action("U", "new_audit", "Audit a model's robust accuracy", "audit SHAPE"),
    Action("+", "enlarge", "Enlarge each pane in turn", NO_COMMAND),
    Action("S", "sessions", "Switch, start or delete a session", "sessions"),
    Action("T", "app.toggle_theme", "Light or dark theme", NO_COMMAND),
    Action("W", "worker_log", "Show the worker's log", "log"),
    BACK,
    PALETTE,
    HELP,
    Action("q ctrl+c", "app.quit", "Quit; runs continue", NO_COMMAND),
)

TABLE = (
    Action("down j", "cursor(1)", "Next row", NO_COMMAND),
    Action("up k", "cursor(-1)", "Previous row", NO_COMMAND),
    Action("pagedown", "turn_page(1)", "Next page", NO_COMMAND),
    Action("pageup", "turn_page(-1)", "Previous page", NO_COMMAND),
    Action("home g", "jump(-1)", "First row", NO_COMMAND),
    Action("end G", "jump(1)", "Last row", NO_COMMAND),
    Action("tab", "app.focus_next", "Next pane", NO_COMMAND),
    Action("/", "filter", "Filter by words; -word excludes", NO_COMMAND, "filter"),
    Action(".", "sort(1)", "Sort by the next column", NO_COMMAND),
    Action("comma", "sort(-1)", "Sort by the previous column", NO_COMMAND),
    Action("-", "reverse", "Reverse the order", NO_COMMAND),
)

MARKS = (
    Action("space", "mark", "Mark this row", NO_COMMAND, "mark"),
    Action("A ctrl+a", "mark_all", "Mark all listed rows", NO_COMMAND),
)

CAMERA = (
    Action("left", "move_camera(15, 0, 1)", "Rotate the shape left", NO_COMMAND),
    Action("right", "move_camera(-15, 0, 1)", "Rotate the shape right", NO_COMMAND, "rotate"),
    Action("w shift+up", "move_camera(0, 15, 1)", "Raise the camera", NO_COMMAND),
    Action("s shift+down", "move_camera(0, -15, 1)", "Lower the camera", NO_COMMAND),
    Action("z", "move_camera(0, 0, 1.25)", "Zoom in", NO_COMMAND),
    Action("Z", "move_camera(0, 0, 0.8)", "Zoom out", NO_COMMAND),
    Action("0", "reset_camera", "Reset the view", NO_COMMAND),
)

VIEW = (
    Action("v", "view", "Open the 3D viewer", "view RUN", "viewer"),
    Action("P", "picture", "Save a PNG from the 3D viewer", "view RUN --screenshot FILE"),
)
HEAT_MAP = Action("m", "next_map", "Next heat map", "view RUN --map NAME", "map")
WALK = Action("o", "next_walk", "Next saved random walk, or none", "view RUN --walk N")
STEP = (
    Action("]", "step(1)", "Next shape", NO_COMMAND),
    Action("[", "step(-1)", "Previous shape", NO_COMMAND),
)
OPEN = Action("enter", "open", "Open the run's results", "results RUN", "results")
CLONE = Action("c", "clone", "Edit a copy of this run", "clone RUN", "clone")
COPY = Action("y", "copy", "Copy the command for this run", "results RUN")
COMPARE = Action("d", "compare", "Compare the marked runs", "diff RUN RUN", "compare")
RETRY = Action("r", "retry", "Retry failed or stopped shapes", "retry RUN", "retry")
DELETE = Action("D", "delete", "Delete the run and its results", "delete RUN")
RENAME = Action("a", "rename", "Name this or the marked runs", "rename RUN NAME")
EXPORT = Action(
    "e", "export", "Export shapes, prints or a bundle", "export RUN --out DIR", "export"
)
EVALUATE = Action("E", "evaluate", "Evaluate: model, defence or scan", "evaluate RUN")
BLANK_ATTACK = Action("n", "new_attack", "New attack", "attack SHAPE")


def _form_actions(command: str) -> tuple[Action, ...]:
    return (
        Action("enter", "submit", "Queue", command, "queue"),
        Action("down tab", "field(1)", "Next field", NO_COMMAND, "next"),
        Action("up shift+tab", "field(-1)", "Previous field", NO_COMMAND),
        Action("right", "choose(1)", "Next choice", NO_COMMAND, "choose"),
        Action("left", "choose(-1)", "Previous choice", NO_COMMAND),
        Action("ctrl+y", "copy", "Copy the command", command, "copy"),
        Action("ctrl+r", "reset", "Reset every setting", NO_COMMAND, "reset"),
    )


RESULT = (
    HEAT_MAP,
    WALK,
    *VIEW,
    Action("i", "provenance", "Threat model and provenance", "results RUN", "provenance"),
    Action("a", "sweep", "Success rate by angle", "view RUN --sweep"),
    *STEP,
    CLONE,
    EXPORT,
    EVALUATE,
    COPY,
    RETRY,
    BLANK_ATTACK,
    *TABLE,
    *CAMERA,
)

PAGES: dict[PageName, tuple[Action, ...]] = {
    "library": (
        ATTACK_MESHES,
        Action("enter", "open", "Attack, or open the data set", "attack SHAPE"),
        Action("a", "add", "Add a folder, file or archive", "data add PATH", "add"),
        Action("D", "remove", "Unlist this data set", "data remove NAME"),
        Action("]", "step(1)", "Next data set", NO_COMMAND),
        Action("[", "step(-1)", "Previous data set", NO_COMMAND),
        Action(
            "m",
            "choose_victim",
            "Choose the predicting model",
            "predict SHAPE --victim V",
            "model",
        ),
        Action("i", "inspect", "Inspect and classify all listed", "inspect SHAPE"),
        *VIEW,
        *MARKS,
        *TABLE,
        *CAMERA,
    ),
    "queue": (
        OPEN,
        Action("p", "pause", "Pause or resume", "pause RUN", "pause"),
        Action("u", "resume", "Resume", "resume RUN"),
        Action("x", "cancel", "Cancel; finished shapes are kept", "cancel RUN", "cancel"),
        RETRY,
        Action("R", "retry_failed", "Retry every run with failures", "retry --failed"),
        Action("K", "move('up')", "Run sooner", "move RUN up"),
        Action("J", "move('down')", "Run later", "move RUN down"),
        Action("F", "move('top')", "Run first", "move RUN top"),
        Action("l", "log", "Enlarge the log", "log RUN", "log"),
        Action("L", "log_scale", "Logarithmic scale", NO_COMMAND),
        Action("t", "next_plots", "Next page of curves", NO_COMMAND),
        *STEP,
        BLANK_ATTACK,
        CLONE,
        EVALUATE,
        COMPARE,
        COPY,
        RENAME,
        DELETE,
        *VIEW,
        Action("space", "mark", "Mark this run and overlay its curves", NO_COMMAND, "overlay"),
        MARKS[1],
        *TABLE,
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
        RENAME,
        DELETE,
        BLANK_ATTACK,
        MARKS[1],
        *TABLE,
        *CAMERA,
    ),
    "models": (
        Action("n enter", "new_attack", "Attack this model", "attack SHAPE --victim V", "attack"),
        Action("t", "app.go('train')", "Train a new model", "train ARCHITECTURE", "train"),
        Action("H", "harden", "Harden it by adversarial training", "harden --victim V", "harden"),
        Action("i", "imitate", "Train a surrogate (imitator)", "imitate --victim V", "imitate"),
        Action(
            "m", "use", "Show its predictions in the library", "predict SHAPE --victim V", "predict"
        ),
        Action("y", "copy", "Copy the command that trained it", "models show NAME"),
        Action("D", "remove", "Delete this model", "models remove NAME"),
        *TABLE,
    ),
    "report": (
        Action("enter", "open", "Open this cell's shapes", "results RUN", "shapes"),
        Action("right l", "column(1)", "Next column", NO_COMMAND),
        Action("left h", "column(-1)", "Previous column", NO_COMMAND),
        Action("s", "topic", "Choose the runs, or a study", "report STUDY", "study"),
        Action("r", "queue_study", "Queue the study's missing runs", "study STUDY", "run"),
        Action("]", "step(1)", "Next table", NO_COMMAND, "table"),
        Action("[", "step(-1)", "Previous table", NO_COMMAND),
        Action("f", "next_figure", "Next figure", NO_COMMAND, "figure"),
        Action("t", "next_plots", "Next page of the figure", NO_COMMAND),
        Action("e", "export", "Export tables and figures", "report RUN --out PATH", "export"),
        Action("y", "copy", "Copy this report's command", "report RUN", "copy"),
        BLANK_ATTACK,
        *TABLE,
    ),
    "attack": _form_actions("attack SHAPE"),
    "audit": _form_actions("audit SHAPE"),
    "evaluate": _form_actions("evaluate RUN"),
    "train": _form_actions("train ARCHITECTURE"),
    "imitate": _form_actions("imitate --victim V"),
    "harden": _form_actions("harden --victim V"),
    "result": RESULT,
    "cell": RESULT,
    "compare": (
        HEAT_MAP,
        WALK,
        *VIEW,
        Action("f", "metrics", "Enlarge settings and metrics", "diff RUN RUN", "metrics"),
        *STEP,
        Action("y", "copy", "Copy this comparison's command", "diff RUN RUN"),
        BLANK_ATTACK,
        *TABLE,
        *CAMERA,
    ),
}


def page_actions(page: PageName) -> tuple[Action, ...]:
    """Return a page's own actions, followed by those that work everywhere."""
    return PAGES[page] + EVERYWHERE


def page_bindings(page: PageName) -> list[BindingType]:
    """Return a page's key bindings. They have priority, so keys typed ahead act in order."""
    return [
        Binding(key, action.call, priority=True)
        for action in page_actions(page)
        for key in action.keys.split()
    ]
