import zipfile

import numpy as np

from meshwb.core.attacks.iso.config import ISO
from meshwb.core.attacks.registry import ATTACKS
from meshwb.core.errors import MeshwbError
from meshwb.core.physical.config import Deviation
from meshwb.core.protocol.threat_model import Conditions, ThreatModel
from meshwb.workbench.jobs import actions, transitions
from meshwb.workbench.jobs.messages import ItemResult
from meshwb.workbench.workspace.db.runs import get_run
from meshwb.workbench.workspace.results import ATTACKED_FILE
from tests.tui import fabric
from tests.viewer.test_results import sweep_over


async def test_every_mesh_opens_with_its_verdict_cost_or_cause(filled, visit):
    async with visit() as user:
        await user.presses("3", "end")
        await user.sees("Run 1", "2/3  66.7% [")
        await user.presses("enter")
        await user.sees(
            "✓ FOOLED", "Chamfer             0.004", "clean bowl", "attacked lamp", "91%"
        )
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
        await user.sees("Wrote 4 shapes to run-2")
        await user.presses("E")
        await user.sees("▸ Victim", "$ meshwb evaluate 2")
        await user.presses("down")
        await user.types("sor")
        await user.sees("$ meshwb evaluate 2 --defense sor")
        await user.presses("enter")
        await user.sees("Runs", "evaluate 2 sor")
        await user.presses("c")
        await user.sees("Evaluate a run's", "--defense sor")
    assert len(list((tmp_path / "run-2").glob("*.obj"))) == 4
    assert (get_run(filled, 6).spec.run, get_run(filled, 6).spec.defense) == (2, "sor")


async def test_a_damaged_result_and_a_deleted_run_are_explained(filled, visit):
    (filled.result_folder(2, "bowl_1") / ATTACKED_FILE).unlink()
    async with visit((200, 40)) as user:
        await user.presses("3", "j", "enter")
        await user.sees("Cannot be shown", ATTACKED_FILE)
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
        await user.presses(*"mmmmP", "enter")
    request, plain = viewer.requests
    assert plain.options.heat_map == "none"
    assert (request.source, request.mesh) == (filled.run_folder(2), "cone_1")
    assert (request.figure, request.options.heat_map) == (
        tmp_path / "run-2-cone_1.png",
        "curvature",
    )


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


def finish_one(workspace, **how):
    fabric.finish(
        workspace, fabric.start(workspace, fabric.queue(workspace, "samples/vase")), **how
    )


async def test_a_rebuilt_mesh_opens_everywhere(workspace, visit):
    finish_one(workspace)
    finish_one(workspace, rebuilt=True)
    async with visit() as user:
        await user.presses("2")
        await user.sees("distance 0 ━")
        await user.presses("3")
        await user.sees("distance 0 ━", "Point-cloud success")
        await user.presses("enter")
        await user.sees(
            "rebuilt lamp", "As points           7/8", "Curvature           n/a", "distance 0 ━"
        )
        await user.presses("m")
        await user.sees("visits 0 ━")
        await user.presses("m", "m", "escape", "space", "d")
        await user.sees("#1 lamp", "#2 lamp", "displacement 0 ━")


async def test_one_mesh_under_three_victims_with_its_walks(workspace, visit, viewer):
    def walked():
        styles = (part.style for strip in user.strips() for part in strip if "▀" in part.text)
        return any(style.color.triplet == (0, 0x87, 0xD7) for style in styles)

    ring = np.arange(12, 25) % 12 + 12
    for name in ("first", "second", "third"):
        fabric.write_model(workspace.models, name)
        item = fabric.start(workspace, fabric.queue(workspace, "samples/vase", victim=name))
        fabric.finish(workspace, item, arrays={"paths": {"walks": np.array([ring + 12, ring])}})
    viewer.set_display(":99")
    async with visit() as user:
        await user.presses("3", "A", "d")
        await user.sees("#3 lamp", "first", "second", "third", "o draws its 2 walks")
        assert not walked()
        await user.presses("o", "o")
        await user.sees("walk 2 of 2")
        assert walked()
        await user.presses("v", "o")
        await user.sees("o draws its 2 walks")
    [request] = viewer.requests
    assert [request.source, *request.beside] == [workspace.run_folder(run) for run in (1, 2, 3)]
    assert (request.mesh, request.options.overlays, request.options.walk) == (
        "vase_1",
        ("walks",),
        2,
    )


async def test_a_sweep_a_threat_and_a_real_scan_are_shown(workspace, visit):
    plain = ThreatModel.from_attack("iso", "white-box", None, Conditions(), "a")
    finish_one(
        workspace,
        threat=plain.with_judge("net", "a", Conditions(defense="sor"), real_scan=True),
        deviation=Deviation(
            file="a.ply", points=9, radius=5, rms=0.004, p95=1, coverage=1, strays=0
        ),
        sweep=sweep_over(range(-180, 180, 5)),
        arrays={"searched": np.array([[-90.0, 0.4]])},
    )
    async with visit() as user:
        await user.presses("3", "enter")
        await user.sees(
            "sor: non-adaptive · real scan", "RMS deviation  0.004", "worst: 0/8 at 175"
        )
        await user.presses("a")
        screen = await user.sees(
            "-180", "turn (degrees)", "× MaxOT searched", without=["Distortion"]
        )
    [line] = [line for line in screen.splitlines() if "×" in line and "MaxOT" not in line]
    assert line.index("×") - 8 == 71 // 4


async def test_a_skipped_mesh_says_why(workspace, visit):
    item = fabric.start(workspace, run := fabric.queue(workspace, "samples/vase"))
    transitions.finish(workspace, get_run(workspace, run), item, ItemResult("skipped"), 0)
    async with visit() as user:
        await user.presses("3", "enter")
        await user.sees("SKIPPED", "belongs to the")


async def test_export_for_printing_and_as_a_bundle(filled, visit, tmp_path):
    async with visit() as user:
        await user.presses("3", "j", "e", "down", "left", "down")
        await user.types("-5")
        await user.sees("$ meshwb export 2 --out run-2-3mf --format 3mf --size -5")
        await user.presses("enter")
        await user.sees("--size: must be")
        await user.presses("e", "down", "left", "left", "enter")
        await user.sees(
            "Wrote 4 shapes to run-2-stl", "1 mm thick", "watertight, 0 self-intersections"
        )
        await user.presses("escape", "e", "down", "right", "enter")
        await user.sees("Wrote 4 shapes to run-2.zip")
    assert len(list((tmp_path / "run-2-stl").glob("*.stl"))) == 4
    assert zipfile.is_zipfile(tmp_path / "run-2.zip")
    assert not (tmp_path / "run-2-3mf").exists()


async def test_a_comparison_shows_a_budget_that_only_one_attack_has(workspace, visit, monkeypatch):
    monkeypatch.setitem(ATTACKS, "iso", ISO)
    for settings in ({"max_chamfer": 0.002}, {"preset": "paper"}):
        run = fabric.queue(workspace, **settings)
        while item := fabric.start(workspace, run):
            fabric.finish(workspace, item)
    async with visit() as user:
        await user.presses("3")
        await user.sees("iso/paper")
        await user.presses("space", "d")
        await user.sees("≠ max_chamfer", "0.002")
