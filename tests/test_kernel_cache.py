"""Compiled kernels are cached outside the package, and never reused after what they use changed."""

import errno
import importlib
import os
import subprocess
import sys
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import numba
import pytest

HELPER = """
from meshwb.core.jit import compiled
SCALE = 2
OFFSET = 100
UNUSED = 0

@compiled
def shift(x):
    return x + 1
"""
KERNEL = """
import cached_helper
from cached_helper import SCALE, shift
from meshwb.core.jit import compiled

@compiled
def kernel(x):
    return SCALE * shift(x) + cached_helper.OFFSET

@compiled
def read_x(point):
    return point.x
"""
PRODUCT = """
import sys
from unittest.mock import patch
import numpy as np
with patch("numba.config.CPU_FEATURES", sys.argv[1]):  # The machine code stays generic.
    from meshwb.models.ops import gemm_microkernel as tiles
from meshwb.models.ops import cpu_kernels as kernels

rng = np.random.default_rng(0)
weight, rows = rng.random((70, 5), np.float32), rng.random((9, 5), np.float32)
out = np.zeros((9, 70), np.float32)
panels = tiles.pack_panels(weight)
kernels.dense(panels, np.zeros(70, np.float32), np.ones(1, np.float32), rows, out)
print(tiles.LANES, np.allclose(out, rows @ weight.T), len(kernels.dense.stats.cache_hits))
"""
Point = namedtuple("Point", "x y")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    return tmp_path / "cache"


@pytest.fixture
def install(tmp_path, monkeypatch, cache):
    """A function that writes the two modules into a folder, and imports them afresh from there."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def install(helper=HELPER, folder="package"):
        folder = tmp_path / folder
        folder.mkdir(exist_ok=True)
        (folder / "cached_helper.py").write_text(helper)
        (folder / "cached_kernel.py").write_text(KERNEL)
        monkeypatch.syspath_prepend(folder)
        forget()
        return importlib.import_module("cached_kernel")

    yield install
    forget()


def forget():
    for name in ("cached_kernel", "cached_helper"):
        sys.modules.pop(name, None)


def list_files(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def test_code_is_cached_in_the_users_folder_and_not_in_the_package(install, cache, tmp_path):
    assert install().kernel(1) == 104
    assert [path.suffix for path in list_files(tmp_path / "package")] == [".py", ".py"]
    assert len(list_files(cache / "meshwb")) == 2
    assert numba.config.CACHE_DIR == ""


def test_numba_cache_dir_moves_the_cache(install, cache, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "scratch"))
    install().kernel(1)
    assert list_files(tmp_path / "scratch" / "meshwb")
    assert not cache.exists()


def test_another_checkout_with_an_unrelated_edit_reuses_the_code(install):
    install().kernel(1)
    kernel = install("# A comment.\n" + HELPER.replace("UNUSED = 0", "UNUSED = 1"), "other").kernel
    assert kernel(1) == 104
    assert kernel.stats.cache_hits


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [("x + 1", "x + 5", 112), ("SCALE = 2", "SCALE = 3", 106), ("= 100", "= 200", 204)],
)
def test_a_change_in_another_file_is_compiled(install, old, new, expected):
    assert install().kernel(1) == 104
    assert install(HELPER.replace(old, new)).kernel(1) == expected


def test_a_file_replaced_after_import_does_not_poison_the_cache(install, tmp_path):
    running = install().kernel
    upgraded = HELPER.replace("x + 1", "x + 5")
    (tmp_path / "package" / "cached_helper.py").write_text(upgraded)
    assert running(1) == 104
    assert install(upgraded).kernel(1) == 112


def test_reordered_fields_of_a_named_tuple_are_compiled(install):
    assert install().read_x(Point(x=1, y=2)) == 1
    assert install().read_x(namedtuple("Point", "y x")(x=1, y=2)) == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[:200] + bytes(64) + content[264:],
    ],
    ids=["empty", "truncated", "overwritten"],
)
def test_damaged_files_are_compiled_again_and_replaced(install, damage, tmp_path):
    install().kernel(1)
    files = [path for path in list_files(tmp_path) if path.suffix != ".py"]
    assert files
    for path in files:
        path.write_bytes(damage(path.read_bytes()))
    for is_cached in (False, True):
        kernel = install().kernel
        assert kernel(1) == 104
        assert bool(kernel.stats.cache_hits) == is_cached


def test_kernels_run_where_no_folder_can_be_made(install, cache, tmp_path):
    cache.touch()  # A file in the folder's place stops root too.
    (tmp_path / "package").mkdir()
    (tmp_path / "package" / "__pycache__").touch()
    assert install().kernel(1) == 104


def test_kernels_run_when_the_cache_is_full(install, cache, monkeypatch):
    def fail(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "replace", fail)
    assert install().kernel(1) == 104
    assert not list_files(cache)


def test_nodes_of_both_vector_widths_share_a_cache_and_get_right_products(tmp_path):
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}

    def multiply(features):
        command = [sys.executable, "-c", PRODUCT, features]
        return subprocess.check_output(command, env=environment, text=True).split()

    assert multiply("+avx512bw") == ["64", "True", "0"]
    with ThreadPoolExecutor() as pool:  # Two processes that may write the same file at once.
        for answer in pool.map(multiply, ["+avx2", "+avx2"]):
            assert answer[:2] == ["16", "True"]
    assert multiply("+avx512bw") == ["64", "True", "1"]
