"""Adding to the card of a hardened model's file."""

from pathlib import Path

from meshwb.models.cards import Card, read_card
from meshwb.models.checkpoints.io import read_checkpoint, write_checkpoint


def copy_with_hardening(source: Path, destination: Path, **fields: object) -> Card:
    """Write the model `source` to `destination`, with these fields of its `HardeningInfo` set."""
    card = read_card(source)
    assert card.hardening
    card = card.model_copy(update={"hardening": card.hardening.model_copy(update=fields)})
    write_checkpoint(destination, read_checkpoint(source)[0], card.metadata())
    return read_card(destination)
