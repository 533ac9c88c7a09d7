import io
import json
import tarfile
import threading
import zipfile
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from typer.testing import CliRunner

from meshwb.core.datasets import public
from meshwb.core.datasets.archives import unpack
from meshwb.core.datasets.folders import DatasetEntry, find_meshes, with_unique_names
from meshwb.core.errors import InputError, MeshwbError
from meshwb.core.io import limits
from meshwb.workbench.cli.app import app
from tests.shapes import box, contents

MESH = contents("a.off", box())
SET = [
    f"Set/{label}/{split}/{label}.off" for label in ("bed", "桌 子") for split in ("test", "train")
]
STRAYS = ["README.txt", "Set/.DS_Store", "__MACOSX/Set/bed/test/._bed.off", "Set/bed/cache/a.npz"]


def lay_out(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(MESH)
    return folder


def pack(path, names, data=MESH):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name in names:
                archive.writestr(name, data)
        return path
    with tarfile.open(path, "w" if path.suffix == ".tar" else f"w:{path.suffix[1:]}") as archive:
        for name in names:
            info = name if isinstance(name, tarfile.TarInfo) else tarfile.TarInfo(name)
            info.size = len(data) * info.isfile()
            archive.addfile(info, io.BytesIO(data))
    return path


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    "names, start, found",
    [
        (SET[:3] + STRAYS, "", [("bed", "test"), ("bed", "train"), ("桌 子", "test")]),
        (SET, "Set/bed", [("bed", "test"), ("bed", "train")]),
        (SET, "Set/bed/train", [("bed", "train")]),
        (["Train/cup/a.obj", "val/cup/b.OBJ"], "", [("cup", "train"), ("cup", "val")]),
        (["train/cup/a.obj"], "train/cup", [("cup", "train")]),
        (["own/test/a.obj", "own/train/b.obj"], "own", [(None, "test"), (None, "train")]),
        (["all/bed/1/m.glb", "all/cup/1/m.glb"], "", [("bed", None), ("cup", None)]),
        (["a.stl", "b.ply"], "", [(None, None)] * 2),
        (["raw/big_cats_model0_pose12.ply"], "", [("big_cats", None)]),
    ],
)
def test_layouts(tmp_path, names, start, found):
    entries = find_meshes(lay_out(tmp_path / "data", names) / start)
    assert [(entry.label, entry.split) for entry in entries] == found


def test_links_to_folders_are_followed_but_not_in_circles(tmp_path):
    lay_out(tmp_path, ["set/bed/a.off", "elsewhere/b.off"])
    (tmp_path / "set/cup").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "set/bed/up").symlink_to(tmp_path / "set")
    assert [entry.label for entry in find_meshes(tmp_path / "set")] == ["bed", "cup"]


def test_equal_stems_get_telling_names(tmp_path):
    names = ["bed/a.obj", "bed/b.obj", "bed/b.stl", "bed/c.obj", "cup/A.obj"]
    found = [entry.name for entry in find_meshes(lay_out(tmp_path, names))]
    assert found == ["bed_a", "b_obj", "b_stl", "c", "cup_A"]


def test_names_are_fit_for_files():
    stems = ["", ".", "..", "a/b", "a\x1b", "é" * 127, "é" * 126, "A", "a", "a_2"]
    names = [
        entry.name for entry in with_unique_names([DatasetEntry(Path("a.obj"), s) for s in stems])
    ]
    assert len({name.casefold() for name in names}) == len(stems)
    for name in names:
        assert Path(name).name == name != ".." and name.isprintable()
        assert 0 < len(name.encode()) < 240


def test_folders_that_cannot_be_used(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="no mesh files"):
        find_meshes(lay_out(tmp_path, STRAYS))
    with pytest.raises(InputError, match="no such file"):
        find_meshes(tmp_path / "gone")
    monkeypatch.setattr(limits, "MAX_DATASET_FILES", 3)
    with pytest.raises(InputError, match="over the limit of 3 files"):
        find_meshes(lay_out(tmp_path, SET))


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz", "a.tar.xz", "a.tar.bz2"])
def test_archives_give_their_meshes_whole_or_are_refused(tmp_path, name):
    archive = pack(tmp_path / name, SET + STRAYS)
    unpack(archive, tmp_path / "out")
    assert files(tmp_path / "out") == sorted(SET)
    assert (tmp_path / "out" / SET[0]).read_bytes() == MESH
    whole = archive.read_bytes()
    for size in (0, len(whole.rstrip(b"\0")) // 2, 1024 if name == "a.tar" else len(whole) - 6):
        archive.write_bytes(whole[:size])
        with pytest.raises(InputError, match="cut short"):
            unpack(archive, tmp_path / f"cut{size}")


@pytest.mark.parametrize("kind", ["a.zip", "a.tar"])
@pytest.mark.parametrize("name", ["../x.off", "a/../../x.off", "..\\x.off", "{}/x.off"])
def test_archives_cannot_write_outside_their_folder(tmp_path, kind, name):
    with pytest.raises(InputError, match="outside"):
        unpack(pack(tmp_path / kind, [name.format(tmp_path)]), tmp_path / "out")
    assert files(tmp_path) == [kind]


def test_links_in_archives_are_never_made(tmp_path):
    def link(name):
        info = tarfile.TarInfo(name)
        info.type, info.linkname = tarfile.SYMTYPE, str(tmp_path)
        return info

    unpack(pack(tmp_path / "a.tar", [link("up"), "up/x.off"]), tmp_path / "out")
    assert files(tmp_path) == ["a.tar", "out/up/x.off"]
    with pytest.raises(InputError, match="is a link"):
        unpack(pack(tmp_path / "a.tar", [link("y.off")]), tmp_path / "out")


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_an_archive_that_swells_is_refused_before_it_is_written(tmp_path, name, monkeypatch):
    monkeypatch.setattr(limits, "SMALL_ARCHIVE_BYTES", 1000)
    with pytest.raises(InputError, match="over the limit"):
        unpack(pack(tmp_path / name, ["a.off"], bytes(2**21)), tmp_path / "out")
    assert files(tmp_path) == [name]


@pytest.fixture
def data(tmp_path):
    """Runs `meshwb data`, and gives its JSON."""

    def data(*words):
        words = ["data", *map(str, words), "--json", "--workspace", str(tmp_path / "ws")]
        return json.loads(CliRunner().invoke(app, words, catch_exceptions=False).stdout)

    return data


def test_adding_listing_and_removing(tmp_path, data):
    archive, folder = pack(tmp_path / "packed.tar.gz", SET), lay_out(tmp_path / "own", SET)
    assert data("add", archive)["splits"] == {"test": 2, "train": 2}
    assert data("add", folder)["classes"] == {"bed": 2, "桌 子": 2}
    assert [source["name"] for source in data("list")] == ["samples", "own", "packed"]
    assert [mesh["name"] for mesh in data("list", "packed/test")] == ["test_bed", "test_桌 子"]
    with pytest.raises(InputError, match="already a data set"):
        data("add", archive)
    with pytest.raises(InputError, match="cannot be empty, hold a slash"):
        data("add", archive, "--name", "../out")
    with pytest.raises(InputError, match="not the workspace's to delete"):
        data("remove", "own", "--delete")
    data("remove", "own")
    data("remove", "packed", "--delete")
    assert len(data("list")) == 1
    assert files(folder) == sorted(SET)
    assert not list((tmp_path / "ws").rglob("*.off"))


@pytest.fixture
def server(tmp_path, monkeypatch):
    """The address of `tmp_path` on loopback, where the only public set is `tiny`."""
    monkeypatch.setenv("no_proxy", "*")
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as http:
        threading.Thread(target=http.serve_forever, args=[0.01]).start()
        address = f"http://127.0.0.1:{http.server_port}"
        for name in list(public.PUBLIC_DATASETS):
            monkeypatch.delitem(public.PUBLIC_DATASETS, name)
        tiny = public.PublicDataset(f"{address}/tiny.zip", "a test", classes=2, train=2, test=2)
        monkeypatch.setitem(public.PUBLIC_DATASETS, "tiny", tiny)
        yield address
        http.shutdown()


def test_a_public_set_is_downloaded_once(tmp_path, server, data):
    archive = pack(tmp_path / "tiny.zip", SET + STRAYS)
    assert data("get", "tiny")["meshes"] == 4
    archive.unlink()
    assert data("get", "Tiny")["meshes"] == 4


def test_shapes_that_are_no_part_of_a_public_set_stay_in_its_archive(tmp_path, server, data):
    pack(tmp_path / "tiny.zip", [*SET, "demo.off"])
    tiny = public.PUBLIC_DATASETS["tiny"]
    public.PUBLIC_DATASETS["tiny"] = replace(tiny, wanted=lambda name: name != "demo.off")
    assert data("get", "tiny")["meshes"] == 4


@pytest.mark.parametrize(
    "name, cause",
    [
        ("gone.zip", "answered 404"),
        ("page.html", "no zip or tar archive"),
        ("short.zip", "2 classes with 1 training and 2 test shapes, not"),
    ],
)
def test_a_failed_download_stops_and_says_how_to_add_the_folder(
    tmp_path, server, data, name, cause
):
    (tmp_path / "page.html").write_text("<html>Please sign in</html>")
    pack(tmp_path / "short.zip", SET[:3])
    with pytest.raises(MeshwbError, match=f"(?s){cause}.*meshwb data add"):
        data("get", "tiny", "--url", f"{server}/{name}")
    assert len(data("list")) == 1
    assert set(files(tmp_path / "ws/datasets")) <= {".lock"}
