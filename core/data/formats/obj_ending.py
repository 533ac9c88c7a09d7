"""Telling whether an OBJ file was cut short.

The format has no counts and no end mark, so a cut shows only by what it leaves behind.
"""

import re

import numpy as np

from meshwb.core.data.formats.polygons import MAYBE_CUT, check_last_index
from meshwb.core.data.formats.text import ends_in_a_word
from meshwb.core.data.source import decode
from meshwb.core.errors import MeshwbError
from meshwb.core.geometry.mesh import Indices, Mesh

_HEAD_BYTES = 2000
_HEAD = re.compile(rb"(?:\s*(?:#|mtllib)[^\r\n]*)*")
_FACES = rb"(?:faces?|facets|triangles|polygons)"
_COUNT = re.compile(
    rb"# *(?:number of |num )?%b(?: count)? *[:=] *(\d{1,12}) *(?![^\r\n])" % _FACES
    + rb"|# *(?:\d+ vertices, *)?(\d{1,12}) %b *(?![^\r\n,])" % _FACES,
    re.IGNORECASE,
)
_LINES_OR_POINTS = re.compile(rb"^[ \t]*(?:[lp]|curv)\s", re.IGNORECASE | re.MULTILINE)
_UP_TO_LAST_FACE = re.compile(rb".*^[ \t]*f\s[^\n]*", re.IGNORECASE | re.MULTILINE | re.DOTALL)
_FEW_STRAYS = 9
_STRAY_SHARE = 0.2
"""Whole CAD models carry vertices that no face uses, but a smaller share than this."""


def check_whole(data: bytes, text: bytes, mesh: Mesh, corners: Indices, sizes: Indices) -> None:
    """Raise at any sign that the file `data`, whose plain `text` gave `mesh`, went on.

    Its polygons' `corners` (C,) follow each other, `sizes` (P,) at a time.
    """
    declared = _declared_faces(data)
    if declared > len(sizes) and declared != len(mesh.faces):
        raise MeshwbError(
            f"the file is cut short: its opening comment declares {declared:,} faces "
            f"and {len(sizes):,} follow; if you took faces out, delete that comment"
        )
    unused = np.flatnonzero(np.bincount(corners, minlength=len(mesh.vertices)) == 0)
    if cause := _unfinished_line(text, mesh, corners, sizes, len(unused)):
        raise MeshwbError(f"the file seems cut short {cause}; {MAYBE_CUT}")
    if declared != len(sizes) and _faces_are_missing(text, mesh, unused):
        raise MeshwbError(
            f"the file seems cut short: it ends before any face uses {len(unused):,} of its "
            f"vertices; if it is whole, say so with the first line '# Faces: {len(sizes)}'"
        )


def _declared_faces(data: bytes) -> int:
    """The count in the comments that many exporters put first, or 0."""
    head = _HEAD.match(decode(data[:_HEAD_BYTES], errors="replace").encode())
    found = head and _COUNT.search(head[0])
    return int(found[1] or found[2]) if found else 0


def _unfinished_line(
    text: bytes, mesh: Mesh, corners: Indices, sizes: Indices, unused: int
) -> str | None:
    """Where a text with no line break at its end seems to have been cut."""
    keyword, *words = text[text.rfind(b"\n") + 1 :].lower().split() or [b""]
    if keyword not in (b"v", b"vt", b"vn", b"f") or (keyword == b"f" and mesh.watertight):
        return None
    if unused:
        return "before some vertices' faces"
    if keyword != b"f":
        return None
    fewer_corners = len(sizes) > 2 and sizes[-1] < sizes[:-1].min()
    if fewer_corners or words[-1].count(b"/") < words[0].count(b"/"):
        return "inside its last face"
    if ends_in_a_word(text) and words[-1].isdigit():
        check_last_index(corners, sizes, len(mesh.vertices), first=1)
    return None


def _faces_are_missing(text: bytes, mesh: Mesh, unused: Indices) -> bool:
    """Whether the last vertices wait for faces: those of a new object, or much of this one."""
    if not len(unused) or unused[-1] != len(mesh.vertices) - 1 or _LINES_OR_POINTS.search(text):
        return False
    faces = _UP_TO_LAST_FACE.match(text)
    after = re.findall(rb"^[ \t]*([vog])\s", text[faces.end() if faces else 0 :].lower(), re.M)
    if b"v" in after and (after[0] != b"v" or after.count(b"v") > _FEW_STRAYS):
        return True
    if len(unused) <= (many := max(_FEW_STRAYS, int(_STRAY_SHARE * len(mesh.vertices)))):
        return False
    # A spare copy of a vertex that is in use tells nothing.
    place = np.unique(mesh.vertices, axis=0, return_inverse=True)[1]
    alone = ~np.isin(place[unused], np.delete(place, unused))
    if not alone[-1] or alone.sum() <= many:
        return False
    breaks_off = (mesh.edges.face_count[mesh.edges.of_face[-1]] == 1).any()
    all_the_last = unused[-many] == len(mesh.vertices) - many
    return bool(breaks_off or (all_the_last and not mesh.watertight))
