import string
from functools import partial

import pytest
from rich.segment import Segment
from textual import events

from meshwb.core.errors import InputError, MeshwbError
from meshwb.workbench import tui
from meshwb.workbench.jobs.worker.launch import WorkerStatus
from meshwb.workbench.tui.app import Workbench
from meshwb.workbench.tui.filters import AsciiFilter
from meshwb.workbench.tui.session import Session
from meshwb.workbench.workspace.db.runs import get_run
from meshwb.workbench.workspace.sessions import list_sessions, load_session, save_session


async def is_saved(user):
    app = user.app
    await user.waits(
        lambda: Session.restore(load_session(app.workspace, app.session_name)) == app.session
    )


async def test_a_session_returns_with_screen_filter_marks_and_form(filled, visit):
    async with visit() as user:
        await user.sees("bowl_1")
        await user.presses("T", "/", *"cone", "enter", "-", "space", "n", "down", "down", "down")
        await user.presses("down", *"lam")
        await user.sees("--target lam")
        await is_saved(user)
    async with visit() as user:
        await user.sees("▸ Target", "meshwb attack samples/cone_2 --target lam")
        await user.presses("escape")
        await user.sees("2 of 4 · 1 marked", "● cone_2")
        assert user.app.theme == "light"


async def test_a_change_of_page_is_drawn_even_if_no_timer_fires(filled, visit, monkeypatch):
    """Textual drops a timer if the process is suspended for longer than its delay."""
    async with visit() as user:
        await user.sees("bowl_1")
        set_timer = user.app.set_timer
        monkeypatch.setattr(user.app, "set_timer", partial(set_timer, pause=True))
        await user.presses("4")
        await user.sees("pointnet-modelnet40")
        assert user.app._batch_count == 0


def test_a_damaged_part_of_a_session_loses_only_itself():
    session = Session.restore({"page": "gone", "theme": "light", "camera": 7, "later": 1})
    assert session == Session(theme="light")


async def test_sessions_are_named_switched_and_deleted(filled, visit):
    save_session(filled, "old", {})
    async with visit() as user:
        await user.presses("3", "S")
        await user.sees("Sessions", "old")
        await user.presses(*"old", "ctrl+d", "y")
        await user.waits(lambda: "old" not in list_sessions(filled))
        await user.presses("S")
        await user.sees("current")
        user.types_ahead(*"paper/2", "enter")
        await user.waits(lambda: user.app.return_value == "paper/2")
    async with visit(session="paper/2") as user:
        await user.sees("paper/2", "─ Results ─")


async def test_two_terminals_share_the_queue_and_keep_their_own_place(filled, visit):
    async with visit(session="a") as first, visit(session="b") as second:
        await first.presses("2")
        await second.presses("2", "j", "p")
        await first.sees("‖ paused")
        assert (first.app.screen.run.id, second.app.screen.run.id) == (4, 5)


async def test_every_character_typed_ahead_reaches_the_input_before_enter(filled, visit):
    text = string.punctuation + "q 1Né椅"
    async with visit() as user:
        user.types_ahead("/", *text, "enter", "2")
        await user.sees("Curves")
        assert user.app.session.table("library/samples").filter == text


async def test_help_and_the_palette(filled, visit):
    async with visit() as user:
        await user.presses("2", "j", "?")
        await user.sees("Help: queue", "Run sooner", "move RUN up")
        await user.presses("escape", ":", *"cancel;")
        await user.sees("cancel RUN", without=["Run sooner"])
        await user.presses("enter")
        await user.sees("Cancel run 5?")
        await user.presses("y")
        await user.waits(lambda: get_run(filled, 5).state == "cancelled")


async def test_the_mouse_reaches_tabs_rows_marks_columns_fields_and_keys(filled, visit):
    async with visit() as user:
        await user.clicks("vase_1", shift=-2)
        await user.sees("● vase_1", "─ vase_1 ─")
        await user.clicks("PREDICTED")
        await user.sees("PREDICTED▲")
        await user.clicks("n attack")
        await user.clicks("‹ default")
        await user.sees("meshwb attack samples/vase_1 --preset paper")
        await user.clicks("1 Library")
        await user.sees("Data sets")
        before = user.app.session.camera
        user.app.post_message(events.MouseMove(None, 60, 8, 3, 0, 1, False, False, False, 60, 8))
        await user.waits(lambda: user.app.session.camera == before.moved(turn=-15))
        await user.clicks("3 Results")
        await user.clicks("2  iso", times=2)
        await user.sees("Run 2 · iso", "FOOLED")


async def test_the_worker_shows_its_device_and_memory(workspace, visit, monkeypatch):
    status = WorkerStatus(pid=7, host="here", memory=1_500_000_000, devices={"cuda:0": 7 * 10**9})
    monkeypatch.setattr("meshwb.workbench.tui.app.worker_status", lambda workspace: status)
    async with visit() as user:
        await user.sees("4 Models", "● cuda:0 7.0 GB · RAM 1.5 GB")


async def test_no_color_sends_no_colour_and_still_shows_the_cursor(filled, visit, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    async with visit() as user:
        await user.presses("3", "enter")
        await user.sees("FOOLED", "displacement 0 .", "%@", without=["▀"])
        parts = [part for strip in user.strips() for part in strip if part.style]
    colours = {colour for part in parts for colour in (part.style.color, part.style.bgcolor)}
    assert all(colour is None or colour.is_default for colour in colours)
    assert any(part.style.reverse and "bowl_1" in part.text for part in parts)


async def test_in_ascii_every_sign_has_a_likeness(filled, visit):
    async with visit(only_ascii=True) as user:
        for keys, text in (
            ([], "+- Data sets -"),
            (["2"], "> running"),
            (["5"], "Budget"),
            (["3", "enter"], "displacement 0 ."),
            (["n"], "> Shapes"),
        ):
            await user.presses(*keys)
            screen = await user.sees(text)
            assert screen.isascii() and "?" not in screen.replace("? help", "")


def test_ascii_keeps_the_width_of_any_name():
    [part] = AsciiFilter().apply([Segment("模é ⠁⡀⡇")], None)
    assert part.text == "??e '.:"
    parts = AsciiFilter().apply([Segment("L∞ budget    1"), Segment("L∞")], None)
    assert [part.text for part in parts] == ["Linf budget  1", "Li"]


async def test_a_sent_form_is_left_before_its_run_exists(workspace, visit, monkeypatch):
    def submit(workspace, plan):
        pages.append(load_session(workspace, "default")["page"])
        raise InputError("the queue", "is locked")

    pages = []
    monkeypatch.setattr("meshwb.workbench.tui.screens.new_run.submit", submit)
    async with visit() as user:
        await user.presses("n", "enter")
        await user.sees("Not queued")
        await is_saved(user)
    assert [*pages, load_session(workspace, "default")["page"]] == ["queue", "attack"]


@pytest.mark.parametrize("size", [(1, 1), (30, 8)])
async def test_a_tiny_terminal_harms_nothing(filled, visit, size):
    async with visit(size) as user:
        await user.presses("n", "escape", "2", "4", "?", "escape", "3", "enter")
        await user.pilot.resize_terminal(80, 24)
        await user.sees("FOOLED", "▀", "4 Models")


def test_a_fault_reaches_the_command_line_as_an_error(workspace, monkeypatch, capfd):
    def fail(self, name):
        raise RuntimeError("a bug" + ", and more" * 30 + ".")

    monkeypatch.setattr(Workbench, "_make_page", fail)
    monkeypatch.setattr(Workbench, "run", lambda app, run=Workbench.run: run(app, headless=True))
    for tuning in ("gc.freeze", "gc.set_threshold", "sys.setswitchinterval"):
        monkeypatch.setattr(tuning, lambda *_: None)
    with pytest.raises(MeshwbError, match=r"\(RuntimeError: a bug(, and more){30}\.\)") as caught:
        tui.run(workspace)
    assert "in fail" in caught.value.__notes__[0]
    assert "Traceback" not in "".join(capfd.readouterr())


async def test_the_clock_and_the_keys_wait_for_a_screen_that_is_still_being_built(filled, visit):
    async with visit() as user:
        building = user.app.switch_mode("queue")
        user.app._poll()
        await building
        await user.sees("step 70 of 100")
        await user.app.run_action("palette", user.app.screen)
        for letter in "sooner":
            await user.app.on_event(events.Key(letter, letter))
        await user.sees("Run sooner", "│ sooner", without=["Run later"])
