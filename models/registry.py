"""The registry of architectures, with one record for each. Importing this does not import torch."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from meshwb.core.errors import InputError


@dataclass(frozen=True)
class Layout:
    """How one public repository names a network's tensors."""

    title: str
    input_key: str
    """A weight that no other layout has. Where normals are possible, its layer reads the input."""
    renames: tuple[tuple[str, str], ...] = ()
    """Regex substitutions that turn a key into the network's own. An empty result drops it."""


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """All that meshwb needs to build, train and import one kind of network."""

    name: str
    network: str
    """The class, as `module:Class`. It is imported only when a network is built."""
    takes_meshes: bool = False
    """Whether its input is a mesh's faces, edges or walks, rather than a point cloud."""
    fixed_topology: bool = False
    """Whether it takes only poses of the mesh that it was trained on."""
    attack_cost: float = 1
    """How many times longer an attack takes than on PointNet, for estimates of time."""
    cheap_cloud_size: int | None = None
    """The fewest points that an attack may use to save time. None means always a full cloud."""
    order_invariant: bool = False
    """Whether its answer is the same for every order of a cloud's points."""

    training_defaults: Mapping[str, Any] = field(default_factory=dict)
    """The settings whose defaults differ from those of `TrainSettings`."""
    published_defaults: Mapping[str, Any] = field(default_factory=dict)
    """Further overrides for the published size, which are the authors' values."""
    cloud_doublings: tuple[float, ...] = ()
    """The fractions of a training run at which clouds double in size, until they are full."""
    use_muon: bool = False
    """Whether Muon trains its matrices, in place of AdamW."""

    layouts: tuple[Layout, ...] = ()
    """The public checkpoints that can be imported."""
    class_bias_key: str | None = None
    """The renamed key with one number for each class, which tells a checkpoint's class count."""
    channels_with_normals: int | None = None
    """The input width of the variant that also reads normals, if there is one."""
    import_settings: tuple[str, ...] = ("up", "axes", "normalisation", "points")
    """What a user may state about a checkpoint. See `cards.IMPORT_SETTINGS`."""


_CLOUD_SETTINGS = ("up", "axes", "normalisation", "points", "neighbours")
_ORIENTED_MESH_SETTINGS = ("faces", "up", "axes")

_RECORDS = (
    Architecture(
        name="pointnet",
        network="meshwb.models.point.pointnet:PointNet",
        order_invariant=True,
        cheap_cloud_size=256,  # It has no neighbourhoods, so a sparse cloud looks much the same.
        cloud_doublings=(0.5, 0.75),
        layouts=(
            Layout("PointNet (fxia22, yanx27 or Mesh-Attack)", "feat.conv1.weight"),
            Layout(
                "PointNet (IF-Defense)",
                "feat.conv1.0.weight",
                (
                    (r"stn\.fc1\.1\.", "stn.bn4."),
                    (r"stn\.fc2\.1\.", "stn.bn5."),
                    (r"(?:conv|fc)(\d)\.1\.", r"bn\1."),
                    (r"\.0\.", "."),
                ),
            ),
            Layout(
                "PointNet (learning3d)",
                "feature_model.conv1.weight",
                ((r"^feature_model\.", "feat."), (r"^linear", "fc")),
            ),
        ),
        class_bias_key="fc3.bias",
        channels_with_normals=6,
        import_settings=_CLOUD_SETTINGS,
    ),
    Architecture(
        name="pointnet2",
        network="meshwb.models.point.pointnet2:PointNet2",
        attack_cost=4,
        cloud_doublings=(0.35, 0.85, 0.97),
        layouts=(Layout("PointNet++ (yanx27 or IF-Defense)", "sa1.mlp_convs.0.weight"),),
        class_bias_key="fc3.bias",
        channels_with_normals=6,
        import_settings=_CLOUD_SETTINGS,
    ),
    Architecture(
        name="dgcnn",
        network="meshwb.models.point.dgcnn:DGCNN",
        order_invariant=True,
        attack_cost=7,
        cloud_doublings=(0.55, 0.83, 0.96),
        layouts=(
            Layout(
                "DGCNN (WangYueFt or IF-Defense)",
                "conv1.0.weight",
                (
                    (r"^conv(\d)\.1\.", r"bn\1."),
                    (r"^linear1\.1\.", "bn6."),
                    (r"^linear2\.1\.", "bn7."),
                    (r"^(linear\d)\.0\.", r"\1."),
                ),
            ),
        ),
        class_bias_key="linear3.bias",
        import_settings=_CLOUD_SETTINGS,
    ),
    Architecture(
        name="pointnet2-msg",
        network="meshwb.models.point.pointnet2:PointNet2MSG",
        attack_cost=16,
        cloud_doublings=(0.35, 0.85, 0.97),
        layouts=(Layout("multi-scale PointNet++ (yanx27)", "sa1.conv_blocks.0.0.weight"),),
        class_bias_key="fc3.bias",
        channels_with_normals=6,
    ),
    Architecture(
        name="pointmlp",
        network="meshwb.models.point.pointmlp:PointMLP",
        attack_cost=7,
        training_defaults={"label_smoothing": 0.2, "learning_rate": 0.004, "batch_size": 64},
        cloud_doublings=(0.4, 0.82, 0.985),
        use_muon=True,
        layouts=(Layout("PointMLP (ma-xu)", "embedding.net.0.weight"),),
        class_bias_key="classifier.8.bias",
    ),
    Architecture(
        name="pct",
        network="meshwb.models.point.pct:PCT",
        attack_cost=9,
        training_defaults={"label_smoothing": 0.2, "learning_rate": 0.003, "batch_size": 64},
        cloud_doublings=(0.4, 0.82, 0.985),
        use_muon=True,
        layouts=(Layout("PCT (Strawberry-Eat-Mango)", "gather_local_0.conv1.weight"),),
        class_bias_key="linear3.bias",
    ),
    Architecture(
        name="meshwalker",
        network="meshwb.models.walk.meshwalker:MeshWalker",
        takes_meshes=True,
        attack_cost=3,
        training_defaults={"epochs": 400},
        layouts=(Layout("MeshWalker", "embed.0.weight"),),
        import_settings=_ORIENTED_MESH_SETTINGS,
    ),
    Architecture(
        name="meshcnn",
        network="meshwb.models.mesh.meshcnn:MeshCNN",
        takes_meshes=True,
        training_defaults={
            "epochs": 100,
            "batch_size": 16,
            "learning_rate": 0.005,
            "label_smoothing": 0.1,
        },
        published_defaults={"epochs": 200, "learning_rate": 0.0002},
        layouts=(Layout("MeshCNN (ranahanocka)", "conv0.conv0.conv.weight"),),
        class_bias_key="fc2.bias",
        import_settings=("faces", "statistics", "radius"),
    ),
    Architecture(
        name="pdmeshnet",
        network="meshwb.models.mesh.pdmeshnet:PDMeshNet",
        takes_meshes=True,
        training_defaults={
            "epochs": 70,
            "batch_size": 8,
            "learning_rate": 0.005,
            "label_smoothing": 0.1,
        },
        published_defaults={"epochs": 200, "batch_size": 16, "learning_rate": 0.0002},
        layouts=(
            Layout("PD-MeshNet", "blocks.0.first.weight"),
            Layout(
                "PD-MeshNet (MIT-SPARK)",
                "block0.conv.conv0._dual_layer.weight",
                (
                    (r"^block(\d)\.(conv\.)?", r"blocks.\1."),
                    (r"conv0\._dual_layer", "first"),
                    (r"conv1\._dual_layer", "second"),
                    (r"conv1\._primal_layer\.att", "choice"),
                    (r"bn1_dual(\.module)?", "between"),
                    (r"norm_dual", "norm"),
                    (r".*_primal.*", ""),
                ),
            ),
        ),
        class_bias_key="fc2.bias",
        import_settings=("faces", "statistics"),
    ),
    Architecture(
        name="meshnet",
        network="meshwb.models.mesh.meshnet:MeshNet",
        takes_meshes=True,
        training_defaults={
            "epochs": 25,
            "batch_size": 16,
            "learning_rate": 0.004,
            "label_smoothing": 0.1,
        },
        published_defaults={"epochs": 250, "learning_rate": 0.0006},
        layouts=(Layout("MeshNet (iMoonLab)", "spatial_descriptor.spatial_mlp.0.weight"),),
        class_bias_key="classifier.6.bias",
        import_settings=_ORIENTED_MESH_SETTINGS,
    ),
    Architecture(
        name="chebynet",
        network="meshwb.models.mesh.chebynet:ChebyNet",
        takes_meshes=True,
        fixed_topology=True,
        training_defaults={"epochs": 40, "batch_size": 16, "turn": "any"},
        published_defaults={"learning_rate": 0.001},
        layouts=(Layout("ChebyNet", "levels.0.series.weight"),),
        import_settings=_ORIENTED_MESH_SETTINGS,
    ),
)

ARCHITECTURES = {record.name: record for record in _RECORDS}

if TYPE_CHECKING:
    ArchitectureName = str
else:  # As a Literal, pydantic validates it, and forms and commands list its choices.
    ArchitectureName = Literal[*ARCHITECTURES]


def find_architecture(name: str) -> Architecture:
    """Return the record with this name, or raise an `InputError` that lists the known names."""
    if name not in ARCHITECTURES:
        raise InputError(name, f"is not one of the architectures: {', '.join(ARCHITECTURES)}")
    return ARCHITECTURES[name]
