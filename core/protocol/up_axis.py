"""Detects a wrongly stated up axis from the victim's predictions, and reorients point clouds."""

from collections.abc import Callable
from typing import get_args

import numpy as np

from meshwb.core.evaluation.judge import PREDICTION_DRAWS, predict
from meshwb.core.mesh.mesh import Floats, Mesh
from meshwb.core.repair.config import UpAxis, to_z_up
from meshwb.core.victims.base import Victim

LOW_CONFIDENCE = 0.7
"""Another axis is tried for an unlabelled mesh if no class has this probability."""
HIGH_CONFIDENCE = 0.9
"""That axis is suggested if some class then has this probability."""


def guess_up_axis(
    victim: Victim, mesh: Mesh, up: UpAxis, probabilities: Floats, label: int | None, seed: int
) -> UpAxis | None:
    """Return another up axis under which the victim recognises a mesh that it fails on under `up`.

    The victim recognises a mesh if it predicts the label or, with no label, if it is confident.
    Of several such axes the most common is returned, so that the meshes of a data set agree.

    Args:
        victim: The undefended victim.
        mesh: The mesh, on its file's axes.
        up: The up axis that was assumed.
        probabilities: (C,) the prediction under `up`.
        label: The mesh's class, if it is known.
        seed: The shape's seed.
    """

    def is_recognised(prediction: Floats, confidence: float) -> bool:
        if label is None:
            return bool(prediction.max() >= confidence)
        return bool(prediction.argmax() == label)

    if is_recognised(probabilities, LOW_CONFIDENCE):
        return None
    candidates: list[UpAxis] = [axis for axis in get_args(UpAxis) if axis not in (up, "xzy")]
    if label is None:  # Confidence is weak evidence, so only the most common axis is tried.
        candidates = candidates[:1]
    for axis in candidates:
        turned = to_z_up(mesh, axis)
        # Most axes are wrong, and one draw shows that.
        predictions = (predict(victim, [turned], [seed], n)[0] for n in (1, PREDICTION_DRAWS))
        if all(is_recognised(prediction, HIGH_CONFIDENCE) for prediction in predictions):
            return axis
    return None


def reorient_cloud(
    reorient: Callable[[Mesh, UpAxis], Mesh], cloud: Floats | None, up: UpAxis
) -> Floats | None:
    """Apply `to_z_up` or `from_z_up` to a point cloud (N, 3). None stays None."""
    if cloud is None:
        return None
    return reorient(Mesh(cloud, np.empty((0, 3), np.int64)), up).vertices
