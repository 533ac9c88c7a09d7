"""Recognising a shape by its content, so that a model is not tested on what it was trained on.

A fingerprint survives another file name or format, another order of the vertices, and any rotation,
scale or position. It does not survive resampling or remeshing.
"""

import base64
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from meshwb.core.errors import InputError
from meshwb.core.mesh.mesh import Floats, Mesh
from meshwb.models.cards import Card

_FREQUENCIES = np.array([4.0, 9.0])
_LENGTH = 5
_TOLERANCE = 1e-4
"""Enough for coordinates that were rounded to float16."""


def fingerprint_shape(shape: Mesh) -> Floats:
    """Return five numbers: from the vertices' count, principal variances and radii."""
    centred = shape.vertices - shape.vertices.mean(axis=0)
    radii = np.linalg.norm(centred, axis=1)
    scale = np.linalg.norm(radii) or 1.0
    variances = np.linalg.eigvalsh(centred.T @ centred / scale**2)
    waves = np.cos(_FREQUENCIES[:, None] * radii * np.sqrt(len(radii)) / scale).mean(axis=1)
    return np.array([np.log(len(radii)), *variances[1:], *waves])


def find_matches(fingerprints: Sequence[Floats], known: Sequence[Floats]) -> NDArray[np.bool_]:
    """Return whether each of the `fingerprints` is among the `known` ones."""
    distances, _ = KDTree(np.reshape(known, (-1, _LENGTH))).query(fingerprints, p=np.inf)
    return np.asarray(distances <= _TOLERANCE)


def encode_fingerprints(fingerprints: Sequence[Floats]) -> str:
    """Return the distinct `fingerprints` as text, for `Card.trained_on`."""
    return base64.b64encode(np.unique(np.array(fingerprints, "<f4"), axis=0).tobytes()).decode()


def read_fingerprints(card: Card) -> list[Floats]:
    """Return the fingerprints of the shapes that a model was trained on, if its card has them."""
    try:
        numbers = np.frombuffer(base64.b64decode(card.trained_on), "<f4")
        return list(np.asarray_chkfinite(numbers, np.float64).reshape(-1, _LENGTH))
    except ValueError:
        raise InputError(card.name, "has a card whose trained_on is damaged") from None
