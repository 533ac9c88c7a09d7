"""The public data sets: their download addresses, and what a complete copy holds."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from meshwb.core.datasets.archives import ProgressCallback
from meshwb.core.datasets.folders import find_meshes
from meshwb.core.errors import MeshwbError
from meshwb.core.io import limits

TIMEOUT_SECONDS = 60.0
"""Seconds that a server may stay silent."""


@dataclass(frozen=True)
class PublicDataset:
    """A public data set's address and authors, with its numbers of classes and shapes."""

    url: str
    credit: str
    classes: int
    train: int
    test: int
    wanted: Callable[[str], bool] | None = None
    """Tells which of the archive's files belong to the set, if it has other shapes too."""

    def check(self, folder: Path) -> None:
        """Raise unless `folder` has this set's numbers of classes and of shapes in each split."""
        entries = find_meshes(folder)
        splits = Counter(entry.split for entry in entries)
        found = len({entry.label for entry in entries}), splits["train"], splits["test"]
        if found != (wanted := (self.classes, self.train, self.test)):
            counts = "{} classes with {:,} training and {:,} test shapes".format
            raise MeshwbError(f"it holds {counts(*found)}, not {counts(*wanted)}")


PUBLIC_DATASETS = {
    "modelnet10": PublicDataset(
        "http://3dvision.princeton.edu/projects/2014/3DShapeNets/ModelNet10.zip",
        "Wu et al. 2015",
        classes=10,
        train=3991,
        test=908,
    ),
    "modelnet40": PublicDataset(
        "http://modelnet.cs.princeton.edu/ModelNet40.zip",
        "Wu et al. 2015",
        classes=40,
        train=9843,
        test=2468,
    ),
    "modelnet40-points": PublicDataset(
        "https://github.com/prasadsawant5/PointNet/archive/"
        "76fa94eff342546c58ba5c294ae22c4ef889f9c4.zip",
        "Wu et al. 2015, as 1,024-point clouds sampled in prasadsawant5/PointNet",
        classes=40,
        train=9843,
        test=2468,
        wanted=lambda name: "ModelNet40/" in name and name.endswith(".npy"),
    ),
    "shrec11": PublicDataset(
        "https://www.dropbox.com/s/w16st84r6wc57u7/shrec_16.tar.gz?dl=1",
        "Veltkamp et al. 2011, simplified by the MeshCNN authors",
        classes=30,
        train=480,
        test=120,
    ),
}


def download(url: str, path: Path, listener: ProgressCallback | None = None) -> None:
    """Download `url` to `path`, reporting progress to `listener`."""
    import httpx  # slow to import, and only this needs it

    try:
        with (
            httpx.stream("GET", url, follow_redirects=True, timeout=TIMEOUT_SECONDS) as response,
            path.open("wb") as file,
        ):
            if not response.is_success:
                raise MeshwbError(f"the server answered {response.status_code}")
            length = response.headers.get("content-length")
            total = int(length) if length else None
            for chunk in response.iter_bytes():
                file.write(chunk)
                limits.check_limit(max(file.tell(), total or 0), limits.MAX_ARCHIVE_BYTES, "bytes")
                if listener:
                    listener(response.num_bytes_downloaded, total)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise MeshwbError(str(error) or type(error).__name__) from error
