"""What is asked of an imitator, and whose it is. Importing this does not import torch."""

import hashlib
from pathlib import Path

from pydantic import Field
from safetensors import deserialize

from meshwb.core.attacks.recipes import Settings
from meshwb.core.geometry.preparation import UpAxis


class ImitateSettings(Settings):
    data: Path | None = Field(
        default=None,
        description="A folder of meshes to ask the victim about. They need no labels, and a test "
        "split is left out. Default: the sample meshes.",
    )
    queries: int = Field(
        default=16_000, ge=16, le=100_000_000, description="Answers to learn from."
    )
    meshes: int = Field(default=1000, ge=2, description="Most meshes to take from the folder.")
    learning_rate: float = Field(default=0.006, gt=0, le=1, description="AdamW's largest step.")
    up: UpAxis = Field(default="z", description="The axis that points up in the data.")
    seed: int = Field(default=0, ge=0, description="Decides every random draw.")
    credit: str = Field(default="", description="Whose data this is, for the model's card.")


def weights_digest(path: Path) -> str:
    """A SHA-256 of a model's tensors, which a new name or a reworded card does not change."""
    digest = hashlib.sha256()
    for name, tensor in sorted(deserialize(path.read_bytes())):
        digest.update(f"{name} {tensor['dtype']} {tensor['shape']}".encode() + tensor["data"])
    return digest.hexdigest()
