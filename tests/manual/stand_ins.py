"""Small stand-ins for the files and data sets that the manual takes its reader to have.

Each maker is given the path to fill, and the text of the page that names it.
"""

import pickle
import re
import shutil

import numpy as np
import torch
import trimesh

from meshwb.core.io.mesh_io import write_obj
from meshwb.models.cards import find_model
from meshwb.models.checkpoints.io import read_checkpoint
from meshwb.sample_meshes import FOLDER, posed
from tests import toys
from tests.manual.pages import blocks
from tests.reference.mesh_pairs import mesh_twin


def samples(path, page):
    """A folder of this name hides the data set. It has only the classes that the page asks for."""
    for name in {"chair", *re.findall(r"\bsamples/(\w+)", page)}:
        shutil.copytree(FOLDER / name, path / name)


def mesh(path, page=None, sample="chair", stretch=1):
    shape = toys.sample(sample)
    path.parent.mkdir(parents=True, exist_ok=True)
    trimesh.Trimesh(shape.vertices * (1, 1, stretch), shape.faces, process=False).export(path)


def modelnet(path, page):
    for name in ("chair", "table"):
        for number in (1, 2):
            mesh(path / name / f"train/{name}_{number}.off", page, name, 1 + number / 20)
    mesh(path / "chair/test/chair_3.off")


def modelnet_points(path, page):
    (folder := path / "chair/test").mkdir(parents=True)
    shape = toys.sample("chair")
    points, _ = trimesh.sample.sample_surface(
        trimesh.Trimesh(shape.vertices, shape.faces), 256, seed=0
    )
    np.save(folder / "chair_1.npy", points)


def modelnet_archive(path, page):
    modelnet(folder := path.parent / "downloads" / path.stem, page)
    shutil.make_archive(path.with_suffix(""), "zip", folder.parent)


def shrec(path, page):
    """No victim knows the test mesh's class, so none is wrong about it, and it is attacked."""
    places = ["egg/test", "egg/train", "lamp/train", "octopus/train"]
    for number, place in enumerate(places):
        write_obj(path / place / f"T{number}.obj", toys.sphere(2, (1, 1.2, 1.5 + number)))
    pickled = {"mean": torch.zeros(5, 1).numpy(), "std": torch.ones(5, 1).numpy()}
    (path / "mean_std_cache.p").write_bytes(pickle.dumps(pickled))


def poses(path, page):
    last = posed.TRAINING_POSES
    list(posed.write_set(path, models=1, poses=range(last - 1, last + 1)))


def cases(path, page):
    """Lamps are in both ModelNet40 and SHREC11."""
    mesh(path.with_name("lamp.obj"), page, "lamp")
    path.write_text("mesh,label,target\nlamp.obj,lamp,vase\n")


def pointnet(path, page):
    torch.save(read_checkpoint(find_model("pointnet-modelnet40"))[0], path)


def meshcnn(path, page):
    torch.save(mesh_twin("meshcnn", "published").state_dict(), path)


def plugin(path, page):
    """Put together as the page says."""
    code = "".join(blocks(page[page.index("## Your own victim") :], "python"))
    path.write_text(re.sub(r"(?m)^.*\bresult\b.*\n", "", code))


STAND_INS = {
    r"samples": samples,
    r"modelnet[14]0|solids": modelnet,
    r"modelnet[14]0\.zip": modelnet_archive,
    r"modelnet40-points": modelnet_points,
    r"shrec_16|shrec11": shrec,
    r"generated": poses,
    r"\w+\.(obj|off|ply|stl)": mesh,
    r"\w+\.csv": cases,
    r"best_model\.pth": pointnet,
    r"latest_net\.pth": meshcnn,
    r"\w+\.py": plugin,
}


def maker_of(name):
    matching = (make for known, make in STAND_INS.items() if re.fullmatch(known, name.lower()))
    return next(matching, None)
