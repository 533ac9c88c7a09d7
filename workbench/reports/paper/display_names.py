"""The names under which papers know the attacks, victims and defences.

Anything else, such as the name of a user's model or run, is shown as it is.
"""

import re
from collections import defaultdict
from collections.abc import Iterable

from meshwb.core.evaluation.budget import QUANTITIES
from meshwb.workbench.reports.factors import MATCHED_NOISE, NONE
from meshwb.workbench.reports.tables.builder import STRONGEST
from meshwb.workbench.reports.tables.table_data import QUOTED

ATTACKS = {
    "iso": "ε-ISO",
    "transfer": "Transfer",
    "query": "Query",
    "walk": "Random walks",
    "pgd": "PGD",
    "cw": "C&W",
    "drop": "Point dropping",
    "add": "Point adding",
    "knn": "KNN",
    "geoa3": "GeoA³",
    "mesh-attack": "Mesh Attack",
    "ops": "OPS",
    "gradient": "Gradient",
    "spectral": "Spectral",
    "noise": "Noise",
    "audit": "Audit",
}
PRESETS = {"paper": "published", "simba": "SimBA"}
ROBUST_METHODS = {"eot": "EOT", "maxot": "MaxOT", "maxot-random": "MaxOT (random starts)"}
DEFENSES = {"srs": "SRS", "sor": "SOR", "dup-net": "DUP-Net", "if-defense": "IF-Defense"}
ARCHITECTURES = {
    "pointnet": "PointNet",
    "pointnet2": "PointNet++",
    "dgcnn": "DGCNN",
    "pointmlp": "PointMLP",
    "pct": "PCT",
    "meshwalker": "MeshWalker",
    "meshcnn": "MeshCNN",
    "pdmeshnet": "PD-MeshNet",
    "meshnet": "MeshNet",
    "chebynet": "ChebyNet",
}
DATA_SETS = {
    "modelnet10": "ModelNet10",
    "modelnet40": "ModelNet40",
    "shrec11": "SHREC11",
    "smal": "SMAL",
}
_VARIANTS = {"robust": "adv. trained", "rotated": "rot. trained", "imitator": "imitator"}
_WORDS = {
    **ROBUST_METHODS,
    **DEFENSES,
    NONE: "None",
    QUOTED: "as reported",
    STRONGEST: "Best per shape",
    "no defence": "No defence",
    "clean": "Clean",
}

_MODEL = re.compile(
    rf"({'|'.join(ARCHITECTURES)})-({'|'.join(DATA_SETS)})(?:-({'|'.join(_VARIANTS)}))?"
)
_METHOD = re.compile(rf"({'|'.join(ATTACKS)})(?:/([\w-]+))?(?: ({'|'.join(ROBUST_METHODS)}))?")
_LIMIT = re.compile(rf"({'|'.join(QUANTITIES)}) ?= ?([\d.e+-]+)")
_SEPARATORS = re.compile(r"(, |; | − |: |\+(?=[a-z]))")
"""What joins several names in one label."""


class DisplayNames:
    """Rewrites the labels of one table or figure."""

    def __init__(self, labels: Iterable[str]) -> None:
        """A victim's data set is named only if `labels` hold its architecture with another too."""
        self._data_sets: dict[str, set[str]] = defaultdict(set)
        for architecture, data_set, _ in _MODEL.findall(" ".join(labels)):
            self._data_sets[architecture].add(data_set)

    def format(self, label: str) -> str:
        """Return a label with the display name in place of each name that has one."""
        label = label.replace(STRONGEST, _WORDS[STRONGEST])  # It holds a separator.
        return "".join(map(self._format_name, _SEPARATORS.split(label)))

    def _format_name(self, name: str) -> str:
        if name.startswith(f"{MATCHED_NOISE} "):
            return f"Noise matched to {self._format_name(name[len(MATCHED_NOISE) + 1 :])}"
        if model := _MODEL.fullmatch(name):
            architecture, data_set, variant = model.groups()
            is_ambiguous = len(self._data_sets[architecture]) > 1
            details = [DATA_SETS[data_set] if is_ambiguous else None, _VARIANTS.get(variant)]
            return _with_details(ARCHITECTURES[architecture], details)
        if method := _METHOD.fullmatch(name):
            attack, preset, robust = method.groups()
            shown = _with_details(ATTACKS[attack], [PRESETS.get(preset, preset)])
            return f"{shown} + {ROBUST_METHODS[robust]}" if robust else shown
        if _LIMIT.search(name) and not _LIMIT.sub("", name).strip():
            limits = _LIMIT.findall(name)
            return ", ".join(f"{QUANTITIES[limit]} ≤ {value}" for limit, value in limits)
        defense, colon, settings = name.partition(":")
        if colon and defense in DEFENSES:
            return _with_details(DEFENSES[defense], [settings])
        return _WORDS.get(name, name)


def format_setting(title: str) -> str:
    """Return the heading for a setting's name, such as `Chamfer budget` for `max_chamfer`."""
    if (limit := title.removesuffix(" budget")) in QUANTITIES:
        title = f"{QUANTITIES[limit]} budget"
    return title[:1].upper() + title[1:].replace("_", " ")


def _with_details(name: str, details: Iterable[str | None]) -> str:
    listed = ", ".join(filter(None, details))
    return f"{name} ({listed})" if listed else name
