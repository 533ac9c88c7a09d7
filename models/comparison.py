"""A model's accuracies before and after hardening, as its card keeps them."""

from typing import ClassVar

from pydantic import BaseModel, ConfigDict, computed_field


class AccuracyChange(BaseModel):
    """One accuracy from 0 to 1, measured on the same held-out shapes before and after."""

    model_config = ConfigDict(frozen=True)

    threat: str = ""
    """A budget as it is typed, or `corruptions`. It is empty for the clean accuracy."""
    shapes: int
    before: float
    after: float
    interval_before: tuple[float, float] | None = None
    interval_after: tuple[float, float] | None = None
    """The 95% intervals over shapes."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def change(self) -> float:
        """The gain or, if it is negative, the cost."""
        return self.after - self.before

    def format_row(self) -> tuple[str, ...]:
        """Return the texts under `Comparison.COLUMNS`."""
        return (
            f"robust, {self.threat}" if self.threat else "clean",
            _format_accuracy(self.before, self.interval_before),
            _format_accuracy(self.after, self.interval_after),
            f"{100 * self.change:+.1f}",
            f"{self.shapes:,}",
        )

    def __str__(self) -> str:
        title, before, after, change, shapes = self.format_row()
        return f"Accuracy, {title}: from {before} to {after} ({change} points) on {shapes} shapes."


def _format_accuracy(value: float, interval: tuple[float, float] | None) -> str:
    brackets = f" [{100 * interval[0]:.0f}, {100 * interval[1]:.0f}]" if interval else ""
    return f"{value:.1%}{brackets}"


class Comparison(BaseModel):
    """What hardening gained in robust accuracy, and what it cost in clean accuracy."""

    model_config = ConfigDict(frozen=True)

    COLUMNS: ClassVar = ("Accuracy", "Before", "After", "Change", "Shapes")

    audit_version: int
    clean: AccuracyChange
    robust: tuple[AccuracyChange, ...]
    warnings: tuple[str, ...] = ()
    """Those of the audits, before and after."""

    def format_rows(self) -> list[tuple[str, ...]]:
        """Return a table's rows, with the clean accuracy first."""
        return [change.format_row() for change in (self.clean, *self.robust)]

    def __str__(self) -> str:
        warnings = (f"Warning: {text}" for text in self.warnings)
        return "\n".join([*map(str, (self.clean, *self.robust)), *warnings])
