"""The shipped studies, planned on the shipped models and on stand-ins for the data sets."""

import pytest

from meshwb.core.io.mesh_io import write_obj
from meshwb.workbench.reports.tables.grid import quoted_figure
from meshwb.workbench.studies.catalogue import find_studies, list_shipped
from meshwb.workbench.studies.run import plan_studies, report_on_studies
from meshwb.workbench.workspace.library import add_source
from tests.reports.fabric import write_victim
from tests.tui.fabric import PROFILES, revolve

SETS = {"modelnet40": "bed", "modelnet10": "bed", "shrec11": "cat", "smal": "cone"}
PAPERS = [name for name in list_shipped() if name != "leaderboard"]


@pytest.fixture
def stocked(workspace, tmp_path):
    for name, label in SETS.items():
        write_obj(tmp_path / name / label / "test/one.obj", revolve(PROFILES["cone/cone_1"]))
        add_source(workspace, tmp_path / name)
    write_victim(workspace, "chebynet-smal")
    return workspace


def test_each_is_sound_and_every_published_figure_finds_its_cell(stocked):
    studies = [find_studies(name)[0] for name in PAPERS if name != "walks-table2"]
    for study, report in zip(studies, report_on_studies(stocked, studies), strict=True):
        for layout, table in zip(study.tables, report.results, strict=True):
            heading, *rows = layout.quoted or [()]
            cells = [cell for row in table.rows for cell in row.cells]
            for row in rows:
                alone = layout.model_copy(update={"quoted": (heading, row)})
                found = (quoted_figure(alone, cell.series, heading[-1]) for cell in cells)
                assert row[-1] in found, (study.reference, row)


@pytest.mark.parametrize("quick", [False, True])
def test_studies_share_their_attacks(stocked, quick):
    plans = plan_studies(stocked, [find_studies(name, quick)[0] for name in PAPERS])
    new = {
        plan.study.reference: [
            s.point.factors for s in plan.steps if s.to_queue and not s.point.source
        ]
        for plan in plans
    }
    assert new["iso-table-c4"] == new["iso-table4"] == new["walks-table2"] == []
    assert {factors["method"] for factors in new["iso-table3"]} == {"iso, adaptive"}
    assert {factors["robust"] for factors in new["iso-table-c1"]} == {"maxot-random"}
    assert {factors["curvature"] for factors in new["iso-mean-curvature"]} == {"mean"}
