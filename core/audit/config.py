"""The audit's version and its budgets. Importing this module does not import torch."""

from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field, create_model

from meshwb.core.config import Settings
from meshwb.core.errors import InputError
from meshwb.core.evaluation.budget import COUNT_LIMITS, Budget
from meshwb.core.usage import Usage, get_usage

AUDIT = "audit"
"""What threat models and tables show in place of an attack's name."""
VERSION = 3
"""Raise this whenever a change to the cascade, or to one of its attacks, can change a figure."""
SURROGATES = (
    "dgcnn-modelnet40",
    "meshcnn-shrec11",
    "meshnet-modelnet10",
    "meshwalker-modelnet10",
    "meshwalker-shrec11",
    "pdmeshnet-shrec11",
    "pointnet-modelnet40",
    "pointnet2-modelnet40",
)
"""The shipped models that this version takes its default surrogates from, whatever else ships."""
MAX_BUDGETS = 20
STANDARD_LIMITS = {"max_shift": (0.01, 0.03, 0.05)}
"""The budgets of an audit that is given none."""


class BudgetLists(Settings):
    """The limits of an audit, each as a sorted list of values. At most one has several."""

    @property
    def lists(self) -> dict[str, tuple[float, ...]]:
        """The values of each limit that is set, or else the standard ones."""
        return self.model_dump(exclude_none=True) or dict(STANDARD_LIMITS)

    @property
    def varied(self) -> str:
        """The name of the limit along which the curve runs."""
        lists = self.lists
        return max(lists, key=lambda name: len(lists[name]))

    def expand(self) -> list[Budget]:
        """Return the budgets, smallest first. Raise `InputError` if several limits are lists."""
        lists = self.lists
        varied = self.varied
        for name, values in lists.items():
            if len(values) > 1 and name != varied:
                raise InputError(name, f"takes one value here: the curve runs along {varied}")
        if len(lists[varied]) > MAX_BUDGETS:
            raise InputError(varied, f"lists more than {MAX_BUDGETS} budgets")
        fixed = {name: values[0] for name, values in lists.items()}
        return [Budget.model_validate(fixed | {varied: value}) for value in lists[varied]]


class AuditPlan(NamedTuple):
    """What decides an audit's figures, besides its victim and its shapes."""

    version: int
    budgets: BudgetLists


def _list_field(name: str) -> Any:
    """Return the type and the default of the list of values for the limit `name` of `Budget`."""
    field = Budget.model_fields[name]

    def parse(given: Any) -> Any:
        if given is None:
            return None
        if isinstance(given, str):
            given = [part.strip() for part in given.split(",") if part.strip()]
        values = list(given) if hasattr(given, "__len__") else [given]
        if not values:
            raise ValueError("the list is empty")
        return sorted({getattr(Budget.model_validate({name: value}), name) for value in values})

    values = tuple[int, ...] if name in COUNT_LIMITS else tuple[float, ...]
    usage = Usage(basic=get_usage(field).basic, sweeps=False, affects_speed=True)
    description = f"{field.description} A list gives a curve."
    return (
        Annotated[values | None, BeforeValidator(parse), usage],
        Field(default=None, title=field.title, description=description),
    )


AuditBudgets: type[BudgetLists] = create_model(
    "AuditBudgets",
    __base__=BudgetLists,
    __module__=__name__,
    **{name: _list_field(name) for name in Budget.model_fields},
)
"""`BudgetLists` with a field for each limit of `Budget`."""
