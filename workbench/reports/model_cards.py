"""Describe a model's card in words, for the command line and the TUI."""

from meshwb.models.cards import Card
from meshwb.workbench.reports.summary import count_share


def describe_accuracy(card: Card) -> str:
    """Return the test accuracy with its count and 95% interval."""
    share = count_share(card.correct, card.total)
    return f"{card.correct}/{card.total}  {share}" if share else "not measured"


def describe_agreement(card: Card) -> str:
    """Return how often a surrogate agrees with its victim, or an empty text for other models."""
    if not (fit := card.imitates) or not (share := count_share(fit.agreed, fit.asked)):
        return ""
    return f"{fit.agreed}/{fit.asked}  {share}"


def model_facts(card: Card) -> dict[str, str]:
    """Return the card's facts as texts by title. A fact that does not apply is empty."""
    network = [card.architecture, card.takes, f"{card.up} up"]
    network.append(
        f"in the unit {card.normalisation}" if card.capabilities.takes_points else card.size
    )
    fit = card.imitates
    hardening = card.hardening
    return {
        "Network": ", ".join(network),
        "Differences": card.differences,
        "Imitates": fit.name if fit else "",
        "Hardened": f"From {hardening.start}. {hardening.threat_model}" if hardening else "",
        "Limits": hardening.limits if hardening else "",
        "Agreement": describe_agreement(card),
        "Queries": f"{fit.queries:,}" if fit else "",
        "Accuracy": "" if fit else describe_accuracy(card),
        "Tested on": card.tested_on,
        "Data": card.data,
        "Command": card.command,
    }
