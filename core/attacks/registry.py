"""The attacks on offer. Importing this does not import torch."""

from meshwb.core.attacks.recipes import Attack
from meshwb.core.attacks.settings.baselines import GEOA3, KNN, MESH_ATTACK
from meshwb.core.attacks.settings.comparisons import GRADIENT, NOISE, SPECTRAL
from meshwb.core.attacks.settings.iso import ISO
from meshwb.core.attacks.settings.walk import WALK

ATTACKS: dict[str, Attack] = {
    "iso": ISO,
    "walk": WALK,
    "knn": KNN,
    "geoa3": GEOA3,
    "mesh-attack": MESH_ATTACK,
    "gradient": GRADIENT,
    "spectral": SPECTRAL,
    "noise": NOISE,
}
