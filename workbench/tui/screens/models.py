"""The models page: the classifiers and their surrogates, their cards, and the leaderboard."""

from functools import partial
from typing import TYPE_CHECKING

from rich.columns import Columns
from rich.console import RenderableType
from rich.text import Text
from textual.app import ComposeResult

from meshwb.models.cards import Card
from meshwb.models.comparison import Comparison
from meshwb.workbench.reports.model_cards import model_facts
from meshwb.workbench.studies.leaderboard import leaderboard_file
from meshwb.workbench.tui.cells import MODEL_COLUMNS
from meshwb.workbench.tui.leaderboard_view import LeaderboardRow, describe_row, read_leaderboard
from meshwb.workbench.tui.screens.dialogs import copy_command
from meshwb.workbench.tui.screens.page import Page
from meshwb.workbench.tui.text import bullet_list, fraction_bar, key_value_table, sections
from meshwb.workbench.tui.widgets.pane import TextPane
from meshwb.workbench.tui.widgets.table import Rows, RowTable
from meshwb.workbench.tui.widgets.table_pane import TablePane
from meshwb.workbench.versioning import file_stamp
from meshwb.workbench.workspace.models import list_imitators, list_models, remove_model

if TYPE_CHECKING:
    from meshwb.workbench.tui.app import Workbench

NO_MODELS = "No models. `t` trains one, and `meshwb models add FILE --name NAME` imports one."


class ModelsPage(Page):
    """Lists the models and the leaderboard, and describes the row under the cursor."""

    NAME = "models"
    PANES = ("card", "main", "leaderboard")

    def __init__(self, workbench: "Workbench") -> None:
        super().__init__(workbench)
        self._models: TablePane[Card] = TablePane(
            self.session.table("models"), "Models", "main", fit_rows=True
        )
        self._leaderboard: TablePane[LeaderboardRow] = TablePane(
            self.session.table("leaderboard"), "Leaderboard", "leaderboard", fit_rows=True
        )
        self._card = TextPane("Card", id="card")
        self._describes_leaderboard = False
        self.add_poller(
            lambda: None,
            lambda _: read_leaderboard(self.workspace),
            self._show_leaderboard,
            self._leaderboard.show_message,
            stamp=lambda _: file_stamp(leaderboard_file(self.workspace)),
        )
        self.add_poller(
            lambda: None,
            self._read,
            lambda rows: self._models.table.set_rows(rows, NO_MODELS),
            self._models.show_message,
            stamp=lambda _: file_stamp(self.workspace.models),
        )

    def body(self) -> ComposeResult:
        """Lay out the list, the leaderboard and the card, from top to bottom."""
        yield self._models
        yield self._leaderboard
        yield self._card

    def _read(self, _: None) -> Rows[Card]:
        cards = [*list_models(self.workspace), *list_imitators(self.workspace)]
        return Rows(MODEL_COLUMNS, cards, lambda card: card.name)

    def _show_leaderboard(self, rows: Rows[LeaderboardRow]) -> None:
        self._leaderboard.display = bool(rows.rows)
        self._leaderboard.table.set_rows(rows, "")

    @property
    def _current_card(self) -> Card | None:
        """The card of the model under the cursor, in whichever list had the focus last."""
        if not self._describes_leaderboard:
            return self._models.table.current
        row = self._leaderboard.table.current
        cards = (each.item for each in self._models.table.all.rows)
        return next((card for card in cards if row and card.name == row.ranked.entry.victim), None)

    def on_descendant_focus(self) -> None:
        """Describe the row of the list that has gained the focus."""
        if isinstance(self.focused, RowTable):
            self._describes_leaderboard = self.listing is self._leaderboard
            self.on_row_table_changed()

    def on_row_table_changed(self) -> None:
        """Show the card of the model under the cursor, or the details of a leaderboard's row."""
        if self._describes_leaderboard and (row := self._leaderboard.table.current):
            self._card.label(f"{row.ranked.name}, defence: {row.ranked.entry.defense}")
            self._card.show(describe_row(row))
            return
        card = self._current_card
        self._card.label(card.name if card else "Card")
        self._card.show(_describe(card) if card else "")

    async def action_new_attack(self) -> None:
        """Open the attack form for this model or, for a surrogate, for its victim."""
        card = self._current_card
        if card and card.imitates:
            await self.open_attack_form(card.imitates.name, attack="walk", imitator=card.name)
        elif card:
            await self.open_attack_form(card.name)

    async def action_new_audit(self) -> None:
        """Open the audit form for this model."""
        if card := self._current_card:
            self.session.draft("audit").values["victim"] = _victim_name(card)
        await self.workbench.action_go("audit")

    async def action_imitate(self) -> None:
        """Open the form that trains a surrogate of this model."""
        if card := self._current_card:
            self.session.draft("imitate").values["victim"] = _victim_name(card)
            await self.workbench.action_go("imitate")

    async def action_harden(self) -> None:
        """Open the form that hardens this model."""
        if card := self._current_card:
            self.session.draft("harden").values["victim"] = _victim_name(card)
            await self.workbench.action_go("harden")

    async def action_open(self) -> None:
        """Open the attack form."""
        await self.action_new_attack()

    async def action_use(self) -> None:
        """Show this model's predictions in the library."""
        if card := self._current_card:
            self.session.victim = _victim_name(card)
            await self.workbench.action_go("library")

    def action_copy(self) -> None:
        """Copy the command that trained this model."""
        card = self._current_card
        if card and card.command:
            copy_command(self.app, card.command)
        else:
            self.workbench.notify_info("This model's card records no training command.")

    def action_remove(self) -> None:
        """Delete this model, after confirmation."""
        if card := self._current_card:
            question = f"Delete the model {card.name}? This cannot be undone."
            self.confirm("delete", question, partial(remove_model, self.workspace, card.name))


def _victim_name(card: Card) -> str:
    return card.imitates.name if card.imitates else card.name


def _describe(card: Card) -> RenderableType:
    width = min(max(map(len, card.classes)), 20)
    scores = [
        Text.assemble(
            f"{name:{width}.{width}} ",
            fraction_bar(correct / total, 6, "accent"),
            (f" {correct}/{total}", "muted"),
        )
        for name, (correct, total) in card.per_class.items()
        if total
    ]
    return sections(
        ("", _describe_comparison(card.comparison) if card.comparison else None),
        ("", bullet_list(card.all_warnings)),
        ("", key_value_table(row for row in model_facts(card).items() if row[1])),
        (
            "Accuracy by class" if scores else "Classes",
            Columns(scores or map(Text, card.classes), padding=(0, 3), column_first=True),
        ),
    )


def _describe_comparison(comparison: Comparison) -> RenderableType:
    heading = [Text(title, "key") for title in comparison.COLUMNS]
    return key_value_table([heading, *comparison.format_rows()])
