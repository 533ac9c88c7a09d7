"""Wavefront OBJ. Only `v` and `f` records shape the mesh."""

import re

import numpy as np

from meshwb.core.data.formats.polygons import (
    MAYBE_CUT,
    build_mesh,
    check_last_index,
    check_size,
    runs,
)
from meshwb.core.data.formats.text import JOINED, Block, blocks, ends_in_a_word, plain_text
from meshwb.core.errors import MeshwbError
from meshwb.core.geometry.mesh import Floats, Indices, Mesh

# A line that starts with a keyword continues nothing: the backslash before it ended a path.
_CONTINUATION = re.compile(rb"\\[ \t]*\n(?![ \t]*[A-Za-z])")
_KEYWORD = re.compile(rb"[a-z][a-z_]*|curv2")
_DECLARED_FACES = re.compile(rb"^# Faces: (\d{1,12})\b", re.MULTILINE)


def read(data: bytes) -> Mesh:
    text = _CONTINUATION.sub(JOINED, plain_text(data))
    parts, vertex_count, face_count = [], 0, 0
    for block in blocks(text, cut_before=b"/"):
        parts.append(_records(block, vertex_count))
        vertex_count, face_count = vertex_count + len(parts[-1][0]), face_count + len(parts[-1][2])
        check_size(vertex_count, face_count)
    vertices, corners, sizes = map(np.concatenate, zip(*parts, strict=True))
    mesh = build_mesh(vertices, corners, sizes, first=1)

    # The format has no counts and no end mark, so a cut shows only by what it leaves behind.
    declared = _DECLARED_FACES.search(data[:1000])
    if declared and len(mesh.faces) < int(declared[1]):
        raise MeshwbError(
            f"the file is cut short: its opening comment declares {int(declared[1]):,} faces "
            f"and {len(mesh.faces):,} follow; if you took faces out, delete that comment"
        )
    keyword, *words = text[text.rfind(b"\n") + 1 :].lower().split() or [b""]
    if keyword in (b"v", b"vt", b"vn", b"f") and not (keyword == b"f" and mesh.watertight):
        if not np.bincount(corners, minlength=len(vertices)).all():
            raise MeshwbError(f"the file seems cut short before some vertices' faces; {MAYBE_CUT}")
        if keyword == b"f" and words[-1].count(b"/") < words[0].count(b"/"):
            raise MeshwbError(f"the file seems cut short inside its last face; {MAYBE_CUT}")
        if keyword == b"f" and ends_in_a_word(text) and words[-1].isdigit():
            check_last_index(corners, sizes, len(vertices), first=1)
    return mesh


def _records(block: Block, earlier: int) -> tuple[Floats, Indices, Indices]:
    """A block's vertices (N, 3), its faces' corners (C,) from 0, and their sizes (P,)."""
    keywords = block.keywords()
    is_vertex, is_face = keywords == b"v", keywords == b"f"
    others = keywords[~(is_vertex | is_face | (keywords == b"vt") | (keywords == b"vn"))]
    strange = [word for word in set(others.tolist()) if not _KEYWORD.fullmatch(word)]
    block.refuse(np.isin(keywords, strange), "this is no OBJ record:")
    block.refuse(keywords == b"surf", "free-form surfaces are not read; export polygons:")

    # The texture and normal indices of a corner are words of their own, which start with a slash.
    words = runs(block.firsts[is_face] + 1, block.counts[is_face] - 1)
    lines = np.repeat(np.flatnonzero(is_face), block.counts[is_face] - 1)
    is_position = block.initials[words] != ord("/")
    words, lines = words[is_position], lines[is_position]
    sizes = np.bincount(lines, minlength=len(keywords))
    block.refuse(is_face & (sizes < 3), "a face needs three corners:")
    indices = block.numbers(words, np.int64)
    corners = np.where(indices < 0, earlier + np.cumsum(is_vertex)[lines] + indices, indices - 1)
    if (corners < 0).any():
        raise block.fault(words[(corners < 0).argmax()], "a vertex index is out of range:")
    return block.points(is_vertex), corners, sizes[is_face]
