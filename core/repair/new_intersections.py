"""Finding the self-intersections that a deformation added, to a sound mesh or to a soup."""

from collections.abc import Callable

from meshwb.core.mesh.mesh import Indices, Mesh
from meshwb.core.ops.bvh import BVH
from meshwb.core.ops.penetrations import find_penetrations
from meshwb.core.ops.self_intersections import find_self_intersections, has_self_intersections


def make_intersection_finder(
    clean: Mesh, find_all: Callable[[Mesh], Indices] | None = None
) -> Callable[[Mesh], Indices]:
    """Return a function that finds the (N, 2) newly intersecting faces of a deformed `clean`.

    If `clean` has no self-intersection, that is every intersecting pair, by an exact test. If it
    has, faces that touched may stay so, and only penetrations count. `clean` and the deformed
    meshes must have the faces that `distinct_faces` gives. `find_all` replaces
    `find_self_intersections`.
    """
    if not (len(find_all(clean)) if find_all else has_self_intersections(clean)):
        return find_all or find_self_intersections
    tree = BVH.from_mesh(clean)
    return lambda moved: find_penetrations(clean, moved, tree)
