"""`--paper`: bare tables and figures, read back as a paper would print them."""

import csv
import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from meshwb.workbench.render.raster import Camera
from meshwb.workbench.reports.figures.figure_data import make_figures
from meshwb.workbench.reports.figures.style import FigureStyle
from meshwb.workbench.reports.layouts import FigureLayout, Layout
from meshwb.workbench.reports.paper.display_names import DisplayNames
from meshwb.workbench.reports.paper.figures import make_paper_figure
from meshwb.workbench.reports.paper.saving import write_paper
from meshwb.workbench.reports.paper.tables import make_paper_table
from meshwb.workbench.reports.report import make_report, report_on_runs
from meshwb.workbench.reports.series import load_series
from meshwb.workbench.workspace.db.runs import list_judged_runs
from tests.reports.fabric import finish, judgement, queue, write_set
from tests.reports.test_formats import NAMES, compiled, hostile, needs  # noqa: F401


def attack(workspace, shapes, fooled, chamfer=0.001, files=False, **values):
    endings = [judgement(32 * (index < fooled), chamfer) for index in range(6)]
    return finish(workspace, queue(workspace, shapes, **values), endings, files)


def report(workspace, figures=(), **layout):
    series = load_series(workspace, list_judged_runs(workspace))
    return make_report(workspace, series, "", "", "", [Layout(**layout)], figures)


def bare_rows(made):
    """Each row's texts, with a star behind the best values and then any footnote's mark."""
    rows = make_paper_table(made.results[0]).table.rows
    return [[*r.labels, *(c.text + "*" * c.is_best + c.marks for c in r.cells)] for r in rows]


@pytest.mark.parametrize(
    ("label", "shown"),
    [
        ("iso/paper maxot", "ε-ISO (published) + MaxOT"),
        ("pointnet2-modelnet40, dup-net", "PointNet++, DUP-Net"),
        ("meshwalker-shrec11", "MeshWalker (SHREC11)"),
        ("noise as large as walk − geoa3", "Noise matched to Random walks − GeoA³"),
        ("dgcnn-modelnet40, best of these, per shape", "DGCNN, Best per shape"),
        ("sor:k=3", "SOR (k=3)"),
        ("linf=0.01 drop=5", "L∞ ≤ 0.01, dropped points ≤ 5"),
        ("my knn test", "my knn test"),
        ("pointnet-modelnet40-mine", "pointnet-modelnet40-mine"),
    ],
)
def test_display_names(label, shown):
    assert DisplayNames([label, "meshwalker-modelnet10"]).format(label) == shown


def test_the_best_attack_is_bold_among_complete_results_at_one_budget(workspace, shapes):
    attack(workspace, shapes, 5, 0.002, max_chamfer=0.01)
    attack(workspace, shapes, 3, 0.00041, max_chamfer=0.01, attack="pgd")
    attack(workspace, shapes, 0, 0.0001, max_chamfer=0.01, attack="noise")
    attack(workspace, shapes, 6, 0.02, max_chamfer=0.02, attack="mesh-attack")
    finish(workspace, queue(workspace, shapes, max_chamfer=0.01, attack="knn"), [32], files=False)
    assert bare_rows(report(workspace, metrics=["success", "accuracy", "chamfer"])) == [
        ["ε-ISO", "83.3*", "16.7*", "0.00200", "6"],
        ["PGD", "50.0", "50.0", "0.00041*", "6"],
        ["Noise", "0.0", "100.0", "0.00010", "6"],
        ["Mesh Attack", "100.0a", "0.0", "0.02000", "6"],
        ["KNN", "100.0b", "0.0", "0.00100", "1"],
    ]


def test_no_attack_is_bold_beside_one_that_had_other_shapes(workspace, shapes, tmp_path):
    finish(workspace, queue(workspace, write_set(tmp_path / "more", 8)), [32] * 8, files=False)
    attack(workspace, shapes, 5, 0.002, attack="geoa3")
    attack(workspace, shapes, 3, 0.002, preset="paper")
    rates = [row[1] for row in bare_rows(report(workspace, metrics="success"))]
    assert rates[:3] == ["100.0", "83.3", "50.0"]


def test_an_attack_that_fools_nothing_has_not_the_best_distortion(workspace, shapes):
    for name, (fooled, chamfer) in {
        "iso": (5, 0.002),
        "pgd": (6, 0.003),
        "knn": (0, 0.001),
    }.items():
        attack(workspace, shapes, fooled, chamfer, max_chamfer=0.01, attack=name)
    rows = bare_rows(report(workspace, metrics="chamfer"))
    assert [row[1] for row in rows[:3]] == ["0.0020*", "0.0030", "0.0010"]


def test_under_one_attack_the_best_defence_is_bold(workspace, shapes):
    for defense, fooled in {"srs": 5, "sor": 2}.items():
        attack(workspace, shapes, fooled, defense=defense)
    made = report(workspace, rows="judge_defense", metrics=["accuracy", "success"])
    assert bare_rows(made) == [["SRS", "16.7", "83.3"], ["SOR", "66.7*", "33.3*"]]


def test_new_self_intersections_are_a_share_of_the_meshes(workspace, shapes):
    endings = [judgement(32, distortion={"new_crossings": count}) for count in (9, 4, 0, 0, 0, 0)]
    finish(workspace, queue(workspace, shapes), endings, files=False)
    assert bare_rows(report(workspace, metrics="new_crossings")) == [["ε-ISO", "33.3"]]


def test_a_published_value_that_measures_something_else_is_marked(workspace, shapes):
    attack(workspace, shapes, 6)
    quoted = [["attack", "success", "curvature"], ["iso", "98%", "0.0004"]]
    why = {"curvature": "it is of rebuilt meshes"}
    made = report(workspace, metrics=quoted[0][1:], quoted=quoted, source="A", not_comparable=why)
    assert bare_rows(made)[1] == ["ε-ISO, as reported", "98", "0.0004a"]
    for table in (made.results[0], make_paper_table(made.results[0]).table):
        assert table.notes[-1].text == "Not comparable: it is of rebuilt meshes."


@pytest.mark.parametrize(
    ("form", "suffix", "best"),
    [
        ("latex", "tex", "\\textbf{83.3}"),
        ("markdown", "md", "**83.3**"),
        ("html", "html", "<b>83.3"),
    ],
)
def test_each_table_has_a_file_with_no_advice_or_path(
    workspace, shapes, tmp_path, form, suffix, best
):
    attack(workspace, shapes, 5)
    attack(workspace, shapes, 3, preset="paper")
    made = report_on_runs(workspace, ["all"])
    assert made.warnings
    files = write_paper(workspace, [replace(made, figures=())], tmp_path / "out", form)
    table, paired = (file.read_text("utf-8") for file in files[:2])
    assert [file.suffix for file in files[:2]] == [f".{suffix}"] * 2
    assert best in table and "33.3" in paired and "p=0.5" in paired
    assert not re.search(r"meshwb|/tmp|caption|Threat|control", table + paired)


def test_csv_is_the_table_as_printed_and_holds_no_formula(workspace, hostile, tmp_path):  # noqa: F811
    file, _ = write_paper(workspace, [replace(hostile, figures=())], tmp_path / "out", "csv")
    heading, first, *_ = csv.reader(file.read_text("utf-8-sig").splitlines())
    assert heading[:2] == ["Attack", "ASR (%)"] and first[:2] == ["'=SUM(A1)", "33.3"]


@needs("pdflatex", "pdftotext", "pdffonts")
def test_a_two_column_paper_takes_the_files_as_they_come(workspace, hostile, tmp_path):  # noqa: F811
    files = write_paper(workspace, [hostile], tmp_path / "out")
    (tmp_path / "paper.tex").write_text(
        "\\documentclass[twocolumn]{article}\\usepackage{booktabs,graphicx}\\begin{document}"
        "Text.\\input{out/floats}\\end{document}"
    )
    text = " ".join(compiled(tmp_path, "paper").split())
    for expected in ("=SUM(A1)", "50% & #1 {x}", "<script>", "\\input{/etc/hostname}", "[U+6A21]"):
        assert expected in text
    assert "Overfull" not in (tmp_path / "paper.log").read_text("latin-1")
    [figure] = (file for file in files if file.suffix == ".pdf")
    drawn = subprocess.check_output(["pdftotext", figure, "-"], text=True)
    assert "Chamfer budget" in drawn and "intervals" not in drawn and "n=" not in drawn
    assert "Type 3" not in subprocess.check_output(["pdffonts", figure], text=True)
    assert Image.open(figure.with_suffix(".png")).width == 975, "3.25 inches at 300 dpi"


def test_a_gallery_shows_the_chosen_shape_camera_and_colour(workspace, shapes, tmp_path):
    attack(workspace, shapes, 6, files=True)
    made = report(workspace, [FigureLayout(title="g", kind="gallery")])

    def red_pixels(**choices):
        style = FigureStyle(width=1.5, colormap="#ff0000", **choices)
        write_paper(workspace, [made], tmp_path / "out", "csv", style)
        red, green, _ = np.array(Image.open(tmp_path / "out/g.png").convert("RGB")).T
        return int(((red > 90) & (green < 5)).sum())

    flat = red_pixels(shapes=("m0",))
    assert flat > 1000
    assert red_pixels(shapes=("m5",)) != flat
    assert red_pixels(shapes=("m0",), cameras=(Camera(elevation=90),)) > flat


@pytest.mark.parametrize(
    "flag",
    ["--mesh=m9", "--azimuth=nan", "--elevation=91", "--width=3,5", "--colors=rde", "--map=x"],
)
def test_a_wrong_choice_is_named_and_writes_nothing(workspace, shapes, meshwb, tmp_path, flag):
    attack(workspace, shapes, 6)
    answer = meshwb("report", "--paper", tmp_path / "out", flag)
    assert answer.status == 2 and flag.partition("=")[2] in answer.err
    assert not (tmp_path / "out").exists()


def test_an_edited_table_is_kept(workspace, shapes, meshwb, tmp_path):
    attack(workspace, shapes, 6)
    (tmp_path / "untargeted-attacks.tex").write_text("mine")
    assert meshwb("report", "--paper", tmp_path).status == 2
    assert (tmp_path / "untargeted-attacks.tex").read_text() == "mine"
    assert not (tmp_path / "floats.tex").exists()


def test_one_metric_stands_once_above_its_columns(workspace, shapes):
    for defense in ("srs", "sor"):
        attack(workspace, shapes, 3, defense=defense)
    made = make_paper_table(report(workspace, columns="defense", metrics="success").results[0])
    assert made.table.groups == [("ASR (%)", 2)] and "ASR is" in made.caption
    assert [column.title[-3:] for column in made.table.columns] == ["SRS", "SOR"]


def test_a_published_row_stands_once_although_a_control_parts_its_attacks(workspace, shapes):
    first = attack(workspace, shapes, 3)
    attack(workspace, shapes, 0, attack="noise", like=first)
    attack(workspace, shapes, 3, preset="paper")
    made = report(workspace, quoted=[["attack", "success"], ["iso", "98%"]], source="A paper")
    assert [row[0] for row in bare_rows(made) if "reported" in row[0]] == [
        "ε-ISO (published), as reported"
    ]


def test_the_caption_of_a_matrix_describes_what_is_drawn(workspace, shapes):
    for name in ("mesh-attack", "geoa3"):
        run = attack(workspace, shapes, 3, files=True, attack=name)
        finish(workspace, queue(workspace, kind="evaluate", run=run, defense="sor"), [32] * 6)
    layout = FigureLayout(title="Defences", kind="matrix", columns="judge_defense")
    [figure] = make_figures(workspace, report(workspace, [layout]))
    caption = make_paper_figure(figure).caption
    assert "Brackets" in figure.caption and "Brackets" not in caption
    assert caption.endswith("Mesh Attack; GeoA³. n = 6 shapes.")
