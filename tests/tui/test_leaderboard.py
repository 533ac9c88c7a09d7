"""The leaderboard on the models page."""

import json

from meshwb.workbench.studies import leaderboard
from tests.jobs.support import write_victim


def row(victim, robust, digest="a" * 64, warnings=()):
    points = [({}, 0.9), ({"max_shift": 0.01}, robust), ({"max_shift": 0.03}, robust / 2)]
    budgets = ["max_shift=0.01", "max_shift=0.03"]
    return {
        "victim": victim,
        "weights": "0" * 12,
        "defense": "none",
        "setup": {"version": 1, "shapes": 40, "digest": digest, "budgets": budgets},
        "curve": [{"budget": b, "robust_accuracy": a, "interval": (0, 1)} for b, a in points],
        "corruptions": None,
        "warnings": warnings,
        "calls": 50,
        "surrogates": [],
    }


async def test_a_hardened_models_name_keeps_its_suffix_at_80_columns(visit):
    rows = [row("a-long-name-of-a-pointnet-on-modelnet40-robust", 0.5)]
    leaderboard.SHIPPED_FILE.write_text(json.dumps({"rows": rows}))
    async with visit() as user:
        await user.presses("4")
        await user.sees("…-robust")


async def test_own_rows_appear_and_those_of_other_shapes_get_no_rank(workspace, visit):
    leaderboard.SHIPPED_FILE.write_text(json.dumps({"rows": [row("pointnet-modelnet40", 0.5)]}))
    async with visit() as user:
        await user.sees("bowl_1")
        await user.presses("4")
        await user.sees("Leaderboard", "1  pointnet-modelnet40", "25.0", "Tested on")
        own = [row("[b]mine", 0.7, warnings=["random"]), row("other", 0.8, "b" * 64)]
        leaderboard.leaderboard_file(workspace).write_text(json.dumps({"rows": own}))
        await user.sees("1  [b]mine (yours)", "2  pointnet-modelnet40", "!  other (yours)")
        await user.presses("tab", "G")
        await user.sees("Not ranked with the first rows", "40 shapes (bbbbbbbb)")
        await user.presses("up", "U")
        await user.sees("New audit")
        assert user.app.session.draft("audit").values["victim"] == "pointnet-modelnet40"


async def test_the_harden_form_takes_the_model_of_the_leaderboards_row(workspace, visit):
    write_victim(workspace.models / "zebra.safetensors")
    leaderboard.SHIPPED_FILE.write_text(json.dumps({"rows": [row("zebra", 0.5)]}))
    async with visit() as user:
        await user.sees("bowl_1")
        await user.presses("4")
        await user.sees("1  zebra")
        await user.presses("tab", "H")
        await user.sees("Harden a model", "Data: is required", "meshwb harden --victim zebra")
