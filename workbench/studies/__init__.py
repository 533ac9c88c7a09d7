"""Grids of runs from a TOML file: reading it, finding what is done, and queueing the rest."""
