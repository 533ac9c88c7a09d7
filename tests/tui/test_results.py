from meshwb.core.errors import MeshwbError
from meshwb.workbench.jobs import actions
from meshwb.workbench.jobs.queue import get_run
from meshwb.workbench.workspace.results import ATTACKED


async def test_every_mesh_opens_with_its_verdict_cost_or_cause(filled, visit):
    async with visit() as user:
        await user.presses("3", "end")
        await user.sees("Run 1", "2/3  66.7% [")
        await user.presses("enter")
        await user.sees("✓ FOOLED", "Chamfer        0.004", "clean bowl", "attacked lamp", "91%")
        await user.presses("]", "]")
        await user.sees("✗ NOT FOOLED", "2 of 32")
        await user.presses("]")
        await user.sees("! REFUSED", "ends in the middle of a face")
        await user.presses("home", "i")
        await user.sees("sha256 9f2c9f2c9f2c", "$ meshwb attack samples", "handles")
        await user.presses("escape", "escape")
        await user.sees("─ Results ─")


async def test_heat_maps_come_in_turn_with_those_that_the_attack_saved(filled, visit):
    async with visit() as user:
        await user.presses("3", "enter")
        for name in ("displacement", "curvature", "stretch", "bend", "visits"):
            await user.sees(f"{name} 0 ━")
            await user.presses("m")
        await user.sees("attacked lamp", without=[" 0 ━"])


async def test_comparing_two_runs(filled, visit):
    async with visit((130, 40)) as user:
        await user.presses("3", "d")
        await user.sees("Mark two runs")
        await user.presses("j", "space", "d")
        screen = await user.sees("Run 1 · iso", "! refused  ✓ 0.0080", "#1 lamp", "#2 lamp")
    differing = [line.split("││")[0].split()[2:5] for line in screen.splitlines() if "≠" in line]
    assert differing == [["target", "-", "lamp"], ["steps", "100", "50"]]


async def test_export_and_judging_again(filled, visit, tmp_path):
    async with visit() as user:
        await user.presses("3", "j", "e", "enter")
        await user.sees("Wrote 4 meshes to run-2")
        await user.presses("E")
        await user.sees("Judge run 2 with")
        await user.presses("enter")
        await user.sees("Run 6 judges")
    assert len(list((tmp_path / "run-2").glob("*.obj"))) == 4
    assert get_run(filled, 6).spec.run == 2


async def test_a_damaged_result_and_a_deleted_run_are_explained(filled, visit):
    (filled.result_folder(2, "bowl_1") / ATTACKED).unlink()
    async with visit((200, 40)) as user:
        await user.presses("3", "j", "enter")
        await user.sees("Cannot be shown", ATTACKED)
        await user.presses("j")
        await user.sees("✓ FOOLED")
        actions.delete(filled, 2)
        await user.sees("no such run", without=["FOOLED"])


async def test_with_no_display_v_offers_a_picture_and_a_command(filled, visit, viewer, tmp_path):
    async with visit() as user:
        await user.presses("3", "j", "enter", "j", "v")
        await user.sees("no display", "meshwb view ")
        await user.presses("y")
        assert ":2 --mesh cone_1" in user.app.clipboard
        await user.presses("escape", "m", "v", "p", "enter")
        await user.sees("Saved ")
    [request] = viewer.requests
    assert (request.source, request.mesh) == (filled.run_folder(2), "cone_1")
    assert (request.figure, request.look.heat_map) == (tmp_path / "run-2-cone_1.png", "curvature")


async def test_the_viewer_pops_out_and_its_crash_is_a_message(filled, visit, viewer, monkeypatch):
    def crash(request):
        raise MeshwbError("the viewer stopped: Segmentation fault")

    viewer.set_display(":99")
    async with visit() as user:
        await user.sees("bowl_1")
        await user.presses("v")
        await user.waits(lambda: viewer.requests)
        assert (viewer.requests[0].source.name, viewer.requests[0].figure) == ("bowl_1.obj", None)
        monkeypatch.setattr("meshwb.workbench.viewer.launch.run_viewer", crash)
        await user.presses("v")
        await user.sees("Segmentation fault", "save a PNG")
        await user.presses("escape", "j")
        await user.sees("─ cone_1 ─")
