"""The words that go with a result, wherever it is shown. Importing this is quick."""

from typing import TYPE_CHECKING

from meshwb.core.evaluation.verdict import Distortion, figure
from meshwb.workbench.workspace.results import Result

if TYPE_CHECKING:
    from meshwb.workbench.viewer.exhibit import Exhibit

COSTS = ("chamfer", "curvature", "stretch", "bend", "max_shift", "crossings")


def headings(exhibit: "Exhibit", morph: float) -> list[tuple[str, str]]:
    """A title and a second line for each mesh. Only the mesh that was judged gets a class."""
    clean, result = exhibit.clean, exhibit.result
    if result is None:
        return [(exhibit.name, f"{len(clean.vertices):,} vertices, {len(clean.faces):,} triangles")]
    title = "Clean, remeshed" if result.remeshed else "Clean"
    before = (title, f"{result.clean_prediction} {max(result.clean_probabilities):.0%}")
    if morph == 1:
        return [
            before,
            ("Attacked", f"{result.prediction} {max(result.verdict.probabilities):.0%}"),
        ]
    return [before, ("Exaggerated" if morph > 1 else "Morphed", f"{morph:.3g} x the displacement")]


def verdict(result: Result) -> tuple[str, str]:
    """The outcome, and the counts behind it."""
    if result.outcome == "misclassified":
        return "Already misclassified", f"the clean mesh is not taken for {result.label}"
    goal = (
        f"taken for the target, {result.target}"
        if result.target
        else f"not taken for {result.label}"
    )
    return (
        result.outcome.capitalize(),
        f"{result.verdict.hits} of {result.verdict.draws} draws {goal}",
    )


def costs(result: Result) -> list[tuple[str, str]]:
    values = [getattr(result.verdict.distortion, name) for name in COSTS]
    return [
        (
            str(Distortion.model_fields[name].title),
            figure(value, "," if name == "crossings" else ".3g"),
        )
        for name, value in zip(COSTS, values, strict=True)
    ]
