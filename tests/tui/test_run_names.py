"""Naming runs, and keeping what identifies them in view on a small terminal."""

from meshwb.workbench.tui.screens.compare import label_runs
from meshwb.workbench.workspace.db.runs import get_run
from meshwb.workbench.workspace.run_selection import rename_runs
from tests.tui import fabric


async def test_a_run_is_named_and_the_report_opens_on_it(filled, visit):
    async with visit() as user:
        await user.presses("3")
        await user.sees("iso/paper")
        await user.presses("j", "a")
        await user.types("[b]mine")
        await user.presses("enter")
        await user.sees("2  [b]mine")
        assert get_run(filled, 2).name == "[b]mine"
        await user.presses("5")
        await user.sees("Run 2 ", "[b]mine")
        await user.presses("3", "A", "d")
        screen = await user.sees("CHAMFER", "#2 [b]mine")
        assert all(
            f"#{run} " in line for run, line in zip("124", screen.split("\n")[3:6], strict=True)
        )
        await user.presses("5")
        await user.sees("Runs 1-2, 4")


async def test_name_victim_and_budget_fit_80_columns(filled, visit):
    run = fabric.queue(filled, max_chamfer="0.005")
    rename_runs(filled, "ablation, no bend", [run])
    async with visit() as user:
        await user.presses("2")
        await user.sees("ablation, no bend  max_chamfer=0.005  pointnet-modelnet40")


def test_compared_runs_are_labelled_by_what_sets_them_apart(filled):
    runs = [get_run(filled, fabric.queue(filled, max_chamfer=limit)) for limit in ("0.1", "0.2")]
    assert label_runs(runs) == ["iso max_chamfer=0.1", "iso max_chamfer=0.2"]
