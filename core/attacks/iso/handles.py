"""A smooth deformation field: radial basis function interpolation of a few handles' shifts.

The field is smooth in space, not along the surface. Parts that lie close together, such as the two
sides of a thin plate, therefore move together. Time and memory grow with vertices × handles.
"""

from dataclasses import dataclass

from torch import Tensor

from meshwb.core.mesh.batch import MeshBatch
from meshwb.core.ops.spline import Spline


@dataclass(frozen=True)
class HandleField:
    """The linear map from the shifts (B, 3, K) of K handles to the shifts of all vertices."""

    weights: Tensor
    """(B, V, K) interpolation weights, from `handle_weights`."""

    @classmethod
    def from_meshes(cls, meshes: MeshBatch, count: int) -> "HandleField":
        """Spread `count` handles over each mesh."""
        return cls(handle_weights(meshes, count))

    def __getitem__(self, kept: list[int]) -> "HandleField":
        return HandleField(self.weights[kept])

    def zero_shifts(self) -> Tensor:
        """Return the handle shifts (B, 3, K) that leave every mesh as it is."""
        meshes, _, handles = self.weights.shape
        return self.weights.new_zeros(meshes, 3, handles)

    def vertex_shifts(self, handle_shifts: Tensor) -> Tensor:
        """Interpolate handle shifts (B, 3, K) to vertex shifts (B, V, 3)."""
        return (handle_shifts @ self.weights.mT).mT

    def handle_gradient(self, vertex_gradient: Tensor) -> Tensor:
        """Apply the chain rule: turn a gradient (B, V, D) into one (B, D, K) at the handles."""
        return vertex_gradient.mT @ self.weights


def handle_weights(meshes: MeshBatch, count: int) -> Tensor:
    """Return the (B, V, K) weights of triharmonic spline interpolation between `count` handles.

    The handles are vertices, chosen by farthest point sampling. The spline is the kernel r³ plus
    an affine map, so it reproduces rotations, translations and scalings exactly.
    """
    spline = Spline.from_points(meshes.vertices, count)
    return spline.weights_at(meshes.vertices).to(meshes.vertices.dtype)
