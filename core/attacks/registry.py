"""The attacks on offer. Importing this does not import torch."""

from meshwb.core.attacks.recipes import Attack
from meshwb.core.attacks.settings.iso import ISO

ATTACKS: dict[str, Attack] = {
    "iso": ISO,
}
