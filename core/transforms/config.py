"""The types of transformation, and the parser for their ranges. This does not import torch."""

import re
from dataclasses import dataclass, field
from typing import Literal, get_args

from meshwb.core.errors import InputError
from meshwb.core.names import suggest_name
from meshwb.core.victims.config import (
    NEEDS_POINTS,
    Capabilities,
    Requirements,
    check_requirements,
)

DEFAULT_TRANSFORM = "rotate-up"
HALF_TURN = 180.0

Corruption = Literal[
    "scale", "jitter", "rotate", "dropout_global", "dropout_local", "add_global", "add_local"
]
"""The corruptions of ModelNet-C (Ren, Pan and Liu, 2022), under the names in its code."""
CORRUPTIONS: tuple[Corruption, ...] = get_args(Corruption)
CORRUPTION_LEVELS = (1, 2, 3, 4, 5)


@dataclass(frozen=True)
class TransformType:
    """A family of transformations, with the limits on the size of its range."""

    summary: str
    """A description, with `{}` in place of the size of the range."""
    default: float
    """The size of the range, if the user gives none."""
    max_size: float
    parameters: int
    """The number of random parameters that describe one transformation."""
    axis: str
    """The name and unit of the first parameter, for the axis of a plot."""
    min_size: float = 0.0
    needs: Requirements = field(default_factory=Requirements)


TRANSFORMS = {
    "rotate-up": TransformType(
        summary="turns about the up axis by up to {}°",
        axis="turn (degrees)",
        parameters=1,
        default=180,
        max_size=180,
    ),
    "tilt": TransformType(
        summary="leans any way by up to {}°",
        axis="tilt (degrees)",
        parameters=2,
        default=15,
        max_size=180,
    ),
    "rotate": TransformType(
        summary="turns about any axis by up to {}°",
        axis="rotation (degrees)",
        parameters=3,
        default=180,
        max_size=180,
    ),
    "scale": TransformType(
        summary="stretches or shrinks each axis by up to {} times",
        axis="scale of x",
        parameters=3,
        default=1.25,
        max_size=4,
        min_size=1,
    ),
    "shear": TransformType(
        summary="shears each pair of axes by up to {}",
        axis="shear of x along z",
        parameters=3,
        default=0.2,
        max_size=1,
    ),
    "cutout": TransformType(
        summary="hides a round patch, {} of the surface",
        axis="height of patch",
        parameters=3,
        default=0.1,
        max_size=0.75,
        needs=NEEDS_POINTS,
    ),
    "jitter": TransformType(
        summary="adds noise with a deviation of up to {} radii",
        axis="jitter (radii)",
        parameters=1,
        default=0.01,
        max_size=0.2,
    ),
}


@dataclass(frozen=True)
class TransformRange:
    """All transformations of one type up to a size, such as tilts of up to 10 degrees."""

    kind: str
    size: float

    def __str__(self) -> str:
        return TRANSFORMS[self.kind].summary.format(f"{self.size:g}")

    @property
    def wraps(self) -> tuple[bool, ...]:
        """For each parameter, whether it is periodic, as an angle that covers a full turn is."""
        if self.kind == "rotate-up":
            return (self.size == HALF_TURN,)
        wraps = [False] * TRANSFORMS[self.kind].parameters
        wraps[-1] = self.kind in ("tilt", "rotate")  # The azimuth of the rotation's axis.
        return tuple(wraps)


def parse_transforms(text: str) -> tuple[TransformRange, ...]:
    """Parse text such as `rotate-up+tilt:10` into ranges, in the order in which they apply."""
    parts = re.sub(r"\s*[:=]\s*", ":", text.casefold()).replace("_", "-")
    ranges = tuple(map(_parse_range, re.findall(r"[^\s,;+]+", parts)))
    if not ranges:
        raise InputError("transform", f"names none of {', '.join(TRANSFORMS)}")
    if len({entry.kind for entry in ranges}) < len(ranges):
        raise InputError("transform", f"{text} names a kind twice")
    return ranges


def _parse_range(part: str) -> TransformRange:
    name, colon, written = part.partition(":")
    if name not in TRANSFORMS:
        raise InputError("transform", f"no kind {name}; {suggest_name(name, TRANSFORMS)}")
    kind = TRANSFORMS[name]
    try:
        size = float(written.removesuffix("°")) if colon else kind.default
    except ValueError:
        raise InputError("transform", f"{part}: the range is not a number") from None
    if not kind.min_size < size <= kind.max_size:
        limits = f"above {kind.min_size:g} and at most {kind.max_size:g}"
        raise InputError("transform", f"{part}: the range must be {limits}")
    return TransformRange(name, float(size))


def check_transforms(text: str, victim: str, capabilities: Capabilities) -> None:
    """Raise `InputError` if a transformation in `text` cannot act on this victim's input."""
    for entry in parse_transforms(text):
        check_requirements(victim, capabilities, entry.kind, TRANSFORMS[entry.kind].needs)
