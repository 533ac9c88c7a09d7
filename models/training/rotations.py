"""Random rotations, with which training augments meshes and point clouds."""

import torch
from scipy.spatial.transform import Rotation
from torch import Tensor


def rotate_randomly(vectors: Tensor, turn: str) -> Tensor:
    """Rotate each of B shapes (B, N, 3k) uniformly: about z (`up`), about `any` axis, or `none`.

    Each three columns are a vector, such as a point and its normal.
    """
    if turn == "none":
        return vectors
    quaternions = torch.randn(len(vectors), 4)
    if turn == "up":
        quaternions[:, 1:3] = 0
    rotations = Rotation.from_quat(quaternions.numpy(), scalar_first=True).as_matrix()
    rotated = vectors.reshape(len(vectors), -1, 3) @ torch.from_numpy(rotations).mT.to(vectors)
    return rotated.view(vectors.shape)
