"""Seeds that depend on what is being worked on, and never on its place in a list."""

import hashlib


def derive_seed(*parts: int | str) -> int:
    """A 63-bit seed that is unrelated to that of any other sequence of parts."""
    digest = hashlib.sha256(repr([str(part) for part in parts]).encode()).digest()
    return int.from_bytes(digest[:8]) >> 1
