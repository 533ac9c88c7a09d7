import meshwb
from tests.manual.pages import ROOT, blocks


def test_the_python_pages_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("".join(blocks((ROOT / "docs/python.md").read_text("utf-8"), "python")), {})
    assert meshwb.predict("attacked.obj").label == "table"
